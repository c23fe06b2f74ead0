"""The private estimators: BPMiner, and those that it is compared with. docs/bpminer.md describes them."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from privgym.core.errors import PrivgymError
from privgym.core.numbers import is_finite
from privgym.core.tables.arrays import read_array
from privgym.mining import interval_estimators, intervals
from privgym.mining.intervals import UNIT
from privgym.mining.mechanisms import Curator
from privgym.mining.statistics import Quantile, Request, Statistic

Estimators = Mapping[str, type[interval_estimators.IntervalEstimator]]

ESTIMATORS: Estimators = {
    "bpminer": interval_estimators.Sequential,
    "whole-table": interval_estimators.OnePass,
    "gupt": interval_estimators.Gupt,
}
"""Those whose privacy and coverage are both proved, which alone make real releases."""

_FINEST = 1e-7  # Of the range. Values are summed on a grid that is a hundred times finer.


@dataclass(frozen=True)
class Estimate:
    """An interval, its middle, and what it cost."""

    estimate: float
    low: float
    high: float
    privacy_spent: float
    rows_read: int
    met: bool
    """Whether the interval is within the tolerance. If not, the allowance ran out first."""
    confidence: float
    covers: str
    """What the interval is on."""
    estimator: str
    privacy_left: float | None = None
    """In the ledger's account. A simulation has none."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        places = max(2 - math.floor(math.log10(self.high - self.low or 1)), 0)
        low, high = (
            end(value * 10**places) / 10**places
            for end, value in ((math.floor, self.low), (math.ceil, self.high))
        )
        left = "" if self.privacy_left is None else f", {self.privacy_left:.6g} left"
        return (
            f"{self.estimate:.{places}f}, between {low:.{places}f} and {high:.{places}f} with "
            f"{100 * self.confidence:g}% confidence: {self.covers}\n"
            f"Privacy: {self.privacy_spent:.3g} spent{left}. Rows read: {self.rows_read:,} ({self.estimator})"
        )


def check_request(
    statistic: Statistic, tolerance: float, confidence: float, estimator: str, known: Estimators = ESTIMATORS
) -> None:
    """Fail on what is wrong whatever the table holds."""
    if estimator not in known:
        others = ". The other estimators are for simulation only" * (known is ESTIMATORS)
        raise PrivgymError(f"unknown estimator {estimator!r}: choose from {', '.join(known)}{others}")
    if not (is_finite(confidence) and 0.5 <= confidence < 1):
        raise PrivgymError(f"confidence must be at least 0.5 and below 1, such as 0.95, not {confidence!r}")
    width = statistic.high - statistic.low
    if not (is_finite(tolerance) and _FINEST <= tolerance / width < 0.5):
        raise PrivgymError(
            f"tolerance must be at least {_FINEST * width:.3g}, and below {width / 2:g}, which is half the "
            f"range and needs no data, not {tolerance!r}"
        )
    if statistic.block_rows and estimator == "whole-table":
        raise PrivgymError("whole-table has no blocks for a function: use bpminer or gupt")


def estimate(
    table: Any,
    statistic: Statistic,
    tolerance: float,
    confidence: float,
    estimator: str,
    curator: Curator,
    known: Estimators = ESTIMATORS,
) -> Estimate:
    """Buy an interval through `curator`. A tolerance that is plainly out of reach is refused at no charge."""
    check_request(statistic, tolerance, confidence, estimator, known)
    table, width = _read_table(table, statistic), statistic.high - statistic.low
    request = Request(table, known[estimator], curator, tolerance / width * (1 - 1e-9), 1 - confidence)
    if estimator == "bpminer" and not (statistic.block_rows or _is_worth_sampling(request, statistic)):
        request, estimator = replace(request, estimator=interval_estimators.OnePass), "whole-table"
    statistic.check(request)
    passes = (
        request.estimator
        if issubclass(request.estimator, interval_estimators.OnePass)
        else interval_estimators.OnePass
    )
    if (least := statistic.least_privacy(request, passes.sensitivity(len(table)))) > curator.left * UNIT:
        raise PrivgymError(
            f"a tolerance of {tolerance:g} is out of reach: on {len(table):,} rows it costs at least "
            f"{least:.3g}, and this call may spend {curator.left * UNIT:.3g}. Widen the tolerance, narrow "
            "the bounds, or raise --spend within what the budget has left. Nothing was charged"
        )
    ends = statistic.interval(request)
    low, high = (statistic.low + width * float(end) for end in ends)
    return Estimate(
        estimate=(low + high) / 2,
        low=low,
        high=high,
        privacy_spent=round(curator.spent * UNIT, 9),
        rows_read=curator.rows_read,
        met=bool(ends[1] - ends[0] <= 2 * tolerance / width),
        confidence=confidence,
        covers=statistic.covers(request),
        estimator=estimator,
    )


def _read_table(table: Any, statistic: Statistic) -> Any:
    rows = read_array(table)
    if rows.ndim not in ((1, 2) if statistic.block_rows else (1,)):
        raise PrivgymError("the values must be one column. Only a function of a block takes several")
    if not len(rows):
        raise PrivgymError("the table has no rows")
    return rows


def _is_worth_sampling(request: Request, statistic: Statistic) -> bool:
    """Sampling saves rows, and one pass saves privacy. This chooses from public numbers alone."""
    blocks, privacy = interval_estimators.plan_batch(
        intervals.threshold(request.risk), request.tolerance, 0.25
    )
    blocks *= 8 if isinstance(statistic, Quantile) else 2
    rows = len(request.table)
    return 5 * blocks <= rows and 5 * intervals.sampling_charge(blocks, privacy, rows) <= request.curator.left
