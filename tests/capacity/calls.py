"""What the capacity tests do to a gateway."""

import asyncio

from infercache.services.admin_calls import ADMIN_SERVICE
from infercache_protos import admin
from tests.support.harness import AsyncClient, request_for


async def ask(harness, method, message):
    async with AsyncClient(harness.gateway.admin_address) as client:
        return await client.call(f"/{ADMIN_SERVICE}/{method}", message)


async def pin(harness, request=None, metadata=(), files=None):
    headers = [{"name": name, "value": value} for name, value in metadata]
    call = admin.ClientCall(request=request or request_for(), metadata=headers)
    return await ask(harness, "Pin", admin.PinRequest(call=call, metadata_files=files))


async def listing(harness):
    listed = await ask(harness, "ListPins", admin.ListPinsRequest())
    return admin.ListPinsResponse.FromString(listed.body)


async def tended(harness):
    await harness.tend_pins()


def requests(model, count, size=1000):
    return [request_for(b"%*d" % (size, number), model=model) for number in range(count)]


async def send(harness, batch, **options):
    return [await harness.infer(request, **options) for request in batch]


async def cached(harness, batch):
    asked = (harness.infer(request, control="only-if-cached") for request in batch)
    return [result.status == "hit" for result in await asyncio.gather(*asked)]
