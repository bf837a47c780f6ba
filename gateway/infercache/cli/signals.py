"""Turns the signals that ask a process to stop into a call."""

import asyncio
import signal
from collections.abc import Callable

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def on_stop_signal(stop: Callable[[], None]) -> None:
    """The first SIGINT or SIGTERM calls `stop`; a second one ends the process at once."""
    loop = asyncio.get_running_loop()

    def handle() -> None:
        for number in _SIGNALS:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)
        stop()

    for number in _SIGNALS:
        loop.add_signal_handler(number, handle)
