"""A prior: what everyone, the adversary included, believes about the target before any query.

A prior is given in the user's units, and kept as a distribution on [0, 1), which stands for the problem's
range. All that the audit and the strategies need of it is its distribution function, `below`, and its
support: the stretches in which a target can lie. `prior_reading` makes one from what a user gives.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.files import digest
from privgym.core.numbers import SLACK, Floats

MOST_BINS = 2**16
MOST_CUT_OFF = 0.5 + 1e-9
"""The greatest share of a prior that may lie outside the range."""

_MOST_NAMED_WEIGHTS = 8
_Z = 1.645  # The standard errors of a one-sided 95% confidence bound.
_SAME_WEIGHT = 1e-14  # Weights that differ by this share differ only by rounding.
_SAME_EDGE = 1e-12  # Bins whose edges are this near to those of equal bins count as equal.
_TABLE = np.linspace(0, 1, 1025)  # Where a smooth prior is checked, and its quantiles are bracketed.
_MOST_DIP = 1e-9  # A distribution function that comes from numerical integration may fall by so much.


class Prior(ABC):
    """A distribution of the target on [0, 1). It never changes. Its methods take numbers or arrays."""

    name: str
    """What verdicts call it."""
    support: Floats
    """The stretches in which a target can lie, from left to right, as a row of starts and a row of ends."""
    kinks: Floats | None = None
    """The points between which the density is constant, or None if it is smooth."""
    cut_off: float = 0.0
    """The share of what the user gave that lies outside the range."""
    is_uniform: bool = False
    """Whether it is known to be uniform on the whole range, so that a problem needs no prior."""
    sample_size: int = 0
    """The number of past values from which it was estimated, or 0 if it is known exactly."""
    grain: float = 0.0
    """For past values, the width of cells from 0 up, inside which it does not know where the mass lies."""

    @abstractmethod
    def below(self, points: Any) -> Any:
        """The chance that the target is below each point."""

    @abstractmethod
    def quantile(self, shares: Any) -> Any:
        """A point that has each share of the mass below it."""

    @abstractmethod
    def to_json(self) -> Any:
        """A value that JSON can hold, and from which `Problem` makes this prior again."""

    @abstractmethod
    def _identity(self) -> Hashable:
        """What equal priors share."""

    def mass(self, low: Any, high: Any) -> Any:
        """The chance that the target is in [low, high), which is 0 if `high` is not above `low`."""
        lower, upper = self.below(np.array(np.broadcast_arrays(low, high)))
        return np.maximum(upper - lower, 0.0)

    def share(self, start: Any, end: Any, low: Any, high: Any) -> Any:
        """The chance that a target in [low, high) is also in [start, end), or 0 if none is there."""
        least, most = self.below(np.array(np.broadcast_arrays(low, high)))
        first, last = self.below(np.array(np.broadcast_arrays(start, end)))
        inside = np.maximum(np.minimum(last, most) - np.maximum(first, least), 0.0)
        return inside / np.where(most > least, most - least, np.inf)

    def room(self, low: Any, high: Any) -> Any:
        """The length of the support inside [low, high). Far out in a tail, floats lose the mass, not this."""
        starts, ends = self.support
        lengths = np.concatenate([[0], np.cumsum(ends - starts)]).repeat(2)[1:-1]
        edges = self.support.T.ravel()
        return np.maximum(np.interp(high, edges, lengths) - np.interp(low, edges, lengths), 0.0)

    def sampling_error(self, level: int) -> float:
        """How far a chance of 1/L may lie above its share of the past values, or 0 if there are none."""
        return _Z * math.sqrt((level - 1) / self.sample_size) / level if self.sample_size else 0.0

    def sure_room(self) -> float:
        """A length on which there surely is mass, for a lower bound on the queries."""
        return float(self.room(0, 1))

    def trim(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Intervals without the empty stretches at their ends. One with no target becomes a point."""
        starts, ends = self.support
        # An overlap with a stretch that only rounding has made does not count.
        first = np.searchsorted(ends, low + SLACK / 4).clip(max=len(ends) - 1)
        last = (np.searchsorted(starts, high - SLACK / 4) - 1).clip(min=0)
        new_low = np.clip(starts[first], low, high)
        return new_low, np.clip(ends[last], new_low, high)

    def on_range(self, low: float, high: float) -> "Prior":
        """The prior for a problem with this range. By default its shape is stretched over it."""
        return self

    def stretchable(self) -> "Prior":
        """The same prior, in a form that keeps its shape on any range."""
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prior) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __deepcopy__(self, memo: dict[int, Any]) -> "Prior":
        return self

    def __repr__(self) -> str:
        return f"<Prior {self.name}>"


class BinnedPrior(Prior):
    """Bins that cover the range, with a constant density in each.

    Args:
        weights: the masses of the bins. They are finite, none is negative, and some are positive.
        source: where they come from, for its name.
        edges: those of the bins, which rise from 0 to 1. By default the bins are equal.
        cut_off: as in `Prior`.
        sample_size: as in `Prior`.
        grain: as in `Prior`.
    """

    def __init__(
        self,
        weights: Floats,
        source: str | None = None,
        edges: Floats | None = None,
        cut_off: float = 0.0,
        sample_size: int = 0,
        grain: float = 0.0,
    ) -> None:
        self.weights = weights
        self._source = source
        self.cut_off, self.sample_size, self.grain = cut_off, sample_size, grain
        equal = np.arange(len(weights) + 1) / len(weights)
        self._edges = None if edges is None or abs(edges - equal).max() < _SAME_EDGE else edges
        self.kinks: Floats = equal if self._edges is None else self._edges
        is_known = self._edges is None and not sample_size
        self.is_uniform = is_known and bool(np.ptp(weights) <= _SAME_WEIGHT * weights.max())
        cumulative = np.concatenate([[0], np.cumsum(weights / weights.max(), dtype=np.longdouble)])
        self._below = (cumulative / cumulative[-1]).astype(float)
        changes = np.diff(weights > 0, prepend=False, append=False)
        self.support = self.kinks[changes].reshape(-1, 2).T
        if len(weights) <= _MOST_NAMED_WEIGHTS and not source and self._edges is None:
            self.name = f"weights({', '.join(f'{weight:g}' for weight in weights)})"
        else:
            self.name = f"{source or 'weights'} in {len(weights):,} bins ({digest(weights.tolist())[:6]})"

    def below(self, points: Any) -> Any:
        return np.interp(points, self.kinks, self._below)

    def quantile(self, shares: Any) -> Any:
        shares = np.clip(shares, 0, np.nextafter(1, 0))
        index = np.searchsorted(self._below, shares, side="right") - 1  # So it is never an empty bin's.
        inside = (shares - self._below[index]) / (self._below[index + 1] - self._below[index])
        start, end = self.kinks[index], self.kinks[index + 1]
        points = (
            (index + inside) / len(self.weights) if self._edges is None else start + inside * (end - start)
        )
        return np.minimum(points, np.nextafter(end, 0))

    def to_json(self) -> Any:
        edges = None if self._edges is None else self._edges.tolist()
        fields = {"source": self._source, "weights": self.weights.tolist(), "edges": edges}
        fields |= {name: getattr(self, name) for name in ("cut_off", "sample_size", "grain")}
        return {name: value for name, value in fields.items() if value}

    def _identity(self) -> Hashable:
        return bytes(self._below), bytes(self.kinks), self.sample_size, self.grain


class SmoothPrior(Prior):
    """A continuous distribution of SciPy's, given that the target is inside the range.

    Args:
        distribution: a frozen distribution such as `scipy.stats.norm(50, 15)`, or one of SciPy's newer kind.
        name: what verdicts call it.
        text: the "NAME:PARAMETERS" that makes it again, or None if there is none.
        low: the start of the range.
        high: its end.

    Raises:
        PrivgymError: if its parameters are invalid, or it has no mass in the range.
    """

    def __init__(self, distribution: Any, name: str, text: str | None, low: float, high: float) -> None:
        self.name = name
        self.text = text
        self._distribution = distribution
        self._range = low, high
        self._stretches = False
        try:
            self._is_upper_tail = bool(distribution.cdf(low) > 0.5)
            table = self._cumulative(_TABLE)
            ends = (np.array(distribution.support(), float).reshape(2, 1) - low) / (high - low)
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise PrivgymError(f"the prior {name} is not one distribution of one number: {error}") from error
        if not np.isfinite(table).all():
            raise PrivgymError(f"the prior {name} gives NaN: check its parameters")
        self._start = table[0]
        self._total = table[-1] - table[0]
        if (np.diff(table) < -_MOST_DIP * abs(self._total)).any():
            raise PrivgymError(f"the prior {name} has negative mass: its distribution function falls")
        if self._total < np.finfo(float).tiny / SLACK:
            raise PrivgymError(f"the prior {name} has no mass from {low:g} to {high:g}: check the range")
        self.support = ends.clip(0, 1)
        self.is_uniform = name.startswith("uniform(") and bool(self.room(0, 1) == 1)
        self.cut_off = max(1 - float(self._total), 0.0)

    def sure_room(self) -> float:
        """A distribution that is not one of SciPy's own, such as a mixture, may have gaps in its support."""
        if self.text:
            return super().sure_room()
        has_mass = np.diff(self.below(np.linspace(0, 1, MOST_BINS + 1))) > 0
        return float((has_mass[:-2] & has_mass[1:-1] & has_mass[2:]).sum() / MOST_BINS)

    def _cumulative(self, points: Any) -> Any:
        """The distribution function, up to a constant. In an upper tail, it keeps its digits."""
        low, high = self._range
        values = low + (high - low) * np.clip(points, 0, 1)
        distribution = self._distribution
        with np.errstate(all="ignore"):
            if not self._is_upper_tail:
                return distribution.cdf(values)
            return -(distribution.sf if hasattr(distribution, "sf") else distribution.ccdf)(values)

    def below(self, points: Any) -> Any:
        return (self._cumulative(points) - self._start) / self._total

    @cached_property
    def _table(self) -> tuple[Floats, Floats]:
        """Points that cover the support, and the mass below each."""
        start, end = self.support[:, 0]
        points = start + (end - start) * _TABLE
        return points, np.maximum.accumulate(self.below(points))

    def quantile(self, shares: Any) -> Any:
        from scipy.optimize.elementwise import find_root

        points, below = self._table
        shares = np.clip(shares, below[0], np.nextafter(below[-1], 0))
        index = np.searchsorted(below, shares, side="right") - 1
        bracket = points[index], points[index + 1]
        tolerances: Any = {"xatol": SLACK / 64, "xrtol": SLACK / 2}
        solve: Any = find_root
        found = solve(
            lambda at, share: self.below(at) - share, bracket, args=(shares,), tolerances=tolerances
        )
        return np.minimum(np.where(found.success, found.x, bracket[0]), np.nextafter(1, 0))

    def on_range(self, low: float, high: float) -> Prior:
        """The distribution stays where it is, and the new range cuts it off."""
        if self._stretches or (low, high) == self._range:
            return self
        return SmoothPrior(self._distribution, self.name, self.text, low, high)

    def stretchable(self) -> Prior:
        stretching = copy.copy(self)
        stretching._stretches = True
        return stretching

    def to_json(self) -> Any:
        """Its text. Without one it is its name, which `Problem` refuses with the reason."""
        return {"tail": self.text} if self.cut_off > MOST_CUT_OFF else self.text or f"<{self.name}>"

    def _identity(self) -> Hashable:
        return self.text or id(self._distribution), self._range
