"""`infercache stats`: prints the gateways' hits, misses and savings, as tables or as JSON."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import click
from google.protobuf.json_format import MessageToDict

from infercache.cli.admin_options import with_fleet
from infercache.cli.fleet import Fleet
from infercache.cli.hints import merged_hints, print_hint
from infercache.cli.output import print_json, print_table, ratio, say
from infercache.config.units import format_duration, format_size
from infercache.services.status import words
from infercache.services.status.history import Tally
from infercache_protos import admin

Replies = dict[str, admin.StatsResponse]

_MODEL_HEADINGS = "model,state,calls,hits,misses,bypassed,hit ratio,time saved,entries,size"
_ROW_HEADINGS = "model by rows,rows,rows hit,hit ratio"
_SHADOW_HEADINGS = "shadow model,lookups,would hit,hit ratio,would save,would differ"
_TOKEN_HEADINGS = "chat route,replica,prompt tokens,reused,share reused,tokens saved"
_TIER_HEADINGS = "gateway,tier,entries,size,capacity,evictions,state"


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print each gateway's figures as JSON.")
@with_fleet
def stats(fleet: Fleet, as_json: bool) -> None:
    """Show each model's hit ratio and the time saved, summed over the gateways."""
    show = _print_json if as_json else _print_tables
    fleet.ask("Stats", admin.StatsRequest(), admin.StatsResponse, show)


def _print_json(replies: Replies) -> None:
    by_gateway = {
        address: MessageToDict(
            reply, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )
        for address, reply in replies.items()
    }
    print_json(by_gateway)


def _print_tables(replies: Replies) -> None:
    models = defaultdict(list)
    for reply in replies.values():
        for model in reply.models:
            models[model.name].append(model)
    groups = [models[name] for name in sorted(models)]
    shadows = [_shadow_row(group) for group in groups if any(m.shadow.lookups for m in group)]
    tiers = [_tier_row(at, tier) for at, reply in replies.items() for tier in reply.tiers]
    replicas = [
        [address, upstream.name, replica.address, _state_of(replica)]
        for address, reply in replies.items()
        for upstream in reply.upstreams
        for replica in upstream.replicas
    ]
    for headings, rows in [
        (_MODEL_HEADINGS, [_model_row(group) for group in groups]),
        (_ROW_HEADINGS, [_rows_row(group) for group in groups if any(m.rows for m in group)]),
        (_TOKEN_HEADINGS, [row for group in groups for row in _token_rows(group)]),
        (_SHADOW_HEADINGS, shadows),
        (_TIER_HEADINGS, tiers),
        ("gateway,upstream,replica,state", replicas),
        ("gateway,version,state", [_gateway_row(*each) for each in replies.items()]),
    ]:
        if rows:
            print_table(headings.split(","), rows)
            say()
    for group in groups:
        for hint in merged_hints(hint for model in group for hint in model.hints):
            print_hint(group[0].name, hint)
    for address, reply in replies.items():
        for problem in reply.problems:
            lines = *problem.detail.split("\n"), f"What to do: {problem.advice}"
            say(f"{address}: {problem.title}", *(f"  {line}" for line in lines))


def _gateway_row(address: str, reply: admin.StatsResponse) -> list[str]:
    """Formats a gateway's row. One from before 0.3.0 reports neither its version nor problems."""
    if not reply.version:
        return [address, "-", "-"]
    return [address, reply.version, words.summary(len(reply.problems)).lower()]


def _rows_row(group: Sequence[admin.ModelStats]) -> list[str]:
    """Formats the table row of a model that is cached by rows, summed over the gateways."""
    rows, hit = sum(model.rows for model in group), sum(model.rows_hit for model in group)
    return [group[0].name, str(rows), str(hit), ratio(hit, rows)]


def _token_rows(group: Sequence[admin.ModelStats]) -> list[list[str]]:
    """Formats the table rows of a chat route's tokens: in all, and then on each replica."""
    sent: Counter[str] = Counter()
    reused: Counter[str] = Counter()
    for model in group:
        for address, reuse in model.reuse_by_replica.items():
            sent[address] += reuse.prompt_tokens
            reused[address] += reuse.cached_tokens
    saved = sum(model.tokens_saved for model in group)

    def row(replica: str, prompt: int, cached: int, last: str) -> list[str]:
        counts = [str(prompt), str(cached)] if prompt else ["-", "-"]
        return [group[0].name, replica, *counts, ratio(cached, prompt), last]

    replicas = [row(address, sent[address], reused[address], "-") for address in sorted(sent)]
    total = row("(all)", sent.total(), reused.total(), str(saved))
    return [total, *replicas] if sent or saved else []


def _model_row(group: Sequence[admin.ModelStats]) -> list[str]:
    """Formats the table row of a model's calls, summed over the gateways."""
    calls: Counter[str] = Counter()
    for model in group:
        calls.update(dict(model.calls_by_status))
    hits, lookups = Tally.of(calls)
    return [
        group[0].name,
        ", ".join(sorted({model.bypass_reason or "cached" for model in group})),
        *map(str, (calls.total(), hits, lookups - hits, calls.total() - lookups)),
        ratio(hits, lookups),
        format_duration(sum(model.seconds_saved for model in group)),
        str(sum(model.entries for model in group)),
        format_size(sum(model.bytes for model in group)),
    ]


def _shadow_row(group: Sequence[admin.ModelStats]) -> list[str]:
    """Formats the table row of a model under `cache: shadow`, summed over the gateways."""
    lookups = sum(model.shadow.lookups for model in group)
    hits = sum(model.shadow.hits for model in group)
    saved = format_duration(sum(model.shadow.seconds_saved for model in group))
    differed = sum(model.shadow.differed for model in group)
    return [group[0].name, str(lookups), str(hits), ratio(hits, lookups), saved, str(differed)]


def _tier_row(address: str, tier: admin.TierStats) -> list[str]:
    sizes = format_size(tier.bytes), format_size(tier.capacity) if tier.capacity else "-"
    state = "failing" if tier.failing else "ok"
    return [address, tier.name, str(tier.entries), *sizes, str(tier.evictions), state]


def _state_of(replica: admin.UpstreamStats.Replica) -> str:
    """Says whether a replica takes calls, and if not, why."""
    return "up" if replica.reachable else f"down ({replica.problem or replica.fault})"
