"""The gateway's CPU for a batch of cached embedding rows, beside an ordinary hit for one row."""

from dataclasses import dataclass
from functools import cached_property, partial
from statistics import median

import numpy as np

from infercache.protocol.tensors import pack_elements
from infercache_protos import inference
from loadtest.benchmarks import h2load
from loadtest.benchmarks.hits import gateway_hits
from loadtest.benchmarks.measure import calls_that_fill, cpu_seconds
from loadtest.payloads import grpc_frame
from loadtest.report import print_table
from loadtest.testbed.process import GatewayProcess
from loadtest.testbed.triton import Model, Triton

ROWS = 64
MAX_RATIO = 15.0
INPUTS = {"text": ("BYTES", 1), "768 floats": ("FP32", 768)}

_SOURCE = """
import numpy as np
import triton_python_backend_utils as triton


class TritonPythonModel:
    def execute(self, requests):
        return [self.answer(request.inputs()[0].shape()[0]) for request in requests]

    def answer(self, rows):
        return triton.InferenceResponse([triton.Tensor("output", np.ones((rows, 384), "f4"))])
"""


@dataclass(frozen=True)
class Embeddings:
    """A request for some distinct rows, each answered with 384 floats."""

    datatype: str
    width: int
    rows: int
    streams: int = 4

    @property
    def name(self):
        return f"{'rows' if self.rows > 1 else 'whole'}-{self.datatype}"

    @cached_property
    def frame(self):
        if self.datatype == "BYTES":
            texts = (b"how long does transfer %d take to arrive?" % n for n in range(self.rows))
            contents = pack_elements(texts)
        else:
            contents = np.random.default_rng(0).random((self.rows, self.width), "f4").tobytes()
        request = inference.ModelInferRequest(
            model_name=self.name, id="bench", raw_input_contents=[contents]
        )
        request.inputs.add(name="input", datatype=self.datatype, shape=[self.rows, self.width])
        return grpc_frame(request.SerializeToString())

    def triton_model(self):
        data_type = f"TYPE_{self.datatype.replace('BYTES', 'STRING')}"
        config = f"""
            max_batch_size: {ROWS}
            input {{ name: "input" data_type: {data_type} dims: [{self.width}] }}
            output {{ name: "output" data_type: TYPE_FP32 dims: [384] }}
        """
        return Model(self.name, config, _SOURCE)


def _cpu_per_call(plan, gateway, payloads):
    """The median for each payload, over rounds in which they take turns."""
    loads = [partial(gateway_hits, gateway, h2load.saturate, payload) for payload in payloads]
    counts = [calls_that_fill(plan.seconds, load, 64) for load in loads]
    costs = [[] for _ in loads]
    for _ in range(plan.rounds):
        for load, calls, cost in zip(loads, counts, costs, strict=True):
            before = cpu_seconds(gateway.pid)
            load(calls)
            cost.append((cpu_seconds(gateway.pid) - before) / calls)
    return map(median, costs)


def measure(plan):
    pairs = {
        label: [Embeddings(*tensor, rows) for rows in (1, ROWS)] for label, tensor in INPUTS.items()
    }
    payloads = [payload for pair in pairs.values() for payload in pair]
    config = {"models": [{"match": "rows-*", "rows": True}, {"match": "*"}]}
    table, missed = [], []
    with (
        Triton([payload.triton_model() for payload in payloads]) as triton,
        GatewayProcess(
            "--upstream", triton.address, config=config, prefix=plan.server_prefix
        ) as gateway,
    ):
        for payload in payloads:
            h2load.one_by_one(gateway.address, payload, 2)
        for label, pair in pairs.items():
            one, batch = _cpu_per_call(plan, gateway, pair)
            table.append([label, f"{one * 1e6:.0f}", f"{batch * 1e6:.0f}", f"{batch / one:.1f}"])
            if batch / one > MAX_RATIO:
                missed.append(f"{ROWS} rows of {label}: {batch / one:.1f} hits, over {MAX_RATIO}")
    header = ["input", "one hit, CPU µs", f"{ROWS} cached rows, CPU µs", "ratio"]
    print_table("Cached rows", header, table)
    return missed
