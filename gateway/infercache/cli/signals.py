"""Handles the signals that ask a process to stop, by draining it or by ending it at once."""

import asyncio
import os
import signal
from collections.abc import Callable

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def end_on_sigterm() -> None:
    """Makes SIGTERM end the process at once, for the time before there is anything to drain."""
    signal.signal(signal.SIGTERM, _end)


def on_stop_signal(stop: Callable[[], None]) -> None:
    """Makes the first SIGINT or SIGTERM call `stop`, and a second end the process at once."""
    loop = asyncio.get_running_loop()

    def handle() -> None:
        for number in _SIGNALS:
            loop.remove_signal_handler(number)
            signal.signal(number, _end)
        stop()

    for number in _SIGNALS:
        loop.add_signal_handler(number, handle)


def _end(number: int, _frame: object) -> None:
    """Ends the process as the signal's default action would.

    The kernel withholds that action from a container's first process, hence the explicit exit.
    """
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)
