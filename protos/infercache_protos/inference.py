"""The messages of inference.proto. Written by protos/generate.py."""

from infercache_protos.pool import exports

globals().update(exports("inference.proto"))
