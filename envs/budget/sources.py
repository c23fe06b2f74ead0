"""Where the budget environment's questions come from.

A source is a kind of question: a distribution of values in [0, 1], which is generated or taken from a column
of a public table. Sampling thousands of its blocks at every step would be slow. But whether a question is
answered depends only on each batch's sum of squares. So each source gets a pool of 1,024 such sums for each
size of batch, drawn once, and the environment picks from those.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import cache
from typing import NamedTuple

import numpy as np

from privgym.core.errors import PrivgymError, explaining
from privgym.core.numbers import Floats
from privgym.core.streams import stream

BLOCK_ROWS = 10
BATCH_BLOCKS = (300, 1200, 4800)
CENTRES = 10
"""A question comes with a public guess at its answer, in tenths. Squares are taken around that centre."""

GENERATED_ROWS = 336_776
_GENERATED_SOURCES = 48
_POOL_SIZE = 1024
_NO_OPTIONS = (
    ". A public table takes none of the file options of `privgym mine`: it must be Parquet, or CSV with its "
    "header first"
)


class Source(NamedTuple):
    """A kind of question. A block's value is the mean of `draws` of the `values`, which lie in [0, 1]."""

    values: Floats
    draws: int

    @property
    def centre(self) -> float:
        """Its mean, to the nearest tenth."""
        return round(float(self.values.mean()) * CENTRES) / CENTRES

    def batches(self, blocks: int, count: int, random: np.random.Generator) -> Floats:
        """Sample `count` batches of so many blocks, and return their sums of squares around the centre."""
        drawn = self.values[random.integers(len(self.values), size=(self.draws, count, blocks))].mean(axis=0)
        squares: Floats = ((drawn - self.centre) ** 2).sum(axis=1)
        return squares


class Pools(NamedTuple):
    """The sums of squares of batches that were drawn beforehand, for each source."""

    rows: int
    """Those of the table, which decide what sampling costs in privacy."""
    centres: Floats
    squares: Floats
    """Shaped (source, batch size, pool), and sorted, so that one uniform number picks alike at each size."""

    @classmethod
    def of(cls, sources: Sequence[Source], rows: int) -> "Pools":
        """Sample the smallest batches. Each larger one is a sum of those, picked at random."""
        random = stream("pools", 0)
        smallest = BATCH_BLOCKS[0]
        small = np.array([source.batches(smallest, _POOL_SIZE, random) for source in sources])
        by_size = []
        for blocks in BATCH_BLOCKS:
            picks = [random.permutation(_POOL_SIZE) for _ in range(blocks // smallest)]
            by_size.append(small[:, picks].sum(axis=1))
        squares = np.sort(np.stack(by_size, axis=1))
        return cls(rows, np.array([source.centre for source in sources]), np.ascontiguousarray(squares))


def generated_sources() -> list[Source]:
    """Beta distributions, with standard deviations spread evenly in the logarithm from 0.03 to 0.3."""
    random = stream("sources", 0)
    sources = []
    for deviation in np.geomspace(0.03, 0.3, _GENERATED_SOURCES):
        mean = random.uniform(0.35, 0.65)
        concentration = mean * (1 - mean) / deviation**2 - 1
        sources.append(Source(random.beta(mean * concentration, (1 - mean) * concentration, 4096), draws=1))
    return sources


@cache
def generated_pools() -> Pools:
    """The pools of the environment's default questions."""
    return Pools.of(generated_sources(), GENERATED_ROWS)


class PublicColumn(NamedTuple):
    """A column of numbers, with its 1st, 50th and 99th percentiles."""

    cells: Floats
    low: float
    middle: float
    high: float


def varying_columns(columns: Iterable[Floats]) -> list[PublicColumn]:
    """Those columns whose outer percentiles differ. If there are none, it raises PrivgymError."""
    varying = []
    for cells in columns:
        filled = cells[np.isfinite(cells)]
        low, middle, high = np.percentile(filled, [1, 50, 99]) if len(filled) else (0, 0, 0)
        if low < high:
            varying.append(PublicColumn(cells, low, middle, high))
    if not varying:
        raise PrivgymError("the public table has no column of numbers that vary")
    return varying


def public_columns(table: str | os.PathLike[str]) -> list[PublicColumn]:
    """The varying columns of "flights", or of a public CSV or Parquet file.

    Raises:
        PrivgymError: if the table cannot be read, or has no column of numbers that vary.
    """
    from privgym.core.tables import reading as tables

    file = tables.flights_file() if table == "flights" else nullcontext(table)
    with file as path, explaining(after=_NO_OPTIONS):
        columns = tables.read_numeric_columns(path)
    return varying_columns(columns)


def table_sources(columns: Iterable[PublicColumn]) -> list[Source]:
    """For each column, its mean within its outer percentiles, and its share above its median."""
    sources = []
    for cells, low, middle, high in columns:
        filled = cells[np.isfinite(cells)]
        sources.append(Source((filled.clip(low, high) - low) / (high - low), BLOCK_ROWS))
        sources.append(Source((filled > middle).astype(np.float64), BLOCK_ROWS))
    return sources


def table_pools(table: str | os.PathLike[str]) -> Pools:
    """The pools of a table, as `public_columns` reads it."""
    columns = public_columns(table)
    return Pools.of(table_sources(columns), len(columns[0].cells))
