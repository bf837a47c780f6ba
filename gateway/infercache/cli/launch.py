"""The process's entry point: what must be in place before the commands' slow imports."""

from infercache.cli.signals import end_on_sigterm


def launch() -> None:
    end_on_sigterm()
    from infercache.cli.main import main

    main()
