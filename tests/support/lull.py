"""Makes the grpcio listener's drain wait for its callers, which it otherwise does by the clock.

A caller that is held up for longer may cross the GOAWAY, and grpcio then cancels its call.
`python -m tests.support.lull CALLERS SCRIPT [ARGUMENTS]` runs a gateway that waits so.
"""

import runpy
import sys

from infercache.app import Gateway
from tests.support.scripted import until


def wait_for_callers(listener, callers):
    """Each makes one call at a time, so once that many calls are held, none is on its way."""
    lull = listener._wait_for_quiet

    async def once_all_are_held():
        not_held = set(listener.handlers)
        await until(lambda: len(listener.handlers - not_held) == callers)
        await lull()

    listener._wait_for_quiet = once_all_are_held


def main():
    _, callers, *sys.argv = sys.argv
    start = Gateway.start

    async def start_waiting(gateway):
        wait_for_callers(gateway.data.listener, int(callers))
        await start(gateway)

    Gateway.start = start_waiting
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
