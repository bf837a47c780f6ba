"""Estimates what another size, another TTL or `rows` would gain, from a sample of live lookups."""
