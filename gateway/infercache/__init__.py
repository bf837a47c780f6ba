"""A caching gateway for the KServe v2 gRPC protocol."""
