"""One private estimate: checking the request, choosing the estimator, and the result."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from privgym.core.errors import PrivgymError
from privgym.core.numbers import is_finite
from privgym.core.tables.columns import Column, as_column
from privgym.mining.interval_estimators import (
    MOST_ROWS,
    Gupt,
    IntervalEstimator,
    OnePass,
    Sequential,
    plan_batch,
)
from privgym.mining.intervals import UNIT, sampling_charge, threshold
from privgym.mining.mechanisms import Curator
from privgym.mining.statistics import Count, Quantile, Request, Statistic

Estimators = Mapping[str, type[IntervalEstimator]]

ESTIMATORS: Estimators = {"auto": Sequential, "bpminer": Sequential, "whole-table": OnePass, "gupt": Gupt}
"""The estimators whose privacy and coverage are both proved. Only these may make real releases.

"auto" and "bpminer" give way to "whole-table" unless `_samples`.
"""

LARGE_TABLE = 1_000_000
"""The rows from which "auto" may sample a built-in statistic. A pass over fewer keeps nobody waiting."""

_FINEST_TOLERANCE = 1e-7  # As a share of the range. Values are summed on a grid a hundred times finer.


@dataclass(frozen=True)
class Estimate:
    """A confidence interval from `low` to `high`, the noisy value that it lies around, and what it cost."""

    estimate: float | None
    """The noisy value, clipped to the bounds. It is None if nothing was learned beyond those."""
    low: float
    high: float
    privacy_spent: float
    rows_read: int
    """The rows that went into releases, counted once for each use."""
    met: bool
    """Whether the interval is within the tolerance. If not, the allowance ran out first."""
    confidence: float
    covers: str
    """The quantity that the interval is on, in words."""
    estimator: str
    """The one that was used. "auto" and "bpminer" each become "bpminer" or "whole-table"."""
    privacy_left: float | None = None
    """What the ledger's account has left, or None in a simulation."""

    def to_json(self) -> dict[str, Any]:
        """The fields, as values that JSON can hold."""
        return asdict(self)

    def __str__(self) -> str:
        estimate, low, high = rounded(self.estimate, self.low, self.high)
        left = "" if self.privacy_left is None else f", {self.privacy_left:.6g} left"
        return (
            f"{estimate or 'No estimate'}, between {low} and {high} with {100 * self.confidence:g}% "
            f"confidence: {self.covers}\n"
            f"Privacy: {self.privacy_spent:.3g} spent{left}. Rows read: {self.rows_read:,} ({self.estimator})"
        )


def rounded(estimate: float | None, low: float, high: float) -> tuple[str, ...]:
    """An estimate and its interval's ends as text, to three digits of its width. The ends go outwards."""
    places = max(2 - math.floor(math.log10(high - low or 1)), 0)
    low = math.floor(low * 10**places) / 10**places
    high = math.ceil(high * 10**places) / 10**places
    return tuple("" if each is None else f"{each:.{places}f}" for each in (estimate, low, high))


def check_request(
    statistic: Statistic, tolerance: float, confidence: float, estimator: str, known: Estimators = ESTIMATORS
) -> None:
    """Check those arguments of `estimate` that can be checked before the table is read.

    Raises:
        PrivgymError: if the estimator is unknown or does not suit the statistic, or a number is out of range.
    """
    if estimator not in known:
        others = ". The other estimators are for simulation only" * (known is ESTIMATORS)
        raise PrivgymError(f"unknown estimator {estimator!r}: choose from {', '.join(known)}{others}")
    check_confidence(confidence)
    check_tolerance(statistic, tolerance)
    if statistic.block_rows and estimator == "whole-table":
        raise PrivgymError("whole-table has no blocks for a function: use bpminer or gupt")


def check_confidence(confidence: float) -> None:
    """Raise PrivgymError if a confidence is out of range."""
    if not (is_finite(confidence) and 0.5 <= confidence < 1):
        raise PrivgymError(f"confidence must be at least 0.5 and below 1, such as 0.95, not {confidence!r}")


def check_tolerance(statistic: Statistic, tolerance: float) -> None:
    """Raise PrivgymError if a tolerance is out of range for the statistic's bounds."""
    if isinstance(statistic, Count) and statistic.rows is None:
        if not (is_finite(tolerance) and tolerance > 0):
            raise PrivgymError(f"a count's tolerance must be a number of rows above 0, not {tolerance!r}")
        return
    width = statistic.high - statistic.low
    if not (is_finite(tolerance) and _FINEST_TOLERANCE <= tolerance / width < 0.5):
        raise PrivgymError(
            f"tolerance must be at least {_FINEST_TOLERANCE * width:.3g}, and below {width / 2:g}, which is "
            f"half the range and needs no data, not {tolerance!r}"
        )


def estimate(
    table: Any,
    statistic: Statistic,
    tolerance: float,
    confidence: float,
    estimator: str,
    curator: Curator,
    known: Estimators = ESTIMATORS,
) -> Estimate:
    """Estimate a statistic of a table with differential privacy.

    Args:
        table: a Column, or what `as_column` takes. Only a function of blocks takes several columns.
        statistic: what to estimate.
        tolerance: the half-width to reach, in the statistic's own units.
        confidence: the chance that the interval holds the table's own value.
        estimator: a name in `known`.
        curator: pays for the releases, and makes them.
        known: the estimators to choose from.

    Returns:
        The interval and its cost. If the allowance ran out first, `met` is False.

    Raises:
        PrivgymError: for bad input, or a tolerance that is plainly out of reach. Nothing is charged.
        StorageError: if the curator has a ledger, and it is damaged or cannot be written.
    """
    table = _read_table(table, statistic)
    statistic = statistic.on_table(table)
    check_request(statistic, tolerance, confidence, estimator, known)
    width = statistic.high - statistic.low
    request = Request(table, known[estimator], curator, tolerance / width * (1 - 1e-9), 1 - confidence)
    if estimator in ("auto", "bpminer"):
        estimator = "bpminer" if _samples(estimator, request, statistic) else "whole-table"
        request = replace(request, estimator=known[estimator])
    rows = len(table) if issubclass(request.estimator, OnePass) else table.least_rows
    statistic.check(request)
    one_pass = request.estimator if issubclass(request.estimator, OnePass) else OnePass
    least = statistic.least_privacy(request, one_pass.sensitivity(rows))
    if least > curator.left * UNIT:
        raise PrivgymError(
            f"a tolerance of {tolerance:g} is out of reach: on {rows:,} rows it costs at least "
            f"{least:.3g}, and this call may spend {curator.left * UNIT:.3g}. Widen the tolerance, narrow "
            "the bounds, or raise --spend within what the budget has left. Nothing was charged"
        )
    found = statistic.interval(request)
    return Estimate(
        estimate=statistic.unscaled(found.estimate) if found.width < 1 else None,
        low=statistic.unscaled(found.low),
        high=statistic.unscaled(found.high),
        privacy_spent=round(curator.spent * UNIT, 9),
        rows_read=curator.rows_read,
        met=bool(found.width <= 2 * tolerance / width),
        confidence=confidence,
        covers=statistic.covers(request),
        estimator=estimator,
    )


def _read_table(table: Any, statistic: Statistic) -> Column:
    column = as_column(table)
    if column.first(0).ndim not in ((1, 2) if statistic.block_rows else (1,)):
        raise PrivgymError("the values must be one column. Only a function of a block takes several")
    if not column.least_rows:
        raise PrivgymError("the table has no rows")
    return column


def _samples(estimator: str, request: Request, statistic: Statistic) -> bool:
    """Whether "auto" or "bpminer" samples. Sampling saves rows, and one pass saves privacy.

    A function of blocks is always sampled. Otherwise, sampling must read at most a fifth of the rows and
    spend at most a fifth of the allowance. For "auto" it must also save time, on a large table that has not
    been scanned. The choice uses public numbers alone, so it assumes the largest possible variance.
    """
    if statistic.block_rows:
        return True
    draws, privacy = plan_batch(threshold(request.risk), request.tolerance, 0.25)
    draws *= 8 if isinstance(statistic, Quantile) else 2  # A statistic needs several intervals.
    rows = request.table.least_rows
    fits = 5 * draws <= rows and 5 * sampling_charge(draws, privacy, rows) <= request.curator.left
    saves_time = rows >= max(LARGE_TABLE, draws * request.table.draw_cost) and draws <= MOST_ROWS
    return fits and (saves_time or estimator == "bpminer")
