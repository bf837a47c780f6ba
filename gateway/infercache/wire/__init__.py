"""Pure functions over the bytes of requests, replies and headers."""
