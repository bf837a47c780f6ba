"""Runs a worker's process. Only a supervisor starts one, and it ends when its channel closes."""

import os
import signal
import sys


def main() -> None:
    # A terminal and systemd signal every process of a service. The supervisor says when to drain.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)

    import uvloop

    from infercache.app.tuning import allow_descriptors, tune_process
    from infercache.app.workers.launch import Descriptors
    from infercache.app.workers.link import Link
    from infercache.app.workers.state import Start
    from infercache.app.workers.worker import Worker
    from infercache.app.workers.worker_service import serve
    from infercache.telemetry.logs import configure_logging

    def new_worker(start: Start, link: Link, descriptors: Descriptors) -> Worker:
        settings = start.state.settings
        configure_logging(
            settings.log_level, settings.log_format, settings.access_log, worker=start.number
        )
        allow_descriptors(settings.limits.connections * len(start.addresses))
        worker = Worker(start, link, descriptors)
        tune_process()
        return worker

    async def serve_and_end() -> None:
        await serve(Descriptors(*map(int, sys.argv[1:])), new_worker)
        os._exit(0)  # at once: if it was not drained, it is an orphan, and must not serve

    uvloop.run(serve_and_end())


if __name__ == "__main__":
    main()
