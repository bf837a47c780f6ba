"""`infercache demo`: runs the demonstration and prints what it measured."""

import asyncio
import os
from statistics import median

import click
import uvloop

from infercache.cli.options import address_option, host_and_port
from infercache.cli.output import print_table, say
from infercache.cli.signals import on_stop_signal
from infercache.telemetry.logs import configure_logging


@click.command()
@click.option("--keep", is_flag=True, help="Stay up afterwards, until Ctrl-C.")
@address_option("--listen", "listen", "The gRPC address; a free port is used if it is taken.")
@click.option(
    "--rest-listen",
    metavar="HOST:PORT",
    default="127.0.0.1:8100",
    show_default=True,
    type=host_and_port,
    help="For REST clients, likewise.",
)
@address_option("--http-listen", "http_listen", "For the status page and metrics, likewise.")
@click.option(
    "--workers", metavar="N", default="1", show_default=True, help="Processes that serve, or auto."
)
def demo(keep: bool, listen: str, rest_listen: str, http_listen: str, workers: str) -> None:
    """Run a small model server, the gateway and some traffic."""
    # Idle BLAS threads spin, which would disturb the latencies on a small machine.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    uvloop.run(_demo(keep, listen, rest_listen, http_listen, workers))


async def _demo(keep: bool, listen: str, rest_listen: str, http_listen: str, workers: str) -> None:
    from infercache.demo.stack import LOG_LEVEL, running_stack
    from infercache.demo.traffic import DIRECT, curl_line, grpcurl_line, send_traffic

    configure_logging(LOG_LEVEL, "auto")
    async with running_stack(listen, rest_listen, http_listen, workers) as (server, gateway):
        say(f"Model server on {server.address}, gateway on {gateway.address}.", "")
        measured = await send_traffic(server.address, gateway.address)
        direct = median(measured.seconds[DIRECT])
        rows = (_row(route, seconds, direct) for route, seconds in measured.seconds.items())
        print_table(["route", "calls", "median", "speed-up"], rows)
        if measured.wrong:
            raise click.ClickException(f"{measured.wrong} replies differed from the direct ones")
        if "hit" not in measured.seconds:
            raise click.ClickException("the gateway answered no call from its cache")
        executions = server.executions - len(measured.seconds[DIRECT])
        say(
            "",
            f"The model ran {executions} times for {measured.calls} calls through the gateway.",
            "Every reply equals the model server's own, byte for byte.",
            "",
        )
        stopped = asyncio.Event()
        on_stop_signal(stopped.set)
        when = "Run" if keep else "With `infercache demo --keep` running, run"
        say(f"{when} either of these twice, and watch infercache-status:", "")
        say(f"  {curl_line(str(gateway.rest_address))}", "")
        say(f"  {grpcurl_line(gateway.address)}", "")
        if keep:
            say(f"The status page is at http://{gateway.http_address}/ (Ctrl-C stops).")
            await stopped.wait()


def _row(route: str, seconds: list[float], direct: float) -> list[str]:
    """Formats one kind of call as a row: its count, median latency and speed-up."""
    typical = median(seconds)
    return [route, str(len(seconds)), f"{typical * 1e3:.2f} ms", f"{direct / typical:.1f}x"]
