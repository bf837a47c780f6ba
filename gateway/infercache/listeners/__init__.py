"""Sockets to calls. Nothing here knows about caching."""
