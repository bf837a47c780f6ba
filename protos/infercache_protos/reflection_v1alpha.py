"""The messages of reflection_v1alpha.proto. Written by protos/generate.py."""

from infercache_protos.pool import exports

globals().update(exports("reflection_v1alpha.proto"))
