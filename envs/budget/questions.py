"""Where the budget environment's questions come from, and the pools that stand in for their batches."""

import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import cache
from typing import NamedTuple

import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats
from privgym.core.streams import stream

BLOCK_ROWS = 10
BATCH_BLOCKS = (300, 1200, 4800)
CENTRES = 10
"""A question comes with a public guess at its answer, in tenths. Squares are taken around that centre."""

GENERATED_ROWS = 336_776
_GENERATED_SOURCES = 48
_POOL = 1024


class Source(NamedTuple):
    """A kind of question. A block's value is the mean of `draws` of the `values`, which lie in [0, 1]."""

    values: Floats
    draws: int

    @property
    def centre(self) -> float:
        return round(float(self.values.mean()) * CENTRES) / CENTRES

    def batches(self, blocks: int, count: int, random: np.random.Generator) -> Floats:
        """The sums of squares around the centre of `count` real batches."""
        drawn = self.values[random.integers(len(self.values), size=(self.draws, count, blocks))].mean(axis=0)
        squares: Floats = ((drawn - self.centre) ** 2).sum(axis=1)
        return squares


class Pools(NamedTuple):
    """Batches that were drawn beforehand. Only their squares decide when a question is answered."""

    rows: int
    centres: Floats
    squares: Floats
    """Shaped (source, batch size, pool), and sorted, so that one uniform number picks alike at each size."""

    @classmethod
    def of(cls, sources: Sequence[Source], rows: int) -> "Pools":
        """A larger batch is a sum of small ones, which are drawn from the pool."""
        random, least = stream("pools", 0), BATCH_BLOCKS[0]
        small = np.array([source.batches(least, _POOL, random) for source in sources])
        picks = [
            [random.permutation(_POOL) for _ in range(blocks // least)] for blocks in BATCH_BLOCKS
        ]  # fmt: skip
        squares = np.sort(np.stack([small[:, pick].sum(axis=1) for pick in picks], axis=1))
        return cls(rows, np.array([source.centre for source in sources]), np.ascontiguousarray(squares))


def generated_sources() -> list[Source]:
    """Beta distributions, with standard deviations spread evenly in the logarithm from 0.03 to 0.3."""
    random, sources = stream("sources", 0), []
    for deviation in np.geomspace(0.03, 0.3, _GENERATED_SOURCES):
        mean = random.uniform(0.35, 0.65)
        size = mean * (1 - mean) / deviation**2 - 1
        sources.append(Source(random.beta(mean * size, (1 - mean) * size, 4096), 1))
    return sources


@cache
def generated_pools() -> Pools:
    return Pools.of(generated_sources(), GENERATED_ROWS)


def table_sources(columns: Iterable[Floats]) -> list[Source]:
    """For each column that varies, its mean within its outer percentiles and its share above its median."""
    sources = []
    for column in columns:
        filled = column[np.isfinite(column)]
        low, middle, high = np.percentile(filled, [1, 50, 99]) if len(filled) else (0, 0, 0)
        if low < high:
            sources.append(Source((filled.clip(low, high) - low) / (high - low), BLOCK_ROWS))
            sources.append(Source((filled > middle).astype(np.float64), BLOCK_ROWS))
    if not sources:
        raise PrivgymError("the public table has no column of numbers that vary")
    return sources


def table_pools(table: str | os.PathLike[str]) -> Pools:
    """The pools of "flights", or of a public CSV or Parquet file."""
    from privgym.core.tables import reading as tables

    with tables.flights_file() if table == "flights" else nullcontext(table) as path:
        try:
            columns = tables.read_numeric_columns(path)
        except PrivgymError as error:
            raise PrivgymError(
                f"{error}. A public table takes none of the file options of `privgym mine`: it must be "
                "Parquet, or CSV with its header first"
            ) from None
    return Pools.of(table_sources(columns), len(columns[0]))
