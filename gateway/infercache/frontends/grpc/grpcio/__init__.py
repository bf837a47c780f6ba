"""The listener built on grpcio's server."""
