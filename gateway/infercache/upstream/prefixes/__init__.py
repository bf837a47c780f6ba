"""Helps LLM engines keep prompt prefixes cached: it steers and refreshes, and never answers."""
