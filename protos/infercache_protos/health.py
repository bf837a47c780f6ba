"""The messages of health.proto. Written by protos/generate.py."""

from infercache_protos.pool import exports

globals().update(exports("health.proto"))
