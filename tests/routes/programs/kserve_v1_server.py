"""Serves KServe's own REST application on one address: `ModelServer` would bind them all.

It runs in KServe's environment, as `kserve_v1_server.py PORT`. Each instance that a model is
given adds a line to the file `inputs`.
"""

import sys
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from kserve import Model, ModelRepository
from kserve.protocol.dataplane import DataPlane
from kserve.protocol.model_repository_extension import ModelRepositoryExtension
from kserve.protocol.rest.server import RESTServer


class Scale(Model):
    """`given` shows whether KServe parsed the body."""

    def __init__(self, name, weight):
        super().__init__(name)
        self.weight, self.ready = weight, True

    async def predict(self, payload, headers=None):
        rows = payload["instances"] if isinstance(payload, dict) else []
        with Path("inputs").open("a") as inputs:
            inputs.writelines(f"{row}\n" for row in rows)
        return {"predictions": [self.weight * x for x in rows], "given": type(payload).__name__}


if __name__ == "__main__":
    repository, app = ModelRepository(), FastAPI()
    for name, weight in (("double", 2), ("triple", 3)):
        repository.update(Scale(name, weight))
    planes = DataPlane(repository), ModelRepositoryExtension(repository)
    server = RESTServer("unused:app", *planes, http_port=0)
    server._register_endpoints(app)
    server._add_exception_handlers(app)
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]))
