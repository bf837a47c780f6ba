"""Fixtures that run commands beside a gateway, and capture its log."""

from tests.control.conftest import cli, logs, run  # noqa: F401
