"""`infercache purge`: retires or erases the answers of a model, of a tenant or to a request."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import replace

import click
from click.core import ParameterSource

from infercache.cli.admin_options import Headers, add_headers, with_fleet, with_headers
from infercache.cli.fleet import Fleet
from infercache.cli.options import single_option, utf8_text
from infercache.cli.output import ProgressBars, as_lines, say
from infercache.cli.request_files import RequestReader
from infercache_protos import admin

_ERASE_SECONDS = 6 * 3600.0
_PROGRESS_SECONDS = 0.25


@click.command()
@click.argument("model", type=utf8_text, required=False)
@click.option("--all", "everything", is_flag=True, help="Purge every model.")
@single_option("--request", "file", metavar="FILE", help="Only the answer to this request.")
@single_option("--model-version", type=utf8_text, metavar="VERSION", help="Of a REST request.")
@single_option("--route", type=utf8_text, metavar="PATH|NAME", help="Where FILE is posted.")
@with_headers
@single_option("--tenant", type=utf8_text, metavar="VALUE", help="Only this tenant's answers.")
@click.option("--erase", is_flag=True, help="Also remove their bytes. It then waits up to 6h.")
@with_fleet
def purge(
    fleet: Fleet,
    model: str | None,
    everything: bool,
    file: str | None,
    model_version: str | None,
    route: str | None,
    headers: Headers,
    tenant: str | None,
    erase: bool,
) -> None:
    """Retire a model's answers, and those of the ensembles that hold it; or only some.

    FILE is a ModelInferRequest in JSON, as for grpcurl, a REST body, or a route's body; - is
    standard input. --tenant takes a value of the gateway's tenant_header. Neither --route nor
    --tenant needs a MODEL. With --request it exits 1 if no gateway held the answer.
    """
    if file is None and (headers or model_version or route):
        raise click.UsageError("-H, --model-version and --route describe a --request; give one")
    if file is not None and (everything or not (model or route)):
        raise click.UsageError("--request needs a MODEL or a --route, and takes no --all")
    if file is not None and tenant is not None:
        raise click.UsageError("--request takes its tenant as a header; give that with -H")
    is_narrowed = model or route or tenant is not None
    if model == "" or (model and everything) or not (everything or is_narrowed):
        raise click.UsageError("give either a MODEL or --all")
    if tenant is not None and not tenant.strip():
        raise click.UsageError("--tenant is empty; give a value of the gateway's tenant_header")
    request = admin.PurgeRequest(model=model) if model or route else admin.PurgeRequest(all=True)
    request.tenant, request.erase = tenant or "", erase
    is_rest = False
    if file is not None:
        route = route or (model if model and _is_route(fleet, model) else None)
        reader = RequestReader(fleet, None, model_version or "", route)
        call, is_rest = reader.read_for(model, file) if model else (reader.read(file), False)
        request.call.CopyFrom(add_headers(headers, call))
    source = click.get_current_context().get_parameter_source("timeout")
    patient = replace(fleet, timeout=_ERASE_SECONDS) if source is ParameterSource.DEFAULT else fleet

    def show(replies: dict[str, admin.PurgeResponse]) -> None:
        bars.close()
        for address, reply in replies.items():
            reply.was_stored |= is_rest and reply.retired_rest  # it cannot look for that answer
            for line in _lines(request, reply):
                say(f"{address}: {line}")

    with contextlib.ExitStack() as bars:
        if erase:
            bars.enter_context(_progress_of(fleet))
        replies = (patient if erase else fleet).ask("Purge", request, admin.PurgeResponse, show)
    problems = []
    if file is not None and not any(_held_the_answer(request, each) for each in replies.values()):
        problems.append(
            "no gateway held an answer to this request; check that the file and -H are as the "
            "client sends them, with `infercache explain`"
        )
    if erase and not all(_is_erased(reply) for reply in replies.values()):
        problems.append("not everything was erased; mend that, and erase again")
    if problems:
        raise click.ClickException(as_lines(problems))


def _is_route(fleet: Fleet, model: str) -> bool:
    """Whether MODEL is a route, by its leading slash or by what the gateways report."""
    attempts = fleet.call_all("Stats", admin.StatsRequest(), admin.StatsResponse)
    models = (each for attempt in attempts if attempt.reply for each in attempt.reply.models)
    return model.startswith("/") or any(each.is_route and each.name == model for each in models)


def _held_the_answer(request: admin.PurgeRequest, reply: admin.PurgeResponse) -> bool:
    """Whether the gateway found the answer or its pin, or retired all of the model's answers.

    A gateway retires them all when it cannot make the request's key, and so cannot look for the
    answer.
    """
    named = {request.model} if request.model else set(reply.models)
    is_retired_whole = bool(named) and named.issubset(reply.whole_models)
    return reply.was_stored or reply.erasure.pins > 0 or is_retired_whole


def _is_erased(reply: admin.PurgeResponse) -> bool:
    return reply.HasField("erasure") and not reply.erasure.failures


def _lines(request: admin.PurgeRequest, reply: admin.PurgeResponse) -> Iterator[str]:
    """Describes what one gateway purged and erased."""
    models = ", ".join(reply.models) or "nothing: it has no models"
    if request.tenant and reply.models:
        yield f"purged tenant {request.tenant!r} from {models}"
    elif request.HasField("call") and not _held_the_answer(request, reply):
        yield f"held no answer to that request for {models}"
    else:
        yield f"purged {'that request from ' * request.HasField('call')}{models}"
    if reply.whole_models and (request.tenant or request.HasField("call")):
        why = "they are bypassed for now, or have had too many such purges"
        yield f"all the answers of {', '.join(reply.whole_models)} were retired, as {why}"
    if reply.retired_rest:
        exact = f"--route /v2/models/{request.model}/infer"
        yield f"all its answers over REST were retired; {exact} purges one exact body alone"
    if not request.erase:
        return
    erased = [f"{count} from {tier}" for tier, count in sorted(reply.erasure.entries.items())]
    yield f"erased {', '.join(erased)}" + f", and {reply.erasure.pins} pins" * bool(
        reply.erasure.pins
    )
    yield from (*reply.erasure.notes, *reply.erasure.failures)


@contextlib.contextmanager
def _progress_of(fleet: Fleet) -> Iterator[None]:
    """Shows a progress bar, on a terminal, for each tier that a gateway is erasing."""
    bars, done = ProgressBars(), threading.Event()

    def follow() -> None:
        tasks = {}
        while not bars.disable and not done.wait(_PROGRESS_SECONDS):
            for attempt in fleet.call_all(
                "GetErasure", admin.GetErasureRequest(), admin.ErasureProgress
            ):
                if (now := attempt.reply) is not None and now.tier:
                    if (name := f"{attempt.address} {now.tier}") not in tasks:
                        tasks[name] = bars.add_bar(name)
                    bars.update(tasks[name], completed=now.checked, total=now.total or None)

    threading.Thread(target=follow, daemon=True).start()
    with bars:
        try:
            yield
        finally:
            done.set()
