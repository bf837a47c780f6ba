"""The KServe v2 wire format over gRPC: scanning, keys, rows and comparison of its messages."""
