"""The gateway's CPU for a batch of cached embedding rows, beside an ordinary hit for one row."""

import struct
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from infercache_protos import inference
from loadtest.benchmarks import proofs
from loadtest.benchmarks.rounds import OURS
from loadtest.payloads import ID, KEY_BYTES, grpc_frame
from loadtest.report import print_table
from loadtest.testbed.triton import Model, Triton

ROWS = 64
INPUTS = {"string": ("BYTES", 1), "embedding": ("FP32", 768)}
ONE_HIT, WHOLE = "one hit", "cached whole"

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
    by_rows: bool = False
    inputs: int = 1000
    streams: int = 4

    @property
    def name(self):
        return f"{'rows' if self.by_rows else 'whole'}-{self.datatype}"

    def _row(self, number):
        if self.datatype == "BYTES":
            text = b"how long does transfer %02d take to arrive?" % number
            return struct.pack("<I", len(text)) + text
        return np.random.default_rng(number).random(self.width, "f4").tobytes()

    @property
    def key_offsets(self):
        """The end of every row, so that no two batches share one."""
        size = len(self._row(0))
        return [len(self.frame) - KEY_BYTES - size * row for row in range(self.rows)]

    @cached_property
    def frame(self):
        contents = b"".join(map(self._row, range(self.rows)))
        request = inference.ModelInferRequest(
            model_name=self.name, id=ID, raw_input_contents=[contents]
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


def _measure(plan, tensor):
    sides = {
        ONE_HIT: Embeddings(*tensor, rows=1),
        WHOLE: Embeddings(*tensor, rows=ROWS),
        OURS: Embeddings(*tensor, rows=ROWS, by_rows=True),
    }
    models = [{"match": "rows-*", "rows": True}, {"match": "*"}]
    with (
        Triton({payload.triton_model() for payload in sides.values()}) as triton,
        plan.gateway(triton, models=models, caches={"local": {"size": "512MiB"}}) as gateway,
    ):
        for payload in sides.values():
            proofs.warm(gateway, payload)
        loads = {side: partial(proofs.hits, gateway, payload) for side, payload in sides.items()}
        return plan.take_turns(loads, gateway)


def cost(plan, payloads):
    """The same batch cached whole moves the same bytes with one lookup, so it is the floor."""
    table, ratios = [], {}
    for name in (payload.name for payload in payloads if payload.name in INPUTS):
        rounds = _measure(plan, INPUTS[name])
        ratios[name], floor = (rounds.ratio(side, ONE_HIT) for side in (OURS, WHOLE))
        cpu = map(rounds.micros, (ONE_HIT, OURS, WHOLE))
        table.append([name, *cpu, f"{ratios[name]:.2f}", f"{floor:.2f}"])
    if table:
        header = ["row", "one hit, CPU µs", f"{ROWS} cached rows", "the batch cached whole"]
        print_table("Cached rows", [*header, "rows ÷ one hit", "whole ÷ one hit"], table)
    return ratios
