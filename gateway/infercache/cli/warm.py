"""`infercache warm`: sends a file of requests through the cache of every gateway."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import BinaryIO

import click

from infercache.cli.admin_options import Headers, add_headers, with_headers, with_patient_fleet
from infercache.cli.fleet import Fleet, Link
from infercache.cli.output import ProgressBars, say
from infercache.cli.request_files import Found, RequestReader, with_reader
from infercache.errors import ConfigError
from infercache.files.json_text import opened, shown_name
from infercache.protocol.outcome import Reason, Status
from infercache_protos import admin

_COMPUTED, _CACHED, _FAILED = "computed", "already cached", "failed"

Verdict = tuple[str, list[str]]
"""What came of one record, and its problems."""


@click.command()
@click.argument("file")
@with_patient_fleet
@with_reader
@click.option(
    "--array",
    type=click.Choice(["bodies", "body"]),
    help="With --route, whether a JSON array holds bodies or is one.  [default: bodies if objects]",
)
@with_headers
@click.option(
    "--concurrency",
    type=click.IntRange(1, 256),
    default=8,
    show_default=True,
    help="How many requests are in flight at once.",
)
def warm(
    fleet: Fleet,
    file: str,
    reader: RequestReader,
    array: str | None,
    headers: Headers,
    concurrency: int,
) -> None:
    """Fill the cache from a file of requests.

    FILE holds one request, an array, or one a line: grpcurl's JSON, OpenAI's batch lines, or with
    --route that route's bodies. With --model it may also hold REST bodies, or be perf_analyzer's
    input data. A bad record is reported with its line, and the others go on.
    """
    if array and reader.route is None:
        raise click.UsageError("--array describes the file of a --route; give one")
    with opened(file) as stream:
        name = shown_name(file)
        calls = reader.read_many(name, stream, array)
        warming = _Warming(fleet, name, stream, calls, headers, concurrency)
        # Any call tells which addresses are one gateway.
        fleet.ask("Stats", admin.StatsRequest(), admin.StatsResponse, warming.run)
    if warming.tally[_FAILED]:
        raise click.exceptions.Exit(1)


@dataclass
class _Warming:
    """One run of the command: sends the records, counts what came of them, and shows progress."""

    _fleet: Fleet
    _name: str
    _stream: BinaryIO
    _calls: Iterable[Found]
    _headers: Headers
    _concurrency: int
    tally: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._progress = ProgressBars()
        self._size = os.path.getsize(self._name) if os.path.isfile(self._name) else None
        self._bar = self._progress.add_bar("warming", self._size)

    def run(self, addresses: Iterable[str]) -> None:
        """Sends every record to the gateways at these addresses, and prints a summary."""
        try:
            # The links close first, so that Ctrl-C does not wait for the calls in flight.
            with self._progress, ThreadPoolExecutor(self._concurrency) as pool, ExitStack() as ends:
                links = [ends.enter_context(self._fleet.connect(each)) for each in addresses]
                self._send_all(pool, links)
        finally:
            if self.tally:
                say(self._summary())
        if not self.tally:
            raise ConfigError(f"{self._name}: holds no requests")

    def _send_all(self, pool: ThreadPoolExecutor, links: Sequence[Link]) -> None:
        """Sends the records as they are read, with a bounded number in flight."""
        in_flight: set[Future[Verdict]] = set()
        try:
            for line, call in self._calls:
                if len(in_flight) == self._concurrency:
                    done, in_flight = wait(in_flight, return_when=FIRST_COMPLETED)
                    self._count(done)
                in_flight.add(pool.submit(self._send, links, line, call))
        except ConfigError:
            self._count(in_flight)
            raise
        self._count(in_flight)

    def _send(self, links: Sequence[Link], line: int, call: admin.ClientCall | str) -> Verdict:
        """Sends one record to each gateway in turn, and returns what came of it."""
        if isinstance(call, str):
            return _FAILED, [call]
        call = add_headers(self._headers, call)
        verdict, problems = _CACHED, []
        # In turn, so that gateways with a shared tier find the first one's answer there.
        for link in links:
            sent = self._fleet.call(link, "Warm", admin.WarmRequest(call=call), admin.WarmResponse)
            if sent.reply is None or _problem_of(sent.reply):
                problem = sent.problem if sent.reply is None else _problem_of(sent.reply)
                problems.append(f"{self._name}:{line}: {link.address}: {problem}")
            elif sent.reply.status in (Status.MISS, Status.PARTIAL, Status.BYPASS):
                verdict = _COMPUTED
        return _FAILED if problems else verdict, problems

    def _count(self, calls: Iterable[Future[Verdict]]) -> None:
        """Waits for these calls, counts their results, and updates the progress bar."""
        for call in calls:
            verdict, problems = call.result()
            self.tally[verdict] += 1
            for problem in problems:
                self._progress.say(problem)
        read = self._stream.tell() if self._size and not self._stream.closed else self._size
        self._progress.update(self._bar, completed=read, description=self._summary())

    def _summary(self) -> str:
        counts = (f"{self.tally[verdict]} {verdict}" for verdict in (_COMPUTED, _CACHED, _FAILED))
        return f"{self.tally.total()} read: {', '.join(counts)}"


def _problem_of(reply: admin.WarmResponse) -> str:
    """Says why a warming call left no answer in the cache, or returns an empty string."""
    if reply.error or reply.reason in ("", Reason.SHADOW):
        return reply.error
    return f"not cached ({reply.reason})"
