"""The access log: one line for each call, outside the log's level and rate limit."""

from collections.abc import Callable
from datetime import UTC, datetime
from time import monotonic

from infercache.telemetry.line_writer import LineWriter
from infercache.telemetry.logs import new_renderer

_LONGEST_NAME = 160
"""Even when all escaped, a path and a name this long leave a line short enough to write whole."""
_KEY_BYTES = 6
_RECENT_SECONDS = 60.0


class CallRecord:
    """What is known of one call so far. It never holds a body, a query or a header's value."""

    model = status = reason = tier = replica = grpc_code = ""
    key = b""
    rows: int | None = None
    rows_hit: int | None = None
    http_status: int | None = None
    is_cut_short = False
    is_awaited = False
    """Whether a task is serving the call, and so will write its line."""
    is_written = False

    def __init__(self, protocol: str, method: str, path: str, client: str, started: float) -> None:
        """`method` is HTTP's, and is empty for gRPC. `started` is on the monotonic clock."""
        self.protocol = protocol
        self.method = method
        self.path = path.partition("?")[0][:_LONGEST_NAME]
        self.client = client
        self.started: float | None = started

    def fields(self) -> dict[str, object]:
        """Returns the fields of the call's line, less those that do not apply to it."""
        seconds = None if self.started is None else monotonic() - self.started
        fields = {
            "protocol": self.protocol,
            "method": self.method,
            "path": self.path,
            "model": self.model[:_LONGEST_NAME],
            "status": str(self.status),
            "reason": str(self.reason),
            "tier": self.tier,
            "replica": self.replica,
            "key": self.key[:_KEY_BYTES].hex(),
            "rows": self.rows,
            "rows_hit": self.rows_hit,
            "grpc_code": self.grpc_code,
            "http_status": self.http_status,
            "cut_short": self.is_cut_short or None,
            "duration_ms": seconds and round(seconds * 1000, 3),
            "client": self.client,
        }
        return {name: value for name, value in fields.items() if value not in (None, "")}


class AccessLog:
    """Writes the lines of one process, and counts those that had to be dropped."""

    def __init__(
        self,
        log_format: str,
        writer: LineWriter,
        clock: Callable[[], float],
        worker: int | None = None,
    ) -> None:
        self._render = new_renderer(log_format)
        self._writer = writer
        self._clock = clock
        self._context = {} if worker is None else {"worker": worker}
        self._dropped = self._unmentioned = 0
        self._dropped_at: float | None = None

    @property
    def dropped(self) -> int:
        """How many lines were never written. A supervisor's count includes its workers'."""
        return self._dropped + self._writer.lost

    @property
    def is_dropping(self) -> bool:
        """Whether a line has been dropped in the last minute."""
        return self._dropped_at is not None and self._clock() - self._dropped_at < _RECENT_SECONDS

    def write(self, record: CallRecord) -> None:
        """Queues a call's line, if that has not been done. With no room, the line is dropped."""
        if record.is_written:
            return
        record.is_written = True
        now = datetime.fromtimestamp(self._clock(), UTC).isoformat(timespec="microseconds")
        event = {"event": "call", **record.fields(), **self._context, "level": "info"}
        event["timestamp"] = now.replace("+00:00", "Z")
        if self._unmentioned:
            event["lines_dropped"] = self._unmentioned
        if self._writer.add(f"{self._render(None, 'info', event)!s}\n".encode()):
            self._unmentioned = 0
        else:
            self._unmentioned += 1
            self.note_dropped(1)

    def note_dropped(self, lines: int) -> None:
        """Counts lines that this process, or one of its workers, has dropped."""
        if lines:
            self._dropped += lines
            self._dropped_at = self._clock()

    def close(self) -> None:
        """Writes the last lines, and waits a bounded time for that."""
        self._writer.close()
