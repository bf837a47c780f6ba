"""Timeouts that a busy machine does not reach, for the tests that are not about timeouts."""

import pytest

from infercache.config.environment import variable_name
from infercache_backends import disk
from tests.support.process import wait_until

TIMEOUTS = dict.fromkeys(("connect_timeout", "socket_timeout", "wait_timeout"), "30s")
"""For `caches.redis`."""
PATIENT_WITH_REDIS = {variable_name(("caches", "redis", key)): v for key, v in TIMEOUTS.items()}
"""The same, as variables."""
SLOW_TO_JUDGE = ("--cluster-node-timeout", 60_000)
"""For a cluster, which would take a node that is kept waiting for a lost one."""


@pytest.fixture(autouse=True)
def patient_disk(monkeypatch):
    monkeypatch.setattr(disk, "_READ_SECONDS", 30.0)


def watch(sentinel, *, down_after_ms=60_000, quorum=1, **login):
    """Sets how a sentinel judges its primary, and waits until it holds it to be up."""
    with sentinel.client(**login) as client:
        client.sentinel_set("cache", "quorum", quorum)
        client.sentinel_set("cache", "down-after-milliseconds", down_after_ms)
        wait_until(lambda: not client.sentinel_master("cache")["is_sdown"], "the primary")
