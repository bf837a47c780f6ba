"""The gRPC front end, on either of two listeners."""
