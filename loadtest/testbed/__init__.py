"""Installs and starts the real servers that benchmarks and tests run."""
