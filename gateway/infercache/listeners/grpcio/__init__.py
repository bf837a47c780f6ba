"""The listener built on grpcio's server."""

from infercache.listeners.grpcio.server import GrpcioListener

__all__ = ["GrpcioListener"]
