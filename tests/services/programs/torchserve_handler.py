"""A TorchServe handler that sums the bytes of a body, or of the form field `data`.

Each input that it is given adds a line to `$INPUTS_FILE`.
"""

import os

import torch


def handle(requests, context):
    if requests is None:  # TorchServe is loading the model
        return None
    bodies = [request.get("data") or request.get("body") for request in requests]
    with open(os.environ["INPUTS_FILE"], "a") as file:
        file.writelines(f"{body.decode()}\n" for body in bodies)
    return [{"sum": torch.tensor(list(body)).sum().item()} for body in bodies]
