"""The released import path of the gRPC listener."""
