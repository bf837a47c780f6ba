"""Stores of bytes. They know no gRPC and no tensors."""

import infercache_compiled

infercache_compiled.activate()
