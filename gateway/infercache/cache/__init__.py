"""Exact caching: the path of one request, and the rules that it follows."""
