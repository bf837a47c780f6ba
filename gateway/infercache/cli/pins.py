"""`infercache pin`, `unpin` and `pins`: the answers that are never evicted."""

import click
from google.protobuf.message import Message

from infercache.cli.admin_options import (
    Headers,
    add_headers,
    with_call,
    with_fleet,
    with_header_files,
    with_headers,
    with_id,
    with_patient_fleet,
)
from infercache.cli.fleet import Fleet
from infercache.cli.output import print_table, say
from infercache.cli.request_files import RequestReader, with_reader
from infercache.config.units import format_size
from infercache_protos import admin


@click.command()
@with_patient_fleet
@with_call
@with_header_files
def pin(fleet: Fleet, call: admin.ClientCall, header_files: dict[str, str]) -> None:
    """Keep a request's answer in memory, and fresh.

    FILE holds one request, in any form that `warm` reads; - is standard input.
    The command returns once the answer is computed.
    """
    request = admin.PinRequest(call=call, metadata_files=header_files)
    fleet.tell("Pin", request, admin.PinResponse, _pinned)


def _pinned(reply: admin.PinResponse) -> str:
    """Describes the pin that a gateway has made."""
    what = f"{reply.pin.id} ({reply.pin.model}, {format_size(reply.pin.bytes)})"
    return f"pinned {what}; {reply.keeping}"


@click.command()
@click.argument("file", required=False)
@with_id("pin_id", "pins")
@with_fleet
@with_reader
@with_headers
@with_header_files
def unpin(
    fleet: Fleet,
    file: str | None,
    pin_id: str | None,
    reader: RequestReader,
    headers: Headers,
    header_files: dict[str, str],
) -> None:
    """Let a pinned answer be evicted and expire again.

    Give the FILE and headers that it was pinned with, or its --id.
    """
    if bool(file) == bool(pin_id) or (
        pin_id and (headers or header_files or reader.model or reader.route)
    ):
        raise click.UsageError("give either a FILE, with its headers, or --id")
    if file:
        call = add_headers(headers, reader.read(file))
        request = admin.UnpinRequest(pin=admin.PinRequest(call=call, metadata_files=header_files))
    else:
        request = admin.UnpinRequest(id=pin_id)
    if not unpinned(fleet, "Unpin", request, "has no pin"):
        raise click.ClickException("no gateway had this pin; `infercache pins` lists their ids")


def unpinned(fleet: Fleet, method: str, request: Message, if_absent: str) -> bool:
    """Asks every gateway to unpin, and prints what each did. Returns whether any had the pin."""

    def line(reply: admin.UnpinResponse) -> str:
        return f"{'unpinned' if reply.found else if_absent} {reply.id}"

    return any(reply.found for reply in fleet.tell(method, request, admin.UnpinResponse, line))


@click.command()
@with_fleet
def pins(fleet: Fleet) -> None:
    """List the pins, and how much of their budget they take."""
    fleet.ask("ListPins", admin.ListPinsRequest(), admin.ListPinsResponse, _print_listing)


def _print_listing(replies: dict[str, admin.ListPinsResponse]) -> None:
    rows = [
        [at, each.id, each.model, format_size(each.bytes), each.kept_in, each.problem or "held"]
        for at, reply in replies.items()
        for each in reply.pins
    ]
    if rows:
        print_table(["gateway", "id", "model", "size", "kept in", "state"], rows)
        say()
    for address, reply in replies.items():
        used, budget = format_size(reply.bytes), format_size(reply.budget)
        say(f"{address}: {len(reply.pins)} pinned, taking {used} of {budget}")
