"""The default listener: libnghttp2 does HTTP/2, and this package adds gRPC."""
