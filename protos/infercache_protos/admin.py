"""The messages of admin.proto. Written by protos/generate.py."""

from infercache_protos.pool import exports

globals().update(exports("admin.proto"))
