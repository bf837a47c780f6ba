"""Looser reuse, opt-in per model. Each kind turns a request into exact lookups."""
