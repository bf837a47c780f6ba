"""Models that MLServer serves differently over REST and gRPC. It runs in MLServer's environment.

As a program, it trains a pipeline for the stock scikit-learn runtime, and saves it to a file.
"""

import sys

import joblib
import numpy as np
import pandas as pd
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder


class Mean(MLModel):
    """Averages the values that are not missing, and says in parameters what share those were."""

    async def predict(self, payload):
        x = NumpyCodec.decode_input(payload.inputs[0])
        return InferenceResponse(
            model_name=self.name,
            outputs=[NumpyCodec.encode_output("mean", np.array([np.nanmean(x)]))],
            parameters={"present": float(np.mean(~np.isnan(x)))},
        )


if __name__ == "__main__":
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["city"]))
    prices = make_pipeline(encoder, LinearRegression())
    joblib.dump(prices.fit(pd.DataFrame({"city": ["Oslo", "Lima"]}), [900, 100]), sys.argv[1])
