"""Runs a Triton ensemble's graph in the gateway, each step through the cache under its own rule."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace

from infercache.cache.bypass import forward
from infercache.cache.outcome import (
    NOT_CACHED,
    Answer,
    Outcome,
    distance_of,
    labelled,
    outcome,
    settled,
    with_distance,
)
from infercache.cache.path import Pending
from infercache.cache.query import Query
from infercache.models.state import Model
from infercache.models.table import Models
from infercache.protocol.call import Call
from infercache.protocol.request import Request, RequestReader
from infercache.protocol.response import inspect_reply, with_id
from infercache.protocol.status import Reply
from infercache.reuse.graph import Graph, NotReproducibleError, Step
from infercache.telemetry.outcomes import Reason, Status

AnswerStep = Callable[[Call, Request, Model], Answer | Pending]


class Steps:
    def __init__(self, models: Models, answer_step: AnswerStep) -> None:
        self._models = models
        self._answer_step = answer_step
        self._reader = RequestReader()

    def has_step_by_rows(self, ensemble: Model) -> bool:
        """What is put together from rows must not be stored as the ensemble's exact answer."""
        known, names = self._models.known, ensemble.facts.steps if ensemble.facts else ()
        return any(name in known and known[name].by_rows for name in names)

    async def fill(self, query: Query) -> Answer:
        """For the ensemble's own cache. Like any fill, it is under no caller's deadline."""
        headers = tuple(header for header in query.call.headers if header[0] != b"grpc-timeout")
        return await self.run(replace(query.call, headers=headers), query.request, query.model)

    async def run(self, call: Call, request: Request, model: Model) -> Answer:
        try:
            version = model.resolve(request.envelope.version)
            if not (model.facts and model.facts.config and version):
                raise NotReproducibleError
            graph = Graph(model.facts.config, request)
            answers = await self._run_all(call, graph, model)
            what = _combined([answer.outcome for answer in answers])
            whole = labelled(Reply(with_id(graph.reply(version), request.id)), what)
            if what.status is Status.SIMILAR:
                return with_distance(whole, max(map(distance_of, answers)))
            return whole
        except NotReproducibleError as error:
            if call.head.control.only_if_cached:
                return labelled(NOT_CACHED, outcome(Status.MISS, Reason.ONLY_IF_CACHED))
            # After a failed step too: the error that a caller should see is in Triton's words.
            return labelled(await forward(call, request, model), outcome(Status.MISS, error.reason))

    async def _run_all(self, call: Call, graph: Graph, ensemble: Model) -> list[Answer]:
        """Each step starts as soon as its inputs exist."""
        waiting, answers = graph.steps, []
        running: set[asyncio.Task[Answer]] = set()
        try:
            while waiting or running:
                ready = [step for step in waiting if graph.is_ready(step)]
                waiting = [step for step in waiting if not graph.is_ready(step)]
                running |= {
                    asyncio.create_task(self._run_one(call, graph, ensemble, s)) for s in ready
                }
                if not running:
                    raise NotReproducibleError
                done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    running.remove(task)
                    answers.append(task.result())
        except NotReproducibleError:
            # Triton can crash when calls in flight are dropped, and it too waits for them.
            await asyncio.gather(*running, return_exceptions=True)
            raise
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
        return answers

    async def _run_one(self, call: Call, graph: Graph, ensemble: Model, step: Step) -> Answer:
        model = self._models.known.get(step.model_name)
        # A rule may send this name to another upstream, where it is not the ensemble's step.
        if not (model and model.catalog is ensemble.catalog and model.facts and model.facts.config):
            raise NotReproducibleError
        config = model.facts.config
        request = self._reader.read(graph.request_for(step, config))
        answer = self._answer_step(call, request, model)
        answer = await settled(answer)
        if answer.code or inspect_reply(answer.body, None)[1]:
            raise NotReproducibleError(Reason.STEP_FAILED)
        graph.take(step, config, answer.body)
        return answer


def _combined(outcomes: Sequence[Outcome]) -> Outcome:
    """The loosest that any step was answered."""
    statuses = {each.status for each in outcomes}
    via = tuple(sorted({"steps", *(name for each in outcomes for name in each.via)}))
    for loose in (Status.SIMILAR, Status.STALE):
        if loose in statuses:
            return outcome(loose, None, "", None, via)
    if statuses == {Status.HIT}:
        oldest = max(outcomes, key=lambda each: each.age or 0)
        return outcome(Status.HIT, None, oldest.tier, oldest.age, via)
    some_hit = statuses & {Status.HIT, Status.PARTIAL}
    age = max((each.age for each in outcomes if each.age is not None), default=None)
    return outcome(Status.PARTIAL if some_hit else Status.MISS, None, "", age, via)
