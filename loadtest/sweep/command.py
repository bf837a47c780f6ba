"""Latency and throughput by hit ratio: open-loop runs against the gateway at ADDRESS."""

import asyncio
import base64
import binascii
import selectors
import sys
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from pathlib import Path

import click
import grpc

from infercache.cli.admin_options import with_headers
from infercache.errors import ConfigError
from loadtest import plot
from loadtest.payloads import PAYLOADS
from loadtest.report import InvalidRun
from loadtest.serve import triton_for
from loadtest.sweep import break_even, open_loop, traffic
from loadtest.sweep.results import Sweep
from loadtest.testbed.process import GatewayProcess

MAX_CALLS = 1_000_000
MODEL_MS = 5
DOCS_PLOT = Path(__file__).parents[2] / "docs" / "load-testing.png"
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


async def _warm(target, messages):
    for message in messages:
        try:
            await target.infer(message)
        except grpc.aio.AioRpcError as error:
            raise InvalidRun(
                f"{target.address} failed a warm-up call with {error.code().name}: "
                f"{error.details()}; check the address, the request, -H and --tls"
            ) from None


async def sweep(address, direct_address, requests, ratios, calls, rate, **options):
    """`options` are those of `open_loop.Target`."""
    async with AsyncExitStack() as stack:
        gateway = await stack.enter_async_context(open_loop.Target(address, **options))
        await _warm(gateway, [*requests.messages, requests.fresh()])
        baseline = costs = None
        if direct_address:
            direct = await stack.enter_async_context(open_loop.Target(direct_address, **options))
            await _warm(direct, [requests.fresh()])
            try:
                costs = await break_even.measure(gateway, direct, requests)
            except grpc.aio.AioRpcError as error:
                why = f"{error.code().name}: {error.details()}"
                raise InvalidRun(f"a call failed before any load, with {why}") from None
            baseline = await open_loop.run(direct, requests, calls, rate, 0)
        runs = [await open_loop.run(gateway, requests, calls, rate, ratio) for ratio in ratios]
    return Sweep(rate, runs, baseline, costs)


def _precise_loop():
    # epoll rounds a wait up to a millisecond, which is longer than a hit.
    return asyncio.SelectorEventLoop(selectors.SelectSelector())


def _ratios(_context, _option, text):
    try:
        ratios = sorted({float(part) for part in text.split(",")})
    except ValueError:
        ratios = []
    if not 0 < len(ratios) <= 20 or not all(0 <= ratio <= 1 for ratio in ratios):
        raise click.BadParameter("write up to 20 numbers from 0 to 1, as in 0,0.5,0.9")
    return ratios


def _metadata(headers):
    for header in headers:
        if not header.name.endswith("-bin"):
            yield header.name, header.value
            continue
        try:
            yield header.name, base64.b64decode(header.value + "==")
        except binascii.Error:
            raise ConfigError(f"-H {header.name}: a -bin key takes base64") from None


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("address", required=False)
@click.option("--direct", metavar="ADDRESS", help="The model server itself, to compare with.")
@click.option("--self-contained", is_flag=True, help="Start Triton and a gateway; no ADDRESS.")
@click.option("--request", type=_FILE, help="Your own requests, as for `infercache warm`.")
@click.option("--payload", type=click.Choice(list(PAYLOADS)), help="[default: embedding]")
@with_headers
@click.option("--hit-ratios", default="0,0.25,0.5,0.75,0.9,0.99", callback=_ratios)
@click.option("--rate", type=click.FloatRange(0.1, 100_000), default=300.0, help="Calls a second.")
@click.option("--seconds", type=click.FloatRange(0.01, 3600), default=2.5, help="For each ratio.")
@click.option("--timeout", type=click.FloatRange(0.01, 600), default=30.0, help="For each call.")
@click.option("--tls", is_flag=True, help="Use TLS for both addresses.")
@click.option("--ca", type=_FILE, help="Use TLS, and trust these certificates.")
@click.option(
    "--plot", "image", type=click.Path(dir_okay=False, path_type=Path), help="SVG or PNG."
)
def command(address, direct, self_contained, request, payload, headers, image, **run):
    if self_contained and (address or direct or request or run["tls"] or run["ca"]):
        raise click.UsageError("--self-contained takes no ADDRESS, --direct, --request or TLS")
    if not (address or self_contained):
        raise click.UsageError("give the gateway's ADDRESS, or --self-contained")
    if request and payload:
        raise click.UsageError("give --request or --payload, not both")
    if not 1 <= (calls := run["rate"] * run["seconds"]) <= MAX_CALLS:
        raise click.UsageError(f"--rate times --seconds must be from 1 to {MAX_CALLS:,} calls")
    image = image or (DOCS_PLOT if self_contained else Path("loadtest/out/sweep.svg"))
    if image.suffix not in plot.FORMATS:
        raise click.UsageError(f"--plot must end in {' or '.join(plot.FORMATS)}")

    built_in = PAYLOADS[payload or "embedding"]
    requests = traffic.from_file(request) if request else traffic.from_payload(built_in)
    title = f"{request.name if request else built_in.label}, {run['rate']:,g} calls/s offered"
    measure = partial(sweep, metadata=list(_metadata(headers)), timeout=run["timeout"])
    if run["tls"] or run["ca"]:
        trusted = run["ca"] and run["ca"].read_bytes()
        measure = partial(measure, credentials=grpc.ssl_channel_credentials(trusted))

    with ExitStack() as stack:
        if self_contained:
            direct = stack.enter_context(triton_for([built_in.name], MODEL_MS)).address
            gateway = GatewayProcess("--upstream", direct, "--model", "*")
            address = stack.enter_context(gateway).address
            title += f", Triton with a {MODEL_MS} ms model"
        runner = stack.enter_context(asyncio.Runner(loop_factory=_precise_loop))
        result = runner.run(
            measure(address, direct, requests, run["hit_ratios"], round(calls), run["rate"])
        )
    result.show(title)
    for warning in result.warnings():
        print(f"warning: {warning}", file=sys.stderr)
    try:
        result.draw(image, title)
    except OSError as error:
        raise ConfigError(f"--plot {image}: {error.strerror}; choose another path") from None
    print(f"Wrote {image}")
    sys.exit(1 if any(each.failures for _, each in result.named_runs()) else 0)


def main(arguments=None):
    try:
        command(arguments)
    except ConfigError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
