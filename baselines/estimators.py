"""Simulating the estimators: BPMiner, and the rivals that it is compared with."""

from statistics import NormalDist
from typing import Any

import numpy as np

from privgym.core.numbers import Floats
from privgym.mining import intervals
from privgym.mining.estimates import ESTIMATORS, Estimate, Estimators, estimate
from privgym.mining.interval_estimators import MOST_ROWS, RELEASE_PRIVACY, Gupt, IntervalEstimator
from privgym.mining.intervals import sampling_charge
from privgym.mining.mechanisms import Curator, SimulatedCurator
from privgym.mining.statistics import Statistic


class Winsorized(Gupt):
    """Smith (2011): clip the blocks around their private quartiles. Its interval ignores that clipping."""

    is_laplace = False

    def _release(self, privacy: float) -> tuple[float, float]:
        return _winsorized_mean(
            self.reading.deal(self.curator, self.blocks(self.rows)), privacy, self.curator
        )


def _winsorized_mean(values: Floats, privacy: float, curator: Curator) -> tuple[float, float]:
    assert isinstance(curator, SimulatedCurator)
    random, count, edges = curator.random, len(values), np.concatenate([[0], np.sort(values), [1]])

    def quartile(share: float) -> float:
        """The exponential mechanism on the gaps between the values, at a quarter of the privacy."""
        with np.errstate(divide="ignore"):
            scores = np.log(np.diff(edges)) - privacy / 8 * abs(np.arange(count + 1) - share * count)
        gap = (scores + random.gumbel(size=count + 1)).argmax()
        return float(random.uniform(edges[gap], edges[gap + 1]))

    first, third = quartile(0.25), quartile(0.75)
    middle, radius = (first + third) / 2, 4 * count ** (1 / 3 + 0.1) * abs(third - first)
    low, high = max(middle - radius, 0), min(middle + radius, 1)
    scale = 2 * (high - low) / (privacy * count)
    return float(values.clip(low, high).mean() + random.laplace(0, scale)), scale


class Classic(IntervalEstimator):
    """BPMiner read directly. Its stop looks at unprotected data, and its interval ignores its noise."""

    def _buy(self, target: float, most: int) -> bool:
        rows, values = self.reading.block_rows or 1, np.zeros(0)
        normal = NormalDist().inv_cdf(1 - self.risk / 2)
        while len(values) * rows < MOST_ROWS:
            values = np.concatenate([values, self.reading.sample(self.curator, max(len(values), 256))])
            counts = np.arange(1, len(values) + 1)
            variances = np.cumsum(values**2) / counts - (np.cumsum(values) / counts) ** 2
            if (
                enough := counts >= normal**2 * (variances + 1 / counts) / target**2
            ).any():  # Chow and Robbins.
                blocks = int(enough.argmax()) + 1
                units = sampling_charge(blocks * rows, RELEASE_PRIVACY, self.rows)
                if units > most or not self.curator.charge(units, blocks * rows):
                    break
                self._report(self._aggregate(values[:blocks]), target)
                return True
        return False

    def _aggregate(self, values: Floats) -> float:
        return self.curator.release([values], 1 / RELEASE_PRIVACY) / len(values)


class ClassicWinsorized(Classic):
    """The paper's second variant: the same stop, then Smith's winsorized mean."""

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
    """What an estimator would give and cost, with seeded noise and no ledger. It protects nobody."""
    curator = SimulatedCurator(intervals.read_privacy("spend", spend), seed)
    return estimate(values, statistic, tolerance, confidence, estimator, curator, SIMULATED)
