"""Simulating BPMiner and its rivals, of which three exist only here and never make a real release."""

from statistics import NormalDist
from typing import Any

import numpy as np

from privgym.core.numbers import Floats
from privgym.mining import intervals
from privgym.mining.estimates import ESTIMATORS, Estimate, Estimators, estimate
from privgym.mining.interval_estimators import MOST_ROWS, RELEASE_PRIVACY, Gupt, IntervalEstimator
from privgym.mining.intervals import sampling_charge
from privgym.mining.mechanisms import Curator, SimulatedCurator, grid_sum
from privgym.mining.statistics import Statistic


class Winsorized(Gupt):
    """Smith (2011): clip the blocks around their private quartiles. Its interval ignores that clipping."""

    is_laplace = False

    def _release(self, privacy: float) -> tuple[float, float]:
        values = self.reading.deal(self.curator, self.blocks(self.rows))
        return _winsorized_mean(values, privacy, self.curator)


def _winsorized_mean(values: Floats, privacy: float, curator: Curator) -> tuple[float, float]:
    """Smith's noisy mean of values in [0, 1], and the scale of its noise.

    Half of the privacy finds two quartiles. The other half releases the mean of the values, once they are
    clipped to a range around those.
    """
    assert isinstance(curator, SimulatedCurator)
    random = curator.random
    count = len(values)
    edges = np.concatenate([[0], np.sort(values), [1]])

    def quartile(share: float) -> float:
        """The exponential mechanism on the gaps between the values, at a quarter of the privacy."""
        with np.errstate(divide="ignore"):
            scores = np.log(np.diff(edges)) - privacy / 8 * abs(np.arange(count + 1) - share * count)
        gap = (scores + random.gumbel(size=count + 1)).argmax()
        return float(random.uniform(edges[gap], edges[gap + 1]))

    first, third = quartile(0.25), quartile(0.75)
    middle = (first + third) / 2
    radius = 4 * count ** (1 / 3 + 0.1) * abs(third - first)
    low, high = max(middle - radius, 0), min(middle + radius, 1)
    scale = 2 * (high - low) / (privacy * count)
    return float(values.clip(low, high).mean() + random.laplace(0, scale)), scale


class Classic(IntervalEstimator):
    """BPMiner taken literally: sample until a normal confidence interval is narrow enough, then add noise.

    The stopping rule is Chow and Robbins's. It looks at unprotected data, and the interval ignores the noise.
    """

    def _buy(self, target: float, most: int) -> bool:
        block_rows = self.reading.block_rows or 1
        z_score = NormalDist().inv_cdf(1 - self.risk / 2)
        values = np.zeros(0)
        while len(values) * block_rows < MOST_ROWS:
            values = np.concatenate([values, self.reading.sample(self.curator, max(len(values), 256))])
            counts = np.arange(1, len(values) + 1)
            variances = np.cumsum(values**2) / counts - (np.cumsum(values) / counts) ** 2
            enough = counts >= z_score**2 * (variances + 1 / counts) / target**2
            if enough.any():
                blocks = int(enough.argmax()) + 1
                units = sampling_charge(blocks * block_rows, RELEASE_PRIVACY, self.rows)
                if units > most or not self.curator.charge(units, blocks * block_rows):
                    break
                self._report(self._aggregate(values[:blocks]), target)
                return True
        return False

    def _aggregate(self, values: Floats) -> float:
        return self.curator.release(grid_sum([values]), 1 / RELEASE_PRIVACY) / len(values)


class ClassicWinsorized(Classic):
    """BPMiner's second variant: the same stopping rule, then Smith's winsorized mean."""

    def _aggregate(self, values: Floats) -> float:
        return _winsorized_mean(values, RELEASE_PRIVACY, self.curator)[0]


SIMULATED: Estimators = {
    **ESTIMATORS,
    "winsorized": Winsorized,
    "bpminer-classic": Classic,
    "bpminer-classic-winsorized": ClassicWinsorized,
}
"""What `simulate` takes: the estimators of real releases, and three whose privacy or coverage is unproved."""


def simulate(
    values: Any,
    statistic: Statistic,
    tolerance: float,
    *,
    estimator: str = "bpminer",
    confidence: float = 0.95,
    spend: float = 100.0,
    seed: int | None = None,
) -> Estimate:
    """What an estimator would give and cost, with seeded noise and no ledger. It protects nobody.

    Args:
        values: one column, as a list or an array. A `BlockFunction` may take several.
        statistic: a `Mean`, `Share`, `Quantile` or `BlockFunction`.
        tolerance: the half-width that the confidence interval should reach, in the statistic's units.
        estimator: a name in `SIMULATED`.
        confidence: the interval's confidence level, from 0.5 to below 1.
        spend: the most privacy that the estimator may spend.
        seed: fixes the sampling and the noise.

    Returns:
        The estimate, its interval, the privacy spent, the rows read, and whether the tolerance was `met`.

    Raises:
        PrivgymError: if an argument is invalid, or the tolerance plainly costs more than `spend`.
    """
    curator = SimulatedCurator(intervals.read_privacy("spend", spend), seed)
    return estimate(values, statistic, tolerance, confidence, estimator, curator, SIMULATED)
