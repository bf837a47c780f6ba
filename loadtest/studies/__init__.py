"""What the gateway gains on real models, real queries and public traces."""
