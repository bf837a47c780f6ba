"""Configs and data for the ghz load tester."""
