"""The ways to buy an interval on the mean of one block value. The estimators differ only in these."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from privgym.core.numbers import Floats
from privgym.mining import intervals
from privgym.mining.intervals import UNIT, Belief, best_terms, gain, sampling_charge, to_units
from privgym.mining.mechanisms import GRID, Curator

RELEASE_PRIVACY = 0.1
"""The most privacy at which a batch is released, before sampling amplifies it."""

MOST_ROWS = 20_000_000
"""The most rows that one estimator samples."""

_FIRST_BLOCKS, _GROWTH = 200, 8
_CHUNK = 2**18
_SIZES = np.geomspace(100, 2**34, 110).round()


@dataclass(frozen=True)
class Reading:
    """A value in [0, 1] for each block of a table's rows."""

    table: Any
    of: Callable[[Any], Floats]
    """From an array of blocks to their values."""
    block_rows: int | None = None
    """None if a block's value is the mean of one value for each row. `of` then takes the rows themselves."""

    def sample(self, curator: Curator, blocks: int) -> Floats:
        rows = self.block_rows or 1
        sizes = np.diff([*range(0, blocks, max(_CHUNK // rows, 1)), blocks])
        drawn = (curator.draw(len(self.table), size * rows) for size in sizes.tolist())
        return np.concatenate(
            [self.of(self.table[at.reshape(-1, rows) if self.block_rows else at]) for at in drawn]
        )

    def each_row(self) -> Iterator[Floats]:
        return (self.of(self.table[first : first + _CHUNK]) for first in range(0, len(self.table), _CHUNK))

    def deal(self, curator: Curator, blocks: int) -> Floats:
        """The values of so many blocks, into which all the rows are dealt at random."""
        hands = np.array_split(curator.draw(2**62, len(self.table)).argsort(), blocks)
        return np.array([self.of(self.table[at[None] if self.block_rows else at]).mean() for at in hands])


class IntervalEstimator(ABC):
    """An interval that narrows as more is bought, and that ever misses with probability at most `risk`."""

    def __init__(self, reading: Reading, curator: Curator, risk: float, centre: float = 0.5) -> None:
        self.reading, self.curator, self.risk, self.rows = reading, curator, risk, len(reading.table)
        self.estimate, self.half_width = centre, math.inf

    @property
    def ends(self) -> tuple[float, float]:
        return max(self.estimate - self.half_width, 0.0), min(self.estimate + self.half_width, 1.0)

    def narrow(self, target: float, share: float = 1.0) -> bool:
        """Buy until the half-width is within `target`, or return False after a `share` of what is left."""
        limit = self.curator.spent + int(self.curator.left * share)
        while self.half_width > target:
            if target <= 4 / GRID or not self._buy(target - 2 / GRID, limit - self.curator.spent):
                return False
        return True

    @abstractmethod
    def _buy(self, target: float, most: int) -> bool:
        """Make one purchase towards `target` for at most so many units, or return False."""

    def _report(self, estimate: float, half_width: float) -> None:
        self.estimate, self.half_width = estimate, half_width + 1 / GRID


def affordable(units: int) -> float:
    """The most privacy whose charge is within so many units."""
    return (units - 2) * UNIT * (1 - 1e-11)


def plan_batch(need: float, target: float, variance: float, centre: float = 0.5) -> tuple[int, float]:
    """The blocks and the release privacy of one batch that should gain `need`."""
    privacy = min(RELEASE_PRIVACY, 2 * target / variance)  # Less noise than this would not narrow it sooner.
    terms = best_terms(_SIZES, privacy, centre, target, variance)
    gains = gain(terms.mass, terms.psi, terms.toll, target, _SIZES * variance + terms.squares_scale)
    return int(_SIZES[min(int(np.maximum.accumulate(gains).searchsorted(need)), len(_SIZES) - 1)]), privacy


class Sequential(IntervalEstimator):
    """The default: sampled batches, with sizes and a stop that depend on released values alone."""

    def __init__(self, reading: Reading, curator: Curator, risk: float, centre: float = 0.5) -> None:
        super().__init__(reading, curator, risk, centre)
        self._slack, self._mass, self._sum, self._blocks = intervals.threshold(risk), 0.0, 0.0, 0
        self._belief = Belief(0.1, 0.15**2)

    def _buy(self, target: float, most: int) -> bool:
        reading, curator, rows = self.reading, self.curator, self.reading.block_rows or 1
        need, centre = self._slack - self._mass * target, min(max(self.estimate, 0.0), 1.0)
        variance = min(self._belief.mean + math.sqrt(self._belief.variance), 0.25)
        blocks, privacy = plan_batch(need, target, variance, centre)
        blocks = min(blocks, max(_GROWTH * self._blocks, _FIRST_BLOCKS, blocks // _GROWTH**2))
        if not reading.block_rows and (
            blocks >= self.rows or sampling_charge(blocks, privacy, self.rows) > most
        ):
            return self._pass(need, target, most)
        within = affordable(most) / math.log1p(math.expm1(privacy) / self.rows)
        blocks = min(blocks, int(within) // rows, MOST_ROWS // rows - self._blocks)
        if blocks < 10 or not curator.charge(
            sampling_charge(blocks * rows, privacy, self.rows), blocks * rows
        ):
            return False
        terms = intervals.Terms(*map(float, best_terms(blocks, privacy, centre, target, variance)))
        values, top = reading.sample(curator, blocks), max(centre, 1 - centre) ** 2
        total = curator.release([values], terms.sum_scale)
        squares = top * curator.release([(values - centre) ** 2 / top], terms.squares_scale / top)
        self._blocks += blocks
        self._belief = intervals.learn(self._belief, squares, blocks, terms.squares_scale)
        self._add(terms.weight * total, terms.mass, intervals.slack(terms.psi, terms.toll, squares))
        return True

    def _pass(self, need: float, target: float, most: int) -> bool:
        """A batch of all the rows. It has no sampling error, so only its noise takes a toll."""
        product = 0.8
        toll = float(intervals.noise_toll(product))
        privacy = min((need + toll) / (product * self.rows * target), affordable(most))
        weight = product * privacy
        useful = weight * self.rows * min(self.half_width, 0.5) > toll
        if not (useful and self.curator.charge(to_units(privacy), self.rows)):
            return False
        self._add(
            weight * self.curator.release(self.reading.each_row(), 1 / privacy), weight * self.rows, toll
        )
        return True

    def _add(self, total: float, mass: float, slack: float) -> None:
        self._sum, self._mass, self._slack = self._sum + total, self._mass + mass, self._slack + slack
        self._report(self._sum / self._mass, float(self._slack) / self._mass)


class OnePass(IntervalEstimator):
    """Laplace noise on the mean over the whole table. Each further pass stands alone, at half the risk."""

    is_laplace = True

    @staticmethod
    def blocks(rows: int) -> int:
        return rows

    @classmethod
    def sensitivity(cls, rows: int) -> float:
        """The most that one row can move the mean of the blocks, which count by their sizes."""
        return math.ceil(rows / cls.blocks(rows)) / rows

    def _buy(self, target: float, most: int) -> bool:
        last = self.reading.block_rows is not None  # A user's function is given one pass.
        self.risk /= 1 if last else 2
        tail, sensitivity = math.log(1 / self.risk), self.sensitivity(self.rows)
        spread = tail * sensitivity * (1 if self.is_laplace else 2)
        privacy = min(spread / target, affordable(most))
        useful = privacy * min(self.half_width, 0.5) > spread
        if not (useful and self.curator.charge(to_units(privacy), self.rows)):
            return False
        estimate, scale = self._release(privacy)
        self._report(estimate, tail * scale)
        return True

    def _release(self, privacy: float) -> tuple[float, float]:
        """The noisy mean, and the scale of its noise."""
        if self.reading.block_rows:
            count = self.blocks(self.rows)
            return self.curator.release([self.reading.deal(self.curator, count)], 1 / privacy) / count, 1 / (
                privacy * count
            )
        scale = self.sensitivity(self.rows) / privacy
        return self.curator.release(self.reading.each_row(), scale * self.rows) / self.rows, scale


class Gupt(OnePass):
    """GUPT (Mohan et al., 2012): N^0.4 blocks of N^0.6 rows, with Laplace noise on their mean."""

    @staticmethod
    def blocks(rows: int) -> int:
        return int(rows**0.4)
