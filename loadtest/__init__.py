"""Benchmarks and load tests. Run each from the top of the checkout: `python -m loadtest.NAME`."""
