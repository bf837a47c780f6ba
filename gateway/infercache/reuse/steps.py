"""Runs a Triton ensemble's graph in the gateway, each step through the cache under its own rule."""

import asyncio
from collections.abc import Callable, Sequence
from time import monotonic

from infercache.cache.api import Api
from infercache.cache.asking import note_verdict
from infercache.cache.path import forward
from infercache.cache.plan import Plan, Query, Role
from infercache.models.state import Model
from infercache.models.table import ModelTable
from infercache.protocol.call import Call
from infercache.protocol.kserve.request import read_request, tensors_in
from infercache.protocol.kserve.response import inspect_reply, with_id
from infercache.protocol.outcome import Outcome, Pending, Reason, Status, settled
from infercache.protocol.request import Request
from infercache.reuse.graph import Graph, NotReproducibleError, Step

Infer = Callable[[Api, Call, Request, Model, Role], Outcome | Pending]
"""Plans and answers a request that the gateway makes on a caller's behalf."""


async def answer_by_steps(plan: Plan, models: ModelTable, infer: Infer) -> Outcome:
    """Answers an ensemble's request by its steps, or forwards it if that cannot be done."""
    try:
        return await run_graph(plan, models, infer)
    except NotReproducibleError as error:
        # After a failed step too: the error that a caller should see is in Triton's words.
        return await forward(plan, Status.MISS, error.reason)


async def fetch_by_steps(models: ModelTable, infer: Infer, query: Query) -> tuple[None, Outcome]:
    """Computes an ensemble's answer by its steps, for a fill of the ensemble's own key.

    Like any fill, it is under no caller's deadline.
    """
    unhurried = query.asking(query.call.copy(), query.request, query.keys)
    unhurried.call.deadline = None
    sent, outcome = monotonic(), await answer_by_steps(unhurried, models, infer)
    if outcome.status in (Status.MISS, Status.PARTIAL):  # so the upstream has seen the credentials
        note_verdict(query, outcome, sent)
    return None, outcome


async def run_graph(plan: Plan, models: ModelTable, infer: Infer) -> Outcome:
    """Runs an ensemble's steps, each as soon as its inputs exist. Raises NotReproducibleError."""
    policy, request = plan.model.policy, tensors_in(plan.request)
    version = policy.resolve(request.declared.version)
    if not (policy.facts and policy.facts.config and version):
        raise NotReproducibleError
    graph = Graph(policy.facts.config, request)

    async def run(step: Step) -> Outcome:
        model = models.known.get(step.model_name)
        config = model and model.policy.facts and model.policy.facts.config
        # A rule may send this name to another upstream, where it is not the ensemble's step.
        if not (model and config and model.catalog is plan.model.catalog):
            raise NotReproducibleError
        asked = read_request(graph.request_for(step, config))
        outcome = await settled(infer(plan.api, plan.call, asked, model, Role.STEP))
        if outcome.code or inspect_reply(outcome.body, None)[1]:
            raise NotReproducibleError(Reason.STEP_FAILED)
        graph.take(step, config, outcome.body)
        return outcome

    waiting, outcomes = graph.steps, []
    running: set[asyncio.Task[Outcome]] = set()
    try:
        while waiting or running:
            running |= {asyncio.create_task(run(s)) for s in waiting if graph.is_ready(s)}
            waiting = [step for step in waiting if not graph.is_ready(step)]
            if not running:
                raise NotReproducibleError
            done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                running.remove(task)
                outcomes.append(task.result())
    except NotReproducibleError:
        # Triton can crash when calls in flight are dropped, and it too waits for them.
        await asyncio.gather(*running, return_exceptions=True)
        raise
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
    return combined(with_id(graph.reply(version), request.id), outcomes)


def combined(body: bytes, steps: Sequence[Outcome]) -> Outcome:
    """Makes an ensemble's outcome, labelled as loosely as any of its steps was."""
    statuses = {step.status for step in steps}
    outcome = Outcome(body)
    outcome.via = tuple(sorted({"steps", *(name for step in steps for name in step.via)}))
    if Status.SIMILAR in statuses:
        outcome.status = Status.SIMILAR
        outcome.distance = max(step.distance or 0.0 for step in steps)
    elif Status.STALE in statuses:
        outcome.status = Status.STALE
    elif statuses == {Status.HIT}:
        oldest = max(steps, key=lambda step: step.age or 0)
        outcome.status, outcome.tier, outcome.age = Status.HIT, oldest.tier, oldest.age
    else:
        outcome.status = Status.PARTIAL if statuses & {Status.HIT, Status.PARTIAL} else Status.MISS
        outcome.age = max((step.age for step in steps if step.age is not None), default=None)
    return outcome
