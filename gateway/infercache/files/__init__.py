"""Reads the files that people write: text, JSON and requests."""
