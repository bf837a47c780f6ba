"""Benchmarks and load tests. Run each from the top of the checkout: `python -m loadtest.NAME`."""

from pathlib import Path

# A command's name leaves its folder out: `loadtest.soak` runs benchmarks/soak.py.
__path__ += [str(Path(__file__).with_name(folder)) for folder in ("benchmarks", "studies")]
