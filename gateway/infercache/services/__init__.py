"""The gRPC services, written once and served by any listener."""
