"""Keeps stored answers true as models change: generations, invalidation and verification."""
