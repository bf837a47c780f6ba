"""The process's entry point: what must be in place before the commands' slow imports."""

from infercache.cli.signals import end_on_sigterm


def launch() -> None:
    """Handles SIGTERM, and only then imports and runs the command line."""
    end_on_sigterm()
    from infercache.cli.main import main

    main()
