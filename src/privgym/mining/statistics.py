"""What can be estimated, and how intervals on block means are put together into an interval on it.

Whether a cell is empty is private too. So every row counts, and an empty cell takes a public value that
cancels.
"""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats, is_finite, read_whole
from privgym.mining.interval_estimators import IntervalEstimator, OnePass, Reading, affordable
from privgym.mining.intervals import to_units
from privgym.mining.mechanisms import GRID, Curator

Interval = tuple[float, float]

BLOCK_ROWS = 10
"""The rows of a function's block, unless the user says otherwise."""


@dataclass(frozen=True)
class Request:
    """One estimate, with the bounds scaled to [0, 1]."""

    table: Any
    estimator: type[IntervalEstimator]
    curator: Curator
    tolerance: float
    risk: float

    def meter(self, of: Callable[[Floats], Floats], risk: float, centre: float = 0.5) -> IntervalEstimator:
        return self.estimator(Reading(self.table, of), self.curator, risk, centre)


class Statistic(ABC):
    """Its bounds must be public, never read from the data. Values beyond them are clipped."""

    block_rows: int | None = None

    def __init__(self, bounds: Sequence[float] | None) -> None:
        if not (
            isinstance(bounds, Sequence | np.ndarray) and len(bounds) == 2 and all(map(is_finite, bounds))
        ):
            raise PrivgymError(f"bounds must be two finite numbers, a low and a high one, not {bounds!r}")
        self.low, self.high = map(float, bounds)
        if not 0 < self.high - self.low < math.inf:
            raise PrivgymError(
                f"the bounds are reversed, equal or too far apart: {self.low:g} must be below {self.high:g}"
            )
        self._clipped = f"clipped to [{self.low:g}, {self.high:g}]"

    def scaled(self, values: Floats) -> Floats:
        inside: Floats = values.astype(np.float64).clip(self.low, self.high)
        return (inside - self.low) / (self.high - self.low)

    def check(self, request: Request) -> None:  # noqa: B027
        """Fail on what is wrong whatever the cells hold, before anything is charged."""

    @abstractmethod
    def covers(self, request: Request) -> str:
        """The quantity that the interval is on, in words."""

    @abstractmethod
    def interval(self, request: Request) -> Interval: ...

    @abstractmethod
    def least_privacy(self, request: Request, sensitivity: float) -> float:
        """About the least that it could cost by whole passes, if one row moves a mean by `sensitivity`."""


class Mean(Statistic):
    """The mean of the filled cells."""

    def covers(self, request: Request) -> str:
        return f"the mean of the filled cells, {self._clipped}"

    def _filled_with(self, centre: float) -> Callable[[Floats], Floats]:
        """Its mean is centre + (the share of filled cells) × (their mean − centre)."""
        return lambda cells: np.where(np.isnan(cells), centre, self.scaled(cells))

    def least_privacy(self, request: Request, sensitivity: float) -> float:
        return _tail(0.9 * request.risk) * sensitivity / request.tolerance

    def interval(self, request: Request) -> Interval:
        if issubclass(request.estimator, OnePass) and request.estimator.is_laplace:
            return self._by_passes(request, request.estimator.sensitivity(len(request.table)))
        filled = request.meter(_is_filled, request.risk / 5)
        target = 0.1
        while filled.narrow(target, share=0.2) and filled.half_width > 0.15 * filled.estimate:
            target = max(target / 3, 0.12 * filled.estimate)
        share = min(max(filled.estimate, filled.half_width), 1.0)
        pilot = request.meter(self._filled_with(0.5), 0.3)  # It only places the centre, so it spends no risk.
        pilot.narrow(share * min(max(3 * request.tolerance, 0.03), 0.5), share=0.2)
        centre = min(max(0.5 + (pilot.estimate - 0.5) / share, 0.0), 1.0)
        value = request.meter(self._filled_with(centre), request.risk * 4 / 5, centre)

        def ends() -> Interval:
            shares = [min(max(end, 1e-300), 1.0) for end in filled.ends]
            return _span([centre + (end - centre) / share for end in value.ends for share in shares])

        paid = value.narrow(0.9 * request.tolerance * max(filled.ends[0], filled.ends[1] / 2))
        while paid and ends()[1] - ends()[0] > 2 * request.tolerance:
            from_filled = abs(value.estimate - centre) * filled.half_width / max(filled.estimate, 1e-300)
            estimator = filled if from_filled > value.half_width / 2 or not filled.ends[0] else value
            paid = estimator.narrow(0.8 * min(estimator.half_width, 1.0))
        return ends()

    def _by_passes(self, request: Request, sensitivity: float) -> Interval:
        """Release the sum around 1/2 and half the count of filled cells. One row moves the two by 1 in all.

        With the true mean m, the sum minus (m − 1/2) times the count is noise alone, which bounds m.
        """
        curator, rows, risk = request.curator, len(request.table), 0.9 * request.risk
        low, high, share = 0.0, 1.0, max(0.97 - 1.3 * request.tolerance, 0.5)
        while high - low > 2 * request.tolerance:
            tail = _tail(risk) * sensitivity
            privacy = min(tail / (request.tolerance * share), affordable(curator.left))
            if privacy * min(1.2 * share, 1.0) * (high - low) < 2 * tail or not curator.charge(
                to_units(privacy), rows
            ):
                break
            scale = sensitivity * rows / privacy
            centred = (
                curator.release(Reading(request.table, self._filled_with(0.5)).each_row(), scale) / rows - 0.5
            )
            count = curator.release(Reading(request.table, _is_filled).each_row(), 2 * scale) / rows
            if count > 6 * scale / rows:  # Or else there may be no filled cell, and no mean.
                first, last = _span(
                    [0.5 + (centred + side * (tail / privacy + 1 / GRID)) / count for side in (-1, 1)]
                )
                low, high = (first, last) if last - first < high - low else (low, high)
            share, risk = (
                min(max(count - 6 * scale / rows, count / 2, share / 10), share),
                min(risk, request.risk / 10) / 2,
            )
        return low, high


def _is_filled(cells: Floats) -> Floats:
    return (~np.isnan(cells)).astype(np.float64)


def _span(points: list[float]) -> Interval:
    return min(max(min(points), 0.0), 1.0), min(max(max(points), 0.0), 1.0)


def _tail(risk: float) -> float:
    """The size that a sum of two standard Laplace draws passes with this chance: (1 + t/2)·e⁻ᵗ = risk."""
    from scipy.special import lambertw

    return float(-lambertw(-2 * risk / math.e**2, -1).real - 2)


class Share(Mean):
    """The share of the filled cells that are above a number, or that equal one. True is 1."""

    def __init__(self, above: float | None = None, equals: float | None = None, condition: str = "") -> None:
        super().__init__((0, 1))
        if isinstance(equals, bool | np.bool_):
            equals = int(equals)
        if (above is None) == (equals is None) or not is_finite(equals if above is None else above):
            raise PrivgymError("a share takes one finite number: either above or equals")
        self._above, self._equals = (None if each is None else float(each) for each in (above, equals))
        self._condition = condition or (f"equal {equals:g}" if above is None else f"are above {above:g}")

    def covers(self, request: Request) -> str:
        return f"the share of the filled cells that {self._condition}"

    def scaled(self, values: Floats) -> Floats:
        hits: Floats = (values == self._equals if self._above is None else values > self._above).astype(
            np.float64
        )
        return hits


class Quantile(Statistic):
    """A quantile of the filled cells. A mean of block quantiles is not that, so it is found from shares."""

    def __init__(self, share: float, bounds: Sequence[float] | None) -> None:
        super().__init__(bounds)
        if not (is_finite(share) and 0 < share < 1):
            raise PrivgymError(f"a quantile must be above 0 and below 1, not {share!r}")
        self._share = float(share)

    def covers(self, request: Request) -> str:
        name = "median" if self._share == 0.5 else f"{self._share:g} quantile"
        return f"the {name} of the filled cells, {self._clipped}"

    def _steps(self, request: Request) -> int:
        return max(math.ceil(math.log(2 * request.tolerance, 2 / 3)), 0) + 1

    def least_privacy(self, request: Request, sensitivity: float) -> float:
        steps, gap = (
            self._steps(request),
            min(self._share, 1 - self._share),
        )  # No probe can be clearer than this.
        return steps * math.log(4 * steps / request.risk) * sensitivity / gap

    def interval(self, request: Request) -> Interval:
        """Probe two points until it is sure on which side of one the quantile lies. It cannot be at both."""
        low, high, share, target = 0.0, 1.0, self._share, 0.25
        risk = request.risk / (2 * self._steps(request))
        while high - low > 2 * request.tolerance:
            reach = max((high - low) * 2 / 3, 2 * request.tolerance * (1 - 1e-9))
            probes = {
                point: request.meter(self._at_most(point), risk, share)
                for point in (high - reach, low + reach)
            }
            before = low, high
            while (low, high) == before:
                for point, estimator in probes.items():
                    paid = estimator.narrow(target)
                    if estimator.estimate - estimator.half_width > share:
                        high = point
                    elif estimator.estimate + estimator.half_width < share:
                        low = point
                    if not paid:
                        return low, high
                    if (low, high) != before:
                        break
                else:
                    target *= 0.6
        return low, high

    def _at_most(self, point: float) -> Callable[[Floats], Floats]:
        """Its mean is above the quantile's share only if that of the filled cells is."""
        return lambda cells: np.where(np.isnan(cells), self._share, self.scaled(cells) <= point)


class BlockFunction(Statistic):
    """The mean of a user's function of a block of rows. The function must keep no state, and show nothing.

    Where it raises, or returns NaN or no number, the block counts as the middle of the bounds, since an error
    would tell of the block. So that this hides no mistake, the function is first tried on made-up blocks.
    """

    block_rows: int

    def __init__(
        self, function: Callable[[Any], float], bounds: Sequence[float] | None, block_rows: int = BLOCK_ROWS
    ) -> None:
        super().__init__(bounds)
        self._function = function
        self._name = getattr(function, "__name__", "the function")
        self.block_rows = read_whole("block_rows", block_rows, least=1)

    def check(self, request: Request) -> None:
        """Refuse a function that gives a number for no made-up block, or names what does not exist."""
        rows = self.block_rows
        if issubclass(request.estimator, OnePass):
            rows = len(request.table) // request.estimator.blocks(len(request.table))
        shape = (rows, *request.table.shape[1:])
        failures: list[BaseException] = []
        worked = False
        with warnings.catch_warnings(action="ignore"):
            for block in _made_up_blocks(shape, self.low, self.high):
                try:
                    self._value(block.astype(request.table.dtype))
                    worked = True
                except (Exception, SystemExit) as error:
                    failures.append(error.with_traceback(None))
        typos = [error for error in failures if isinstance(error, AttributeError | NameError | ImportError)]
        if typos or not worked:
            first = (typos or failures)[0]
            raise PrivgymError(
                f"{self._name} fails on {'a' if typos else 'every'} made-up block of shape {shape}: "
                f"{type(first).__name__}: {first}. It must return one number. If it has an answer only for "
                "rare blocks, let it return the middle of the bounds for the others. Nothing was charged"
            ) from first

    def covers(self, request: Request) -> str:
        blocks = f"blocks of {self.block_rows} rows drawn with replacement"
        if issubclass(request.estimator, OnePass):
            count = request.estimator.blocks(len(request.table))
            blocks = f"the {count:,} random blocks into which the rows were dealt"
        return f"the mean of {self._name}, {self._clipped}, over {blocks}; not its value on the whole table"

    def least_privacy(self, request: Request, sensitivity: float) -> float:
        rows = 1 if issubclass(request.estimator, OnePass) else 1.5 * self.block_rows
        return math.log(1 / request.risk) * sensitivity * rows / request.tolerance

    def interval(self, request: Request) -> Interval:
        estimator = request.estimator(
            Reading(request.table, self._values, self.block_rows), request.curator, request.risk
        )
        estimator.narrow(request.tolerance)
        return _span([*estimator.ends])

    def _values(self, blocks: Any) -> Floats:
        values = np.full(len(blocks), (self.low + self.high) / 2)
        with warnings.catch_warnings(action="ignore"):  # A warning would tell of the block.
            for index, block in enumerate(blocks):
                with suppress(Exception, SystemExit):
                    values[index] = self._value(block)
        return self.scaled(values)

    def _value(self, block: Floats) -> float:
        result = self._function(block)
        try:
            value = float(result)
        except (TypeError, ValueError):
            raise TypeError(f"it returned a {type(result).__name__}, not a number") from None
        if math.isnan(value):
            raise ValueError("it returned NaN")
        return value


def _made_up_blocks(shape: tuple[int, ...], low: float, high: float) -> Iterator[Floats]:
    """Blocks of many kinds and sizes of cell, since the bounds are on the function's result alone."""
    random = np.random.default_rng(0)
    spans = [(low, high)]
    for size in 10.0 ** np.arange(-3, 13):
        spans += [(0, size), (size, 3 * size), (-size, size), (-size, 0)]
    for start, stop in spans:
        block = random.uniform(start, stop, shape)
        yield block
        yield block.round()
        yield np.sort(block, axis=0)
        yield np.sort(block, axis=-1)
        if block.size > 1:
            yield np.where(np.arange(block.size).reshape(shape) % 2, math.nan, block)
    for value in (low, high, (low + high) / 2, *range(-1, 101)):
        yield np.full(shape, float(value))
