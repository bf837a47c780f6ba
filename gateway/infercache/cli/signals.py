"""Turns the signals that ask a process to stop into a call, or into its end."""

import asyncio
import os
import signal
from collections.abc import Callable

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def end_on_sigterm() -> None:
    """Until `on_stop_signal`, there is nothing to drain."""
    signal.signal(signal.SIGTERM, _end)


def on_stop_signal(stop: Callable[[], None]) -> None:
    """The first SIGINT or SIGTERM calls `stop`; a second one ends the process at once."""
    loop = asyncio.get_running_loop()

    def handle() -> None:
        for number in _SIGNALS:
            loop.remove_signal_handler(number)
            signal.signal(number, _end)
        stop()

    for number in _SIGNALS:
        loop.add_signal_handler(number, handle)


def _end(number: int, _frame: object) -> None:
    """A signal's default action, which the kernel withholds from a container's first process."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)
