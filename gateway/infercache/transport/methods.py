"""The paths of the RPCs that the gateway treats specially, or calls itself."""

INFERENCE_SERVICE = "inference.GRPCInferenceService"


def inference_method(name: str) -> str:
    """Returns the path of the inference service's RPC of this name."""
    return f"/{INFERENCE_SERVICE}/{name}"


MODEL_INFER = inference_method("ModelInfer")
MODEL_STREAM_INFER = inference_method("ModelStreamInfer")
