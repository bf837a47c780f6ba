"""The model servers behind the gateway: how to reach them and what they serve."""
