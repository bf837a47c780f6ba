"""What another size, another TTL or `rows` would gain, simulated from a sample of live lookups."""
