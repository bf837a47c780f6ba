"""Timeouts that a busy machine does not reach, for the tests that are not about timeouts."""

import pytest

from infercache.config.environment import variable_name
from tests.support import internals

TIMEOUTS = dict.fromkeys(("connect_timeout", "socket_timeout", "wait_timeout"), "30s")
"""For `caches.redis`."""
PATIENT_WITH_REDIS = {variable_name(("caches", "redis", key)): v for key, v in TIMEOUTS.items()}
"""The same, as variables."""


@pytest.fixture(autouse=True)
def patient_disk(monkeypatch):
    internals.set_seconds(monkeypatch, "disk read", 30.0)


@pytest.fixture
def no_generation_polls(monkeypatch):
    """A poll under way while the clock leaps 30 s would take the store to have been out as long."""
    internals.stop_generation_polls(monkeypatch)
