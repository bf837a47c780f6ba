"""Settings shared by the whole suite."""

from hypothesis import HealthCheck, settings

# The same examples on every run and machine, and no verdict that depends on the machine's load.
settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")
