"""How long the grpcio listener holds new calls before it stops, on a clock of the test's."""

from types import SimpleNamespace

import pytest

from infercache.frontends.grpc.grpcio import server
from tests.support.harness import FakeClock


@pytest.mark.parametrize(
    ("calls_until", "least", "most"),
    [(0, 0.01, 0.05), (0.25, 0.3, 0.4), (60, 0.5, 0.6)],
    ids=["idle", "clients-fall-silent", "clients-never-do"],
)
async def test_the_lull_lasts_while_calls_keep_coming(monkeypatch, calls_until, least, most):
    clock, listener = FakeClock(0.0), SimpleNamespace(_handlers=set())

    async def sleep(seconds):
        clock.advance(seconds)
        if clock.now < calls_until:
            listener._handlers.add(object())

    monkeypatch.setattr(server, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(server, "time", SimpleNamespace(monotonic=clock))
    await server.GrpcioListener._lull(listener)
    assert least < clock.now < most
