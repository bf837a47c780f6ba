"""The `infercache` command: its subcommands, and how a configuration error ends the process."""

import os
from typing import Any

import click

from infercache.cli.advise import advise
from infercache.cli.cache import explain, resize
from infercache.cli.check import check
from infercache.cli.demo import demo
from infercache.cli.output import as_lines
from infercache.cli.pins import pin, pins, unpin
from infercache.cli.prefixes import prefixes
from infercache.cli.purge import purge
from infercache.cli.serve import serve
from infercache.cli.stats import stats
from infercache.cli.warm import warm
from infercache.errors import ConfigError
from infercache_compiled import mode


class _Refusal(click.ClickException):
    """An error that click prints before it exits with status 2."""

    exit_code = 2


class _Commands(click.Group):
    """Turns a ConfigError from any command into a printable message and exit status 2."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ConfigError as error:
            # Its lines may quote a server. Indented, none can pass for other output.
            first, *rest = str(error).split("\n")
            raise _Refusal(as_lines([first, *(f"  {line}" for line in rest)])) from None


@click.group(
    cls=_Commands,
    commands=[
        serve,
        check,
        demo,
        stats,
        advise,
        purge,
        explain,
        pin,
        unpin,
        pins,
        warm,
        resize,
        prefixes,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(
    package_name="infercache", message=f"infercache, version %(version)s, {mode()}"
)
def main() -> None:
    """A caching gateway for model servers.

    It stands in front of Triton or another KServe v2 server (gRPC and REST), an OpenAI-style
    embeddings or chat server, or any HTTP service, and answers repeated requests from its cache.
    """
    # grpc reads this when it loads, which is why the commands import the gateway late.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
