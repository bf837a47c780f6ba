"""`infercache prefixes`: lists, pins and unpins the prompt prefixes that are kept warm."""

from pathlib import Path

import click

from infercache.cli.admin_options import with_fleet, with_id
from infercache.cli.fleet import Fleet
from infercache.cli.options import all_of, single_option, utf8_text
from infercache.cli.output import print_table, ratio, say
from infercache.cli.pins import unpinned
from infercache.config.prefixes import Prompt, read_prefix
from infercache.errors import ConfigError
from infercache_protos import admin

_HEADINGS = ["gateway", "model", "id", "source", "length", "uses", "refreshes", "reused"]
_with_prefix = all_of(
    click.argument("model", type=utf8_text),
    single_option("--text", help="The prefix itself."),
    single_option(
        "--file",
        type=click.Path(path_type=Path),
        help="A file of UTF-8 text, or a .json file with a list of token ids.",
    ),
)


@click.group()
def prefixes() -> None:
    """List, pin and unpin the prompt prefixes that are kept warm."""


@prefixes.command("list")
@with_fleet
def list_(fleet: Fleet) -> None:
    """List the kept prefixes and their use. Their text is never shown."""
    fleet.ask("ListPrefixes", admin.ListPrefixesRequest(), admin.ListPrefixesResponse, _print_list)


def _print_list(replies: dict[str, admin.ListPrefixesResponse]) -> None:
    rows = [
        [at, each.model, each.id, each.source, _length(each), *_use(each)]
        for at, reply in replies.items()
        for each in reply.prefixes
    ]
    if rows:
        print_table(_HEADINGS, rows)
    else:
        say("No prefix is kept.")


@prefixes.command()
@_with_prefix
@with_fleet
def pin(fleet: Fleet, model: str, text: str | None, file: Path | None) -> None:
    """Keep a prefix of MODEL's prompts warm, until the gateway restarts."""
    if (text is None) == (file is None):
        raise click.UsageError("give either --text or --file")
    prompt = _prompt(text, file)
    request = admin.PrefixRequest(model=model)
    if prompt.is_text:
        request.text = prompt.data.decode()
    else:
        request.tokens.extend(prompt.token_ids)
    fleet.tell("PinPrefix", request, admin.PrefixInfo, _pinned)


def _pinned(prefix: admin.PrefixInfo) -> str:
    """Describes the prefix that a gateway has pinned."""
    return f"pinned {prefix.id} ({prefix.model}, {_length(prefix)})"


@prefixes.command()
@_with_prefix
@with_id("prefix_id", "prefixes list")
@with_fleet
def unpin(
    fleet: Fleet, model: str, text: str | None, file: Path | None, prefix_id: str | None
) -> None:
    """Stop keeping a prefix of MODEL's prompts. A learned one can be learned again."""
    if (text is not None) + (file is not None) + bool(prefix_id) != 1:
        raise click.UsageError("give one of --text, --file and --id")
    request = admin.PrefixRequest(model=model, id=prefix_id or _prompt(text, file).id)
    if not unpinned(fleet, "UnpinPrefix", request, "does not keep"):
        raise click.ClickException("no gateway kept it; `infercache prefixes list` shows the ids")


def _prompt(text: str | None, file: Path | None) -> Prompt:
    """Reads the prefix that --text or --file gives."""
    try:
        return read_prefix(file, "--file") if file else Prompt.prefix(text or "")
    except ValueError as error:
        raise ConfigError(str(error)) from None


def _use(prefix: admin.PrefixInfo) -> list[str]:
    """Formats a prefix's uses, its refreshes, and the share of its calls' tokens reused."""
    reused = ratio(prefix.reuse.cached_tokens, prefix.reuse.prompt_tokens)
    return [str(prefix.uses), str(prefix.refreshes), reused]


def _length(prefix: admin.PrefixInfo) -> str:
    return f"{prefix.length} {'bytes' if prefix.is_text else 'tokens'}"
