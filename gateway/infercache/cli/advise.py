"""`infercache advise`: the hit ratio at each size and TTL, and the settings that follow from it."""

import glob
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import click

from infercache.cli.admin_options import with_patient_fleet
from infercache.cli.fleet import Fleet
from infercache.cli.hints import merged_hints, print_hint
from infercache.cli.options import utf8_text
from infercache.cli.output import print_json, print_table, print_yaml, say
from infercache.config.units import format_duration, format_size
from infercache.telemetry.counters import Culprit
from infercache_protos import admin

Advice = dict[str, Any]

_CLOSE_ENOUGH = 0.01
_ROWS_MUST_ADD = 0.05
_SECONDS_TO_SHRINK = 12 * 3600
"""Less traffic than this may have left out a busy hour, or a model that is called later."""


@click.command()
@click.argument("model", type=utf8_text, required=False)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@with_patient_fleet
def advise(fleet: Fleet, model: str | None, as_json: bool) -> None:
    """Show what another size, another TTL or rows would gain, from the traffic seen so far.

    Figures are for one gateway's memory. Those of several gateways are averaged.
    """

    def show(replies: dict[str, admin.AdviseResponse]) -> None:
        advice = _merged(list(replies.values()), is_of_all=not model)
        print_json(advice) if as_json else _print(advice)

    fleet.ask("Advise", admin.AdviseRequest(model=model or ""), admin.AdviseResponse, show)


def _merged(replies: Sequence[admin.AdviseResponse], is_of_all: bool) -> Advice:
    """Combines the gateways' replies into one report, with the settings to suggest."""
    by_name = defaultdict(list)
    for reply in replies:
        for model in reply.models:
            by_name[model.name].append(model)
    advice: Advice = {
        "size": max(reply.size for reply in replies),
        "seconds_observed": max(reply.seconds_observed for reply in replies),
        "sampled_share": min(reply.sampled_share for reply in replies),
        "smallest_sure_size": max(reply.smallest_sure_size for reply in replies),
        "reserved": max(reply.reserved for reply in replies),
        "has_local_tier": not all(reply.lacks_local for reply in replies),
        "models": {name: _merged_model(models) for name, models in sorted(by_name.items())},
    }
    return advice | {"settings": _settings(advice, is_of_all)}


def _merged_model(models: Sequence[admin.ModelAdvice]) -> Advice:
    """Combines one model's figures from each gateway, weighting hit ratios by lookups."""
    lookups = sum(model.lookups for model in models)

    def mean(points: Sequence[admin.AdvicePoint]) -> dict[str, float]:
        hits = sum(p.hit_ratio * m.lookups for p, m in zip(points, models, strict=True))
        return {"hit_ratio": hits / lookups, "seconds_saved": sum(p.seconds_saved for p in points)}

    def curve(axis: str) -> list[Advice]:
        curves = [{getattr(p, axis): p for p in getattr(m, f"by_{axis}")} for m in models]
        shared = sorted(set(curves[0]).intersection(*curves))
        return [{axis: at, **mean([each[at] for each in curves])} for at in shared]

    has_rows = all(model.HasField("rows") for model in models)
    return {
        "lookups": lookups,
        "unit": "rows" if models[0].by_rows else "calls",
        "is_enough": any(model.is_enough for model in models),
        "ttl": models[0].ttl or None,
        "max_ttl": models[0].rule.max_ttl or None,
        "rule": models[0].rule.match or None,
        "ignore_metadata": list(models[0].rule.ignore_metadata),
        "ceiling": sum(model.ceiling * model.lookups for model in models) / lookups,
        "differed": sum(model.differed for model in models),
        "by_size": curve("size"),
        "by_ttl": curve("ttl"),
        "rows": mean([model.rows for model in models]) if has_rows else None,
        "headers": sorted({name for model in models for name in model.headers.names}),
        "header_misses": sum(model.headers.misses for model in models),
        "header_lookups": sum(model.headers.lookups for model in models),
        "hints": merged_hints(hint for model in models for hint in model.hints),
    }


def _knee_of(points: Sequence[Advice]) -> Advice:
    """Returns the first point on a curve whose hit ratio is close to the best."""
    best = max(point["hit_ratio"] for point in points)
    return next(point for point in points if point["hit_ratio"] >= best - _CLOSE_ENOUGH)


def _current_hit_ratio(advice: Advice, model: Advice) -> float:
    """Returns a model's hit ratio at the cache's current size."""
    sizes = [point for point in model["by_size"] if point["size"] <= advice["size"]]
    return float((sizes or model["by_size"][:1])[-1]["hit_ratio"])


def _match_for(name: str, model: Advice) -> str:
    """Returns the `match` for a model's rule. A name is escaped, as a route's may be a glob."""
    return name if model["rule"] == name else glob.escape(name)


def _settings(advice: Advice, is_of_all: bool) -> Advice:
    """Suggests settings for the models that have had enough lookups. A TTL is only ever raised."""
    models = {name: model for name, model in advice["models"].items() if model["is_enough"]}
    rules = []
    for name, model in advice["models"].items():
        ignored = sorted({*model["ignore_metadata"], *model["headers"]})
        rule: Advice = {"ignore_metadata": ignored} if model["headers"] else {}
        ttl = _knee_of(model["by_ttl"])["ttl"]
        if name in models and model["ttl"] and ttl > model["ttl"]:
            rule["ttl"] = f"{ttl:g}s"
            if model["max_ttl"] and ttl > model["max_ttl"]:
                rule["max_ttl"] = rule["ttl"]
        rows = model["rows"]
        if (
            name in models
            and rows
            and rows["hit_ratio"] >= _current_hit_ratio(advice, model) + _ROWS_MUST_ADD
        ):
            rule["rows"] = True
        rules += [{"match": _match_for(name, model), **rule}] if rule else []
    settings: Advice = {"models": rules} if rules else {}
    if models and advice["has_local_tier"]:
        size = max(_knee_of(model["by_size"])["size"] for model in models.values())
        # The sizes were tried under today's rules, and each new rule keeps more.
        if size <= advice["size"]:
            may_shrink = is_of_all and not rules and _has_seen_it_fill(advice)
            size = _size_for_all(advice) if may_shrink else advice["size"]
        if size != advice["size"]:
            settings = {"caches": {"local": {"size": format_size(size)}}, **settings}
    return settings


def _has_seen_it_fill(advice: Advice) -> bool:
    """Whether the traffic seen shows all that the cache must hold.

    It does not until answers have had time to expire, nor while something keeps calls from hitting.
    """
    models = advice["models"].values()
    ttls = [model["max_ttl"] or model["ttl"] or math.inf for model in models]
    is_long = advice["seconds_observed"] >= max(_SECONDS_TO_SHRINK, *ttls)
    return is_long and not any(model["hints"] for model in models)


def _size_for_all(advice: Advice) -> int:
    """Returns the least size, up to the current size, that suits every model and the reserves."""
    size = max(_knee_of(model["by_size"])["size"] for model in advice["models"].values())
    while size < advice["reserved"]:
        size *= 2
    return int(min(size, advice["size"]))


def _print(advice: Advice) -> None:
    size = advice["size"]
    if not advice["models"]:
        say("No lookups have been seen yet. Send traffic to a cached model, or use --shadow.")
    elif not advice["has_local_tier"]:
        say(f"There is no local tier. The figures suppose one of {format_size(size)}.", "")
    for name, model in advice["models"].items():
        seen = (
            f"{model['lookups']:,} {model['unit']} in {format_duration(advice['seconds_observed'])}"
        )
        say(f"{name}: {seen}; with no limit of size or age, {model['ceiling']:.1%} would hit")
        if differed := model["differed"]:
            say(
                f"But {differed:,} would-be hits differed from the model's own answer. "
                "Find out why before you cache it."
            )
        if not model["is_enough"]:
            say("That is too little to go by; ask again after a thousand lookups or more.")
        now = size if advice["has_local_tier"] else None
        _print_curve(model["by_size"], "size", now, advice["smallest_sure_size"])
        _print_curve(model["by_ttl"], "ttl", model["ttl"], 0)
        if rows := model["rows"]:
            saved = format_duration(rows["seconds_saved"])
            say(f"With `rows: true`, {rows['hit_ratio']:.1%} of rows would hit, saving {saved}.")
        if headers := model["headers"]:
            share = model["header_misses"] / max(model["header_lookups"], model["lookups"])
            say(f"At least {share:.1%} of lookups missed only for {', '.join(headers)}.")
        for hint in model["hints"]:
            if hint["cause"] != Culprit.HEADERS:  # those are in the settings below
                print_hint(name, hint)
        say()
    if advice["settings"]:
        say("# Merge these into your settings. Traffic that lasts longer may want more room.")
        say("# Ignore a header only if it names no caller, and the model does not read it.")
        for note in _notes_on_rules(advice):
            say(f"# {note}")
        print_yaml(advice["settings"])


def _notes_on_rules(advice: Advice) -> Iterator[str]:
    """Says where each suggested rule must go, as only the first rule that matches applies."""
    advised = {rule["match"] for rule in advice["settings"].get("models", ())}
    for name, model in advice["models"].items():
        if (match := _match_for(name, model)) not in advised:
            continue
        if model["rule"] == match:
            yield f"{name}: set these in the rule that it has; a second one would not apply."
        elif model["rule"]:
            yield (
                f"{name}: put its rule above the one for {model['rule']!r}, "
                "and copy that one's other keys into it."
            )


def _print_curve(points: Sequence[Advice], axis: str, now: float | None, sure_from: int) -> None:
    """Prints hit ratios by size or TTL, up to where they level off, and at the current setting."""
    show = format_size if axis == "size" else format_duration
    flat = next(p[axis] for p in points if p["hit_ratio"] == points[-1]["hit_ratio"])
    rows = [
        [
            show(point[axis]),
            f"{point['hit_ratio']:.1%}",
            format_duration(point["seconds_saved"]),
            "now" if point[axis] == now else "rough" if point[axis] < sure_from else "",
        ]
        for point in points
        if point[axis] <= flat or point[axis] == now
    ]
    print_table([axis, "hit ratio", "time saved", ""], rows)
