"""Turns the similarity index over ten times, and measures its resident memory and its recall.

Exits 1 if memory grows by a tenth after the second turnover, or recall falls by three points.
"""

import asyncio
import time
from concurrent.futures import ProcessPoolExecutor

import click
import numpy as np

from infercache_backends.vectors.partitions import Vectors
from loadtest.benchmarks.footprint import KEY_BYTES, private_bytes
from loadtest.report import exit_on_missed, print_table

TURNOVERS = 10
QUERIES = 300
LATENT, TOPICS = 32, 77
MAX_GROWTH, MAX_RECALL_LOSS = 1.1, 0.03


class Cloud:
    """Clusters in a subspace, like embeddings. Only the few latent coordinates need be kept."""

    def __init__(self, dimensions):
        self.random = np.random.default_rng(0)
        self.topics = self.random.normal(size=(TOPICS, LATENT))
        self.basis = np.linalg.qr(self.random.normal(size=(dimensions, LATENT)))[0].T

    def point(self):
        point = self.topics[self.random.integers(TOPICS)] + self.random.normal(size=LATENT)
        return point / np.linalg.norm(point)

    def vector(self, point):
        return (point @ self.basis).astype(np.float32)


async def turn_over(count, dimensions):
    """After the filling and each turnover: resident bytes, recall, and seconds a search."""
    cloud, vectors, readings = Cloud(dimensions), Vectors(), []
    points = np.ones((count, LATENT))
    idle = private_bytes()
    for _ in range(1 + TURNOVERS):
        for at, place in enumerate(cloud.random.permutation(count).tolist()):
            points[place] = cloud.point()
            vector = cloud.vector(points[place])
            vectors.add(b"", "cosine", place.to_bytes(KEY_BYTES), vector)
            if not at % 32:
                await vectors.nearest(b"", vector)  # lets the thread catch up
        await vectors.nearest(b"", vector)
        right = seconds = 0
        for _ in range(QUERIES):
            point, start = cloud.point(), time.perf_counter()
            found = await vectors.nearest(b"", cloud.vector(point))
            seconds += time.perf_counter() - start
            best = np.einsum("ij,j->i", points, point).argmax()
            right += found is not None and int.from_bytes(found.key) == best
        readings.append((private_bytes() - idle, right / QUERIES, seconds / QUERIES))
    return readings


async def fill_partitions(partitions, each, dimensions):
    """Resident bytes a partition beside its vectors' elements, and what it is charged for them."""
    cloud, vectors, charged = Cloud(dimensions), Vectors(), 0
    idle = private_bytes()
    for number in range(partitions * each):
        partition, vector = (number // each).to_bytes(KEY_BYTES), cloud.vector(cloud.point())
        charged += vectors.weight(partition, vector)
        vectors.add(partition, "cosine", number.to_bytes(KEY_BYTES), vector)
        if not (number + 1) % min(each, 50):
            await vectors.nearest(partition, vector)
    return [
        (total / partitions - each * vector.nbytes) for total in (private_bytes() - idle, charged)
    ]


def run(measure, *arguments):
    return asyncio.run(measure(*arguments))


def apart(*arguments):
    """In a process of its own, because freed memory stays resident."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(run, *arguments).result()


@click.command(help=__doc__)
@click.option("--vectors", "count", type=click.IntRange(1), default=10_000, show_default=True)
@click.option("--dimensions", type=click.IntRange(LATENT), default=384, show_default=True)
def main(count, dimensions):
    readings = apart(turn_over, count, dimensions)
    print_table(
        f"{count:,} vectors of {dimensions} floats",
        ["turnovers", "resident, MiB", "overhead a vector, B", "recall", "search, µs"],
        [
            [
                str(turn),
                f"{resident / 2**20:.1f}",
                f"{resident / count - 4 * dimensions:,.0f}",
                f"{recall:.3f}",
                f"{seconds * 1e6:.0f}",
            ]
            for turn, (resident, recall, seconds) in enumerate(readings)
        ],
    )
    print_table(
        "Small partitions",
        ["vectors in each", "overhead a partition, B", "charged, B"],
        [
            [
                str(each),
                *(f"{size:,.0f}" for size in apart(fill_partitions, many, each, dimensions)),
            ]
            for many, each in ((4000, 1), (100, 100), (30, 300))
        ],
    )
    resident, recall, _ = np.array(readings).T
    missed = []
    if (growth := resident[2:].max() / resident[2]) > MAX_GROWTH:
        missed.append(f"resident memory grew {growth:.2f} times")
    if recall[-3:].mean() < recall[0] - MAX_RECALL_LOSS:
        missed.append(f"recall fell from {recall[0]:.3f} to {recall[-3:].mean():.3f}")
    exit_on_missed(missed)


if __name__ == "__main__":
    main()
