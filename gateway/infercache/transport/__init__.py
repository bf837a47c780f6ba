"""What both hops share: HTTP/2, gRPC's framing and headers, and TLS."""
