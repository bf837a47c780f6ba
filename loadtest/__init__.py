"""Benchmarks and load tests. Run them from the top of the checkout, with `python -m`."""
