"""Sends Banking77 through a gateway with `similar`, and checks every reply against Triton's own.

Exits 1 if a run exceeds its error budget, saves too little, or does not recover from drift.
"""

import asyncio
from pathlib import Path

import click
import grpc
import numpy as np

from infercache.transport.methods import MODEL_INFER
from infercache_protos import inference
from loadtest.plot import BLUE, GREY, Line, Panel, save
from loadtest.report import exit_on_missed, expect, print_table
from loadtest.studies.similar_data import NAME, OUT, classifier_triton, embeddings_of, read_queries
from loadtest.studies.similar_hindsight import fixed_thresholds
from loadtest.testbed.process import GatewayProcess

SAVINGS_TARGETS = {0.01: 0.0, 0.02: 0.7, 0.05: 0.7}
"""For each budget, the least share of the best fixed threshold's saving, over all seeds."""
IN_FLIGHT = 16
DRIFT_BUDGET = 0.02
DRIFT_SPREAD = 0.12
"""How far a drifted request lies from a border between intents, as a share of the way across."""
SETTLED = 1000
WINDOW = 250


async def _send(address, vectors):
    answers, statuses = np.full(len(vectors), -1), np.empty(len(vectors), object)
    waiting = enumerate(vectors)

    async def caller(infer):
        for at, vector in waiting:
            request = inference.ModelInferRequest(
                model_name=NAME, raw_input_contents=[vector.tobytes()]
            )
            request.inputs.add(name="embedding", datatype="FP32", shape=[1, len(vector)])
            call = infer(request.SerializeToString(), timeout=60)
            reply = inference.ModelInferResponse.FromString(await call)
            answers[at] = int.from_bytes(reply.raw_output_contents[0], "little")
            statuses[at] = dict(tuple(await call.trailing_metadata())).get("infercache-status")

    async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        await asyncio.gather(*(caller(channel.unary_unary(MODEL_INFER)) for _ in range(IN_FLIGHT)))
    return answers, statuses


def ask_directly(triton, vectors):
    return asyncio.run(_send(triton.address, vectors))[0]


def through_gateway(triton, budget, vectors, truth):
    """From an empty gateway: which replies were `similar`, and which were wrong."""
    similar = {"input": "embedding", "metric": "cosine", "max_error": budget}
    config = {"models": [{"match": NAME, "verify_every": "never", "similar": similar}]}
    before = upstream_calls(triton)
    with GatewayProcess("--upstream", triton.address, config=config) as gateway:
        answers, statuses = asyncio.run(_send(gateway.address, vectors))
    served, wrong = statuses == "similar", answers != truth
    expect("wrong replies that were not labelled similar", (wrong & ~served).sum(), 0)
    expect("calls to Triton", upstream_calls(triton) - before, (statuses == "miss").sum())
    return served, wrong


def upstream_calls(triton):
    triton.executions(NAME)  # waits for its counters to settle
    return triton.statistics(NAME)[0].inference_count


def shuffled(seed, count):
    return np.random.default_rng(seed).permutation(count)


def budgets(triton, vectors, truth, seeds):
    orders = [shuffled(seed, len(vectors)) for seed in range(seeds)]
    fixed = [fixed_thresholds(vectors[order], truth[order]) for order in orders]
    rows, missed, lines = [], [], []
    for (budget, target), color in zip(
        SAVINGS_TARGETS.items(), ("#c2570c", BLUE, "#2b8a3e"), strict=True
    ):
        runs = [through_gateway(triton, budget, vectors[order], truth[order]) for order in orders]
        saved, wrong = np.sum(runs, axis=2).T
        errors = wrong / np.maximum(saved, 1)
        best = np.array([calls[error <= budget].max(initial=1) for calls, error in fixed])
        share = saved.sum() / best.sum()
        rows.append(
            [
                budget,
                ", ".join(f"{error:.4f}" for error in errors),
                f"{saved.mean():,.0f}",
                f"{best.mean():,.0f}",
                f"{share:.0%}",
                ", ".join(f"{each:.0%}" for each in saved / best),
            ]
        )
        lines.append(Line(f"max_error {budget}", 100 * errors, saved, color, "o"))
        if errors.max() > budget:
            missed.append(f"the error at {budget} reached {errors.max():.4f}")
        if share < target:
            missed.append(f"{budget} saved {share:.1%} of the best, not {target:.0%}")
    header = ["max_error", "error, by seed", "calls saved", "best fixed", "share", "share, by seed"]
    print_table("Budgets", header, rows)
    calls, error = np.mean(fixed, axis=0)
    shown = error <= 1.1 * max(SAVINGS_TARGETS)
    curve = Line("fixed thresholds", 100 * error[shown], calls[shown], GREY, "-")
    return missed, Panel("Savings", "similar replies wrong, %", "calls saved", [*lines, curve])


def near_borders(triton, vectors, truth, seed):
    """Each query blended with one of another intent, to lie by the border between the two.

    The pairs are few, so requests come near each other, and fall on both sides of the border.
    """
    chance = np.random.default_rng(seed)
    one, other = chance.integers(len(vectors), size=(2, 200))
    differ = truth[one] != truth[other]
    start, end, intent = vectors[one[differ]], vectors[other[differ]], truth[one[differ]]

    def blend(pairs, way):
        mixed = start[pairs] + way[:, None] * (end[pairs] - start[pairs])
        return (mixed / np.linalg.norm(mixed, axis=1, keepdims=True)).astype(np.float32)

    border, pairs = np.full(len(start), 0.5), np.arange(len(start))
    for step in 0.5 ** np.arange(2, 9):
        border += np.where(ask_directly(triton, blend(pairs, border)) == intent, step, -step)
    pairs = chance.integers(len(start), size=len(vectors) // 2)
    return blend(pairs, border[pairs] + chance.normal(0, DRIFT_SPREAD, len(pairs)))


def requests_to_recover(served, wrong):
    """The first point from which both the next SETTLED requests and all the rest are in budget."""
    excess = np.cumsum(np.r_[0, wrong - DRIFT_BUDGET * served])
    start = excess[:-SETTLED]
    within = (excess[SETTLED:] <= start) & (excess[-1] <= start)
    return int(within.argmax()) if within.any() else len(served)


def drift(triton, vectors, truth, seeds):
    rows, missed, lines = [], [], []
    for seed in range(seeds):
        first = shuffled(seed, len(vectors))[: len(vectors) // 2]
        changed = near_borders(triton, vectors, truth, seed)
        traffic = np.concatenate([vectors[first], changed])
        answers = np.concatenate([truth[first], ask_directly(triton, changed)])
        whole = through_gateway(triton, DRIFT_BUDGET, traffic, answers)
        served, wrong = (flags[len(first) :] for flags in whole)
        took = requests_to_recover(served, wrong)
        spans = (slice(took), slice(took, None))
        rows.append([seed, took, *(f"{wrong[s].sum()} of {served[s].sum():,}" for s in spans)])
        if took > len(changed) // 2:
            missed.append(f"with seed {seed} the error took {took} requests to return")
        recent = np.convolve(whole[1], np.ones(WINDOW), "valid")
        sent = (np.arange(WINDOW, len(traffic) + 1) - len(first)) / 1000
        lines.append(Line(f"seed {seed}", sent, recent, None, "-"))
    print_table("Drift", ["seed", "requests to recover", "wrong until then", "wrong after"], rows)
    x_label = "thousands of requests since the change"
    y_label = f"wrong replies in the last {WINDOW} requests"
    return missed, Panel(f"Drift, at {DRIFT_BUDGET}", x_label, y_label, lines)


SECTIONS = {"budgets": budgets, "drift": drift}


@click.command(help=__doc__)
@click.argument("data_folder", type=click.Path(exists=True, file_okay=False))
@click.option("--section", "sections", multiple=True, type=click.Choice(SECTIONS))
@click.option("--seeds", type=click.IntRange(1), default=5, show_default=True)
@click.option("--plots", type=click.Path(file_okay=False, path_type=Path), default=OUT)
def main(data_folder, sections, seeds, plots):
    (texts, names), (test_texts, test_names) = (
        read_queries(data_folder, split) for split in ("train", "test")
    )
    vectors, trained = embeddings_of(texts + test_texts), len(texts)
    labels = np.unique(names + test_names, return_inverse=True)[1]
    missed = []
    with classifier_triton(vectors[:trained], labels[:trained]) as triton:
        truth = ask_directly(triton, vectors)
        print(f"Accuracy on the test file: {(truth == labels)[trained:].mean():.1%}\n")
        for name in sections or SECTIONS:
            misses, panel = SECTIONS[name](triton, vectors, truth, seeds)
            save(plots / f"similar-{name}.png", "Banking77", [panel])
            missed += misses
    exit_on_missed(missed)


if __name__ == "__main__":
    main()
