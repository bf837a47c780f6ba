"""Fixtures that these tests share with those of the command line."""

from tests.cli.conftest import cli, logs

__all__ = ["cli", "logs"]
