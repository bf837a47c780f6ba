"""Translates the KServe v2 REST protocol to its gRPC messages and back. Nothing here does I/O."""
