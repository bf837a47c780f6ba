"""The released import path of `GrpcioListener`."""

from infercache.frontends.grpc.grpcio.server import GrpcioListener

__all__ = ["GrpcioListener"]
