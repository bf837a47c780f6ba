"""Writes log lines from a thread, so that a reader that has stalled holds up no call."""

import os
import select
import threading
import time
from collections import deque

STANDARD_ERROR = 2
_MOST_BYTES = 4 << 20
_PAUSE_SECONDS = 0.02
"""Lines gather for this long between writes, so that a busy loop seldom has to wake the thread."""
_FLUSH_SECONDS = 1.0


class LineWriter:
    """Holds a bounded backlog of lines, and writes it to a file descriptor.

    Each write is of whole lines, and of no more than a pipe takes in one piece. The lines of
    processes that share the pipe therefore never mix, unless a single line is longer than that.
    """

    def __init__(self, descriptor: int = STANDARD_ERROR, most_bytes: int = _MOST_BYTES) -> None:
        self.lost = 0
        """The lines that were taken, but that the descriptor refused, as a full disk does."""
        self._descriptor = descriptor
        self._most_bytes = most_bytes
        self._lines: deque[bytes] = deque()
        # The backlog is their difference. Only `add` writes one, and only the thread the other.
        self._bytes_added = self._bytes_done = 0
        self._has_work = threading.Event()
        self._is_closed = False
        self._thread: threading.Thread | None = None

    def add(self, line: bytes) -> bool:
        """Queues a line, which ends with its line break. Returns False if there is no room."""
        if self._is_closed or self._bytes_added - self._bytes_done + len(line) > self._most_bytes:
            return False
        self._bytes_added += len(line)
        self._lines.append(line)
        if not self._has_work.is_set():
            self._wake()
        return True

    def close(self) -> None:
        """Takes no more lines, and waits a bounded time for the backlog to be written."""
        self._is_closed = True
        self._has_work.set()
        if self._thread is not None:
            self._thread.join(_FLUSH_SECONDS)

    def _wake(self) -> None:
        self._has_work.set()
        if self._thread is None:
            # A daemon, so that a write that never returns cannot keep the process alive.
            self._thread = threading.Thread(target=self._run, name="log writer", daemon=True)
            self._thread.start()

    def _run(self) -> None:
        while self._lines or not self._is_closed:
            if not self._is_closed:
                self._has_work.wait()
            self._has_work.clear()
            while self._lines:
                self._write(self._take_some())
            time.sleep(_PAUSE_SECONDS)

    def _take_some(self) -> list[bytes]:
        """Takes the oldest line, and as many more as fit beside it in one write."""
        lines = self._lines
        taken = [lines.popleft()]
        room = select.PIPE_BUF - len(taken[0])
        while lines and (room := room - len(lines[0])) >= 0:
            taken.append(lines.popleft())
        return taken

    def _write(self, lines: list[bytes]) -> None:
        unwritten = whole = b"".join(lines)
        while unwritten:
            try:
                unwritten = unwritten[os.write(self._descriptor, unwritten) :]
            except BlockingIOError:  # a parent may have made the descriptor non-blocking
                select.select((), (self._descriptor,), ())
            except OSError:
                self.lost += unwritten.count(b"\n")
                break
        self._bytes_done += len(whole)
