"""Stores of bytes. They know no gRPC and no tensors."""
