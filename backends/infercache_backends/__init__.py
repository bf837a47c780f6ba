"""The stores that hold cached answers as bytes. They know nothing of gRPC or tensors."""

import infercache_compiled

infercache_compiled.activate()
