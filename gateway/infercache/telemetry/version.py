"""The gateway's version, which is written only in `pyproject.toml`."""

from importlib.metadata import version

VERSION = version("infercache")
