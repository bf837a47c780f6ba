"""The models that real Triton serves to these tests."""

import dataclasses
import textwrap

from loadtest.testbed.triton import Model

DATATYPES = "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64 BYTES".split()  # noqa: SIM905

X_TO_Y = """
input [{name: "x" data_type: TYPE_INT32 dims: [-1]}]
output [{name: "y" data_type: TYPE_INT32 dims: [-1]}]
"""

_SOURCE = """
import json, os, time
import numpy as np
import triton_python_backend_utils as pb

def reply(**outputs):
    return pb.InferenceResponse([pb.Tensor(name, array) for name, array in outputs.items()])

class TritonPythonModel:
    def initialize(self, args):
        self.version = int(args["model_version"])
        self.totals = {{}}
        begun = os.path.join(os.environ["EXECUTIONS_BEGUN"], args["model_name"])
        self.begun = open(f"{{begun}}@{{self.version}}", "wb", buffering=0)

    def execute(self, requests):
        self.begun.write(b".")
        replies = []
        for request in requests:
            inputs = {{t.name(): t.as_numpy() for t in request.inputs() if t.name() != "in_BF16"}}
            replies.append(self.answer(request, inputs, json.loads(request.parameters())))
        return None if replies[0] is None else replies

    def answer(self, request, inputs, parameters):
{body}
"""


def python_model(name, config, body, versions=(1,)):
    """`body` answers one request, given `request`, `inputs` and `parameters`."""
    body = textwrap.indent(textwrap.dedent(body), " " * 8)
    return Model(name, config, _SOURCE.format(body=body), versions)


def ensemble(name, step):
    maps = 'input_map {key: "x" value: "x"} output_map {key: "y" value: "y"}'
    steps = f'step [{{model_name: "{step.name}" model_version: -1 {maps}}}]'
    return Model(name, f"{X_TO_Y} ensemble_scheduling {{{steps}}}")


def renamed(model, name):
    return dataclasses.replace(model, name=name)


def _echo_config(datatype):
    kind = f"data_type: TYPE_{datatype.replace('BYTES', 'STRING')} dims: [-1, -1]"
    return (
        f'input [{{name: "in_{datatype}" {kind} optional: true}}]\n'
        f'output [{{name: "out_{datatype}" {kind}}}]\n'
    )


ECHO = python_model(
    "echo",
    "".join(map(_echo_config, [*DATATYPES, "BF16"])),
    """
    if bf16 := pb.get_input_tensor_by_name(request, "in_BF16"):
        return pb.InferenceResponse([pb.Tensor.from_dlpack("out_BF16", bf16.to_dlpack())])
    return reply(**{"out" + name[2:]: array for name, array in inputs.items()})
    """,
)

BY_POSITION = python_model(
    "by_position",
    X_TO_Y + 'input [{name: "z" data_type: TYPE_INT32 dims: [-1]}]',
    "return reply(y=request.inputs()[0].as_numpy())",
)

# Its answer depends on every part of a request that Triton's own cache leaves out of its key.
SUMS = python_model(
    "sums",
    """
    input [{name: "x" data_type: TYPE_INT32 dims: [-1, -1]}]
    output [
        {name: "rows" data_type: TYPE_INT32 dims: [-1]},
        {name: "columns" data_type: TYPE_INT32 dims: [-1]},
        {name: "tenant" data_type: TYPE_STRING dims: [1]}
    ]
    """,
    """
    x = inputs["x"] * parameters.get("scale", 1)
    return reply(
        rows=x.sum(axis=1, dtype=np.int32),
        columns=x.sum(axis=0, dtype=np.int32),
        tenant=np.array([parameters.get("x-tenant", "")], dtype=object),
    )
    """,
)

# Files named in its parameters hold it back or break it, without changing the request.
DOUBLE = python_model(
    "double",
    X_TO_Y,
    """
    while os.path.exists(parameters.get("wait_while", "")):
        time.sleep(0.005)
    if os.path.exists(parameters.get("fail_while", "")):
        return pb.InferenceResponse(error=pb.TritonError("100% broken: d\\u00e9sol\\u00e9"))
    if os.path.exists(parameters.get("mute_while", "")):
        return reply()
    return reply(y=inputs["x"] * 2)
    """,
)

VERSIONED = python_model(
    "versioned",
    X_TO_Y + "version_policy {all {}}",
    'return reply(y=inputs["x"] * self.version)',
    versions=(2, 10),
)

OPTED_IN = python_model(
    "opted_in", X_TO_Y + "response_cache {enable: true}", 'return reply(y=inputs["x"] + 1)'
)

RUNNING_TOTAL = python_model(
    "running_total",
    X_TO_Y + "sequence_batching {max_sequence_idle_microseconds: 60000000}",
    """
    sequence = request.correlation_id()
    self.totals[sequence] = self.totals.get(sequence, 0) + inputs["x"]
    return reply(y=self.totals[sequence])
    """,
)

ONE_BY_ONE = python_model(
    "one_by_one",
    X_TO_Y + "model_transaction_policy {decoupled: true}",
    """
    sender = request.get_response_sender()
    for element in inputs["x"]:
        sender.send(reply(y=np.array([element])))
    sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
    """,
)

AROUND_DOUBLE = ensemble("around_double", DOUBLE)
AROUND_TOTAL = ensemble("around_total", RUNNING_TOTAL)
TWICE_AROUND_TOTAL = ensemble("twice_around_total", AROUND_TOTAL)
AROUND_ONE_BY_ONE = ensemble("around_one_by_one", ONE_BY_ONE)

ALL = (
    BY_POSITION,
    ECHO,
    SUMS,
    DOUBLE,
    VERSIONED,
    OPTED_IN,
    RUNNING_TOTAL,
    ONE_BY_ONE,
    AROUND_DOUBLE,
    AROUND_TOTAL,
    TWICE_AROUND_TOTAL,
    AROUND_ONE_BY_ONE,
)
