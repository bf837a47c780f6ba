"""The messages of reflection.proto. Written by protos/generate.py."""

from infercache_protos.pool import exports

globals().update(exports("reflection.proto"))
