"""Calls, replies and keys as plain values, and pure functions over them."""
