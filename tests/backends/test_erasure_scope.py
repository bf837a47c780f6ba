"""Which entries an Erasure covers."""

import pytest

from infercache_backends.erasure import Erasure

STEM = bytes(range(16))


@pytest.mark.parametrize("named", [STEM, STEM + b"identity", STEM + bytes(24)])
@pytest.mark.parametrize("stored", [STEM, STEM + b"another!", STEM + b"x" * 24])
def test_a_key_covers_the_same_request_under_every_identity(named, stored):
    erasure = Erasure(frozenset({"m"}), {"m": b"live"}, frozenset({named}))
    assert erasure.covers(stored, "m", b"live")
    assert not erasure.covers(STEM[:15] + b"!" + stored[16:], "m", b"live")
    assert not erasure.covers(stored, "other", b"live")
