"""Private confidence intervals on the mean of values in [0, 1], which narrow as more privacy is spent.

Every statistic is built from such intervals, and the estimators differ only in how they get one.

`Sequential` is BPMiner. It samples batches of blocks, and combines their releases by the formula in
`intervals`. It sizes each batch to close the remaining gap to the wanted half-width, going by the variance
that earlier releases showed. The first batches are kept small, so that little is spent on a wrong guess of
that variance. These choices use released values alone, so they cost no privacy and keep the interval valid.

`OnePass` and `Gupt` read the whole table, and add Laplace noise to its mean. They have no sampling error, so
their interval is just a bound on that noise.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from privgym.core.numbers import Floats
from privgym.core.tables.columns import Column
from privgym.mining import intervals
from privgym.mining.intervals import UNIT, Belief, best_terms, gain, sampling_charge, to_units
from privgym.mining.mechanisms import GRID, Curator, grid_sum

RELEASE_PRIVACY = 0.1
"""The most privacy at which a batch is released, before sampling amplifies it."""

MOST_ROWS = 20_000_000
"""The most rows that one estimator samples."""

# A batch is cut down to the largest of _FIRST_BLOCKS, _GROWTH times the blocks so far, and 1/_GROWTH² of
# its planned size.
_FIRST_BLOCKS = 200
_GROWTH = 8

_CHUNK_ROWS = 2**18  # The rows that are read at a time.
_BATCH_SIZES = np.geomspace(100, 2**34, 110).round()  # The numbers of blocks that a plan chooses from.


@dataclass(frozen=True)
class Reading:
    """A way to read a table as values in [0, 1], one for each block of rows. Nothing here is private yet."""

    table: Column
    values_of: Callable[[Any], Floats]
    """Takes an array of blocks, and gives their values."""
    block_rows: int | None = None
    """The rows in a sampled block. If None, `values_of` takes rows, and a block's value is their mean."""

    def sample(self, curator: Curator, blocks: int) -> Floats:
        """The values of so many blocks, whose rows the curator draws with replacement."""
        rows = self.block_rows or 1
        chunk_blocks = max(_CHUNK_ROWS // rows, 1)
        values = []
        for first in range(0, blocks, chunk_blocks):
            drawn = self.table.sample(curator.draw, min(chunk_blocks, blocks - first) * rows)
            values.append(
                self.values_of(drawn.reshape(-1, rows, *drawn.shape[1:]) if self.block_rows else drawn)
            )
        return np.concatenate(values)

    @cached_property
    def total(self) -> int:
        """The `grid_sum` of every row's value. Only for a reading without `block_rows`."""
        return grid_sum(map(self.values_of, self.table.chunks()))

    def deal(self, curator: Curator, blocks: int) -> Floats:
        """Split all the rows at random into so many blocks of nearly equal size, and return their values."""
        shuffled = curator.draw(2**62, len(self.table)).argsort()
        cells = self.table[:]
        values = [
            self.values_of(cells[rows[None] if self.block_rows else rows]).mean()
            for rows in np.array_split(shuffled, blocks)
        ]
        return np.array(values)


class IntervalEstimator(ABC):
    """A confidence interval, `estimate` ± `half_width`, on the mean of a reading's values.

    Subclasses implement `_buy`.

    Args:
        reading: the values.
        curator: pays for the releases, and makes them.
        risk: the chance that the interval ever misses the mean, however often it is narrowed.
        centre: the estimate before any release.
    """

    def __init__(self, reading: Reading, curator: Curator, risk: float, centre: float = 0.5) -> None:
        self.reading = reading
        self.curator = curator
        self.risk = risk
        self.estimate = centre
        self.half_width = math.inf

    @property
    def rows(self) -> int:
        """The exact number of rows, which may take a scan."""
        return len(self.reading.table)

    @property
    def low(self) -> float:
        """The interval's lower end, or 0 if that is higher."""
        return max(self.estimate - self.half_width, 0.0)

    @property
    def high(self) -> float:
        """The interval's upper end, or 1 if that is lower."""
        return min(self.estimate + self.half_width, 1.0)

    def narrow(self, target: float, share: float = 1.0) -> bool:
        """Spend privacy until the half-width is at most `target`.

        Args:
            target: the half-width to reach.
            share: the share of the curator's remaining allowance that this may spend.

        Returns:
            Whether the target was reached. If not, the interval is still valid.
        """
        limit = self.curator.spent + int(self.curator.left * share)
        while self.half_width > target:
            # Aim a little lower, since `_report` widens the interval.
            if target <= 4 / GRID or not self._buy(target - 2 / GRID, limit - self.curator.spent):
                return False
        return True

    @abstractmethod
    def _buy(self, target: float, most: int) -> bool:
        """Pay for one step towards the half-width `target`, and `_report` the new interval.

        Returns False, with nothing charged, if no useful step fits in `most` units.
        """

    def _report(self, estimate: float, half_width: float) -> None:
        """Set the interval, widened by the rounding of the released values to the grid."""
        self.estimate = estimate
        self.half_width = half_width + 1 / GRID


def affordable(units: int) -> float:
    """The most privacy whose charge is within so many units."""
    return (units - 2) * UNIT * (1 - 1e-11)


def plan_batch(need: float, target: float, variance: float, centre: float = 0.5) -> tuple[int, float]:
    """Plan one batch that should be enough to finish an interval.

    Args:
        need: the gain, as `intervals` defines it, that the interval still lacks.
        target: the half-width to reach.
        variance: the expected mean square of a block's value around the centre.
        centre: the point around which the squares are taken.

    Returns:
        The number of blocks, and the privacy at which to release them.
    """
    privacy = min(RELEASE_PRIVACY, 2 * target / variance)  # Less noise than this would not narrow it sooner.
    terms = best_terms(_BATCH_SIZES, privacy, centre, target, variance)
    gains = gain(terms.mass, terms.psi, terms.toll, target, _BATCH_SIZES * variance + terms.squares_scale)
    first_enough = int(np.maximum.accumulate(gains).searchsorted(need))
    return int(_BATCH_SIZES[min(first_enough, len(_BATCH_SIZES) - 1)]), privacy


class Sequential(IntervalEstimator):
    """BPMiner: sampled batches, whose sizes and number depend on released values alone."""

    def __init__(self, reading: Reading, curator: Curator, risk: float, centre: float = 0.5) -> None:
        super().__init__(reading, curator, risk, centre)
        # The interval is (_sum ± _slack) / _mass.
        self._sum = 0.0
        self._slack = intervals.threshold(risk)
        self._mass = 0.0
        self._blocks_drawn = 0
        self._belief = Belief(0.1, 0.15**2)

    def _buy(self, target: float, most: int) -> bool:
        block_rows = self.reading.block_rows or 1
        least_rows = self.reading.table.least_rows
        need = self._slack - self._mass * target
        centre = min(max(self.estimate, 0.0), 1.0)
        variance = min(self._belief.mean + math.sqrt(self._belief.variance), 0.25)
        blocks, privacy = plan_batch(need, target, variance, centre)
        blocks = min(blocks, max(_GROWTH * self._blocks_drawn, _FIRST_BLOCKS, blocks // _GROWTH**2))
        if not self.reading.block_rows and (
            blocks >= least_rows or sampling_charge(blocks, privacy, least_rows) > most
        ):
            return self._buy_pass(need, target, most)

        affordable_draws = int(affordable(most) / math.log1p(math.expm1(privacy) / least_rows))
        blocks = min(blocks, affordable_draws // block_rows, MOST_ROWS // block_rows - self._blocks_drawn)
        draws = blocks * block_rows
        if blocks < 10 or not self.curator.charge(sampling_charge(draws, privacy, least_rows), draws):
            return False

        terms = intervals.Terms(*map(float, best_terms(blocks, privacy, centre, target, variance)))
        values = self.reading.sample(self.curator, blocks)
        total = self.curator.release(grid_sum([values]), terms.sum_scale)
        largest = max(centre, 1 - centre) ** 2  # Dividing the squares by this brings them into [0, 1].
        scaled_squares = (values - centre) ** 2 / largest
        squares = largest * self.curator.release(grid_sum([scaled_squares]), terms.squares_scale / largest)
        self._blocks_drawn += blocks
        self._belief = intervals.learn(self._belief, squares, blocks, terms.squares_scale)
        self._add(terms.weight * total, terms.mass, intervals.slack(terms.psi, terms.toll, squares))
        return True

    def _buy_pass(self, need: float, target: float, most: int) -> bool:
        """Use every row once as the batch. It has no sampling error, so its slack is the toll alone."""
        weight_times_scale = 0.8
        toll = float(intervals.noise_toll(weight_times_scale))
        privacy = min((need + toll) / (weight_times_scale * self.rows * target), affordable(most))
        weight = weight_times_scale * privacy
        would_narrow = weight * self.rows * min(self.half_width, 0.5) > toll
        if not (would_narrow and self.curator.charge(to_units(privacy), self.rows)):
            return False
        total = self.curator.release(self.reading.total, 1 / privacy)
        self._add(weight * total, weight * self.rows, toll)
        return True

    def _add(self, weighted_sum: float, mass: float, slack: float) -> None:
        """Add one batch to the interval."""
        self._sum += weighted_sum
        self._mass += mass
        self._slack += slack
        self._report(self._sum / self._mass, float(self._slack) / self._mass)


class OnePass(IntervalEstimator):
    """Laplace noise on the mean over the whole table.

    Each pass gives a new interval in place of the last, and takes half of the risk that is left.
    """

    is_laplace = True
    """False in a subclass whose `_release` is some other mechanism. Twice the noise is then planned for."""

    @staticmethod
    def blocks(rows: int) -> int:
        """The number of blocks into which a table of so many rows is split."""
        return rows

    @classmethod
    def sensitivity(cls, rows: int) -> float:
        """The most that one row can move the mean of the blocks, where each is weighted by its size."""
        return math.ceil(rows / cls.blocks(rows)) / rows

    def _buy(self, target: float, most: int) -> bool:
        # A user's function gets just one pass, which takes all the risk.
        if self.reading.block_rows is None:
            self.risk /= 2
        tail = math.log(1 / self.risk)  # Laplace noise passes so many times its scale with the chance `risk`.
        # The half-width is this divided by the privacy.
        spread = tail * self.sensitivity(self.rows) * (1 if self.is_laplace else 2)
        privacy = min(spread / target, affordable(most))
        would_narrow = privacy * min(self.half_width, 0.5) > spread
        if not (would_narrow and self.curator.charge(to_units(privacy), self.rows)):
            return False
        estimate, scale = self._release(privacy)
        self._report(estimate, tail * scale)
        return True

    def _release(self, privacy: float) -> tuple[float, float]:
        """The noisy mean, and the scale of its noise."""
        if self.reading.block_rows:
            count = self.blocks(self.rows)
            total = self.curator.release(grid_sum([self.reading.deal(self.curator, count)]), 1 / privacy)
            return total / count, 1 / (privacy * count)
        scale = self.sensitivity(self.rows) / privacy
        return self.curator.release(self.reading.total, scale * self.rows) / self.rows, scale


class Gupt(OnePass):
    """GUPT (Mohan et al., 2012): N^0.4 blocks of N^0.6 rows, with Laplace noise on their mean."""

    @staticmethod
    def blocks(rows: int) -> int:
        return int(rows**0.4)
