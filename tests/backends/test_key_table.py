"""The table of keys, against a dict."""

import random
from types import SimpleNamespace

from infercache_backends.memory.key_table import KeyTable


def test_it_holds_what_a_dict_would_as_it_grows_and_empties():
    rng, table, held = random.Random(0), KeyTable(), {}
    keys = [b"", *(b"%d" % number for number in range(3000))]
    for share_of_adds in (0.9, 0.5, 0.05, 1):
        for key in rng.choices(keys, k=10_000):
            assert table.get(key) is held.get(key)
            if key in held:
                table.remove(held.pop(key))
            if rng.random() < share_of_adds:
                held[key] = SimpleNamespace(key=key)
                table.add(held[key])
        assert len(table) == len(held)
        assert all(table.get(key) is held.get(key) for key in keys)
