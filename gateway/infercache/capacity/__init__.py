"""Decides what the local cache holds, and how large it is: pins and sizing."""
