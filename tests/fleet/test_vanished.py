"""A model that is gone leaves no record in Redis, and its answers do not come back with it."""

import struct

DAY = 86400


def names(fleet, table="generations"):
    return sorted(fleet.command("HKEYS", f"infercache:{table}"))


async def test_a_model_that_vanishes_takes_its_records_with_it(fleet):
    a, b = await fleet.join(), await fleet.join()
    assert [await a.ask(), await b.ask()] == [("miss", b"w1:x"), ("hit", b"w1:x")]
    fleet.command("HSET", "infercache:generations", "m\0seen", "")
    model = fleet.upstream.models.pop("m")
    while "m" in a.known_models():
        await a.poll()
    await a.sync()
    assert not {b"m", b"m\0seen"} & set(names(fleet))

    fleet.upstream.models["m"], fleet.upstream.weights = model, b"w2:"
    await b.sync()  # it never saw the model go
    await a.poll()
    await fleet.settle()
    assert [await b.ask(), await a.ask()] == [("miss", b"w2:x"), ("hit", b"w2:x")]


async def test_records_that_no_gateway_has_used_for_a_month_are_erased(fleet):
    async def start_after(days):
        fleet.clock.advance(days * DAY)
        member = await fleet.join()
        await member.stop()
        return member.token

    fleet.command("HSET", "infercache:generations", "gone", "", "gone\0seen", "")
    token = await start_after(0)
    use = fleet.command("HGET", "infercache:generation-uses", "gone")
    assert use == struct.pack("<Bd", 1, fleet.clock())
    await start_after(29)
    assert b"gone" in names(fleet)
    assert await start_after(2) == token
    assert b"m" in names(fleet) and not any(name.startswith(b"gone") for name in names(fleet))
    assert names(fleet, "generation-uses") == names(fleet)
