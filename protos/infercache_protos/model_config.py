"""The messages of model_config.proto. Written by protos/generate.py."""

from infercache_protos.pool import exports

globals().update(exports("model_config.proto"))
