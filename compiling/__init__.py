"""Compiles the hot modules with mypyc. It is needed to build the project, not to run it."""
