"""Structured logs on standard error, at a bounded rate.

Callers log names and counts, never tensors or metadata values. Tracebacks are rendered without
local variables for the same reason.
"""

import atexit
import logging
import sys
import time
from collections import Counter
from collections.abc import Callable

import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor, WrappedLogger

from infercache.telemetry.line_writer import LineWriter
from infercache.telemetry.printable import printable

log: FilteringBoundLogger = structlog.get_logger()

_WINDOW_SECONDS = 60.0
_LINES_PER_WINDOW = 60


class RateLimit:
    """Lets each kind of event through a few times a minute, and later says how many it dropped."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._window_start = clock()
        self._seen: Counter[str] = Counter()
        self._dropped: Counter[str] = Counter()

    def __call__(self, _logger: WrappedLogger, _level: str, event: EventDict) -> EventDict:
        if self._clock() - self._window_start >= _WINDOW_SECONDS:
            self._window_start = self._clock()
            self._seen.clear()
        kind = event["event"]
        self._seen[kind] += 1
        if self._seen[kind] > _LINES_PER_WINDOW:
            self._dropped[kind] += 1
            raise structlog.DropEvent
        if dropped := self._dropped.pop(kind, 0):
            event["similar_lines_dropped"] = dropped
        return event


class LibraryLog(logging.Handler):
    """Passes other libraries' warnings to the gateway's log, with its format and rate limit."""

    def __init__(self, event: str) -> None:
        super().__init__(logging.WARNING)
        self._event = event

    def emit(self, record: logging.LogRecord) -> None:
        write = log.error if record.levelno >= logging.ERROR else log.warning
        problem = record.getMessage()[:500]
        write(self._event, library=record.name, problem=problem, exc_info=record.exc_info)


def _make_printable(event: EventDict) -> EventDict:
    """Escapes an event's text and traceback, the only parts that the console shows raw."""
    event["event"] = printable(str(event["event"]))
    if traceback := event.get("exception"):
        # An exception's message may quote a server. Indented, none of it can pass for a log line.
        event["exception"] = "\n".join(f"  {printable(line)}" for line in traceback.split("\n"))
    return event


class _QueuedLogger:
    """A logger for structlog that never waits for standard error, and drops what does not fit."""

    def __init__(self) -> None:
        self._writer = LineWriter()
        atexit.register(self._writer.close)

    def msg(self, line: str) -> None:
        self._writer.add(f"{line}\n".encode(errors="backslashreplace"))

    debug = info = warning = error = exception = critical = msg


def new_renderer(log_format: str) -> Processor:
    """Makes the processor that turns an event into a line.

    The format `auto` is readable text on a terminal, and JSON lines elsewhere.
    """
    if log_format == "json" or (log_format == "auto" and not sys.stderr.isatty()):
        return structlog.processors.JSONRenderer()
    console = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(),
        exception_formatter=structlog.dev.plain_traceback,
        repr_native_str=True,
    )
    return lambda logger, level, event: console(logger, level, _make_printable(event))


def configure_logging(
    level: str, log_format: str, beside_access_log: bool = False, **context: object
) -> None:
    """Sets the log's level and format, and adds `context` to every line.

    An access log can fill standard error's pipe within moments, and a write to a full pipe waits.
    Beside an access log, the log's own lines are therefore written from a thread too.
    """
    logger = _QueuedLogger() if beside_access_log else structlog.WriteLogger(sys.stderr)
    structlog.configure(
        processors=[
            RateLimit(),
            lambda _logger, _level, event: {**event, **context},
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            new_renderer(log_format),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(
            logging.getLevelNamesMapping()[level.upper()]
        ),
        logger_factory=lambda *_: logger,
    )
    logging.lastResort = LibraryLog("a library has a problem")
