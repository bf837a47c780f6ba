"""Writes the ghz configs and their data. Data too large to commit goes under loadtest/out."""

import json
import struct
from pathlib import Path

import click
import numpy as np
from google.protobuf import json_format

from infercache_protos import inference
from loadtest.payloads import MODEL_INFER, PAYLOADS
from loadtest.sweep.traffic import NONCE
from loadtest.testbed.install import ROOT

TOTALS = {"string": 10_000, "embedding": 10_000, "image": 500}
MIXES = ("hit-heavy", "all-miss")
DISTINCT = 4
"""How many requests a hit-heavy mix cycles through."""
UUID = "{{.UUID}}"
"""ghz fills this in for each call. Its request number would repeat in the next run, and hit."""


def _request(payload, variant):
    if payload.datatype == "BYTES":
        text = b"where is order %d?" % variant
        contents = struct.pack("<I", len(text)) + text
    else:
        contents = np.random.default_rng(variant).random(payload.shape, np.float32).tobytes()
    request = inference.ModelInferRequest(model_name=payload.name, raw_input_contents=[contents])
    request.inputs.add(name="input", datatype=payload.datatype, shape=payload.shape)
    return json_format.MessageToDict(request, preserving_proto_field_name=True)


def _data(payload, mix):
    if mix == "hit-heavy":
        return [_request(payload, variant) for variant in range(DISTINCT)]
    return {"parameters": {NONCE: {"string_param": UUID}}, **_request(payload, 0)}


def _config(name, data_file, total):
    return {
        "name": name,
        "proto": "protos/inference.proto",
        "import-paths": [".", "protos"],
        "call": MODEL_INFER[1:].replace("/", "."),
        "host": "127.0.0.1:8101",
        "insecure": True,
        "total": total,
        "concurrency": 16,
        "connections": 4,
        "timeout": "20s",
        "data-file": data_file,
    }


def write(root):
    """Writes every file under `root`, and returns their paths from there."""
    files = {}
    for kind, total in TOTALS.items():
        folder = "loadtest/out/ghz" if kind == "image" else "loadtest/ghz/data"
        for mix in MIXES:
            name = f"{kind}-{mix}"
            data_file = f"{folder}/{name}.json"
            files[data_file] = _data(PAYLOADS[kind], mix)
            files[f"loadtest/ghz/{name}.json"] = _config(name, data_file, total)
    for name, contents in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(contents, indent=2) + "\n")
    return list(files)


@click.command(help=__doc__)
def main():
    print(*write(ROOT), sep="\n")


if __name__ == "__main__":
    main()
