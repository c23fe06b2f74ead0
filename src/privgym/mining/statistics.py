"""The statistics that can be estimated, each reduced to confidence intervals on means of values in [0, 1].

A statistic's bounds are scaled to [0, 1]. Whether a cell is empty is private too, so no row may be dropped.
An empty cell takes a public value instead, whose effect is then undone.

Mean and share. Let a share F of the cells be filled, with the mean θ. With a centre c in the empty cells, the
column's mean is m = c + F(θ − c). So θ = c + (m − c)/F, and intervals on m and on F give one on θ. A cheap
pilot estimate first puts c near θ, so that F need only be known roughly. An estimator that reads the whole
table releases a sum and a count together instead: see `Mean._by_passes`.

Quantile. A mean of the blocks' quantiles is not the table's. So the quantile p is found by a search, which
asks whether the share of cells at or below a point is more than p or less. That cannot be decided at the
quantile itself, so two points are tested at once. Whichever is decided first removes at least a third of the
range, or ends the search:

    low ├─────────────a─────────────b─────────────┤ high
                      ├───────────────────────────┤        if less than p is at or below a
        ├───────────────────────────┤                      if more than p is at or below b

One pass first tries `quantile_windows`, which costs far less, and searches only if that fails.

Count. It is the share of the rows that count, times the number of rows, which is public.

Function. A user's function gives each block a value, and the interval is on the mean of those values.

The risk is split among the intervals that a result rests on. docs/mining-proofs.md has the details.
"""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats, Masks, is_finite, read_whole
from privgym.core.tables.columns import Column
from privgym.mining import quantile_windows
from privgym.mining.interval_estimators import IntervalEstimator, OnePass, Reading, affordable
from privgym.mining.intervals import COUNT_GUARD, TAIL_GUARD, confine, to_units, two_laplace_tail
from privgym.mining.mechanisms import GRID, Curator

BLOCK_ROWS = 10
"""The rows of a function's block, unless the user says otherwise."""

_ZEROS = np.zeros(2**18)  # np.fmax is three times as fast with an array as with a number.


class Interval(NamedTuple):
    """A confidence interval and the noisy value that it lies around, with the bounds scaled to [0, 1]."""

    low: float = 0.0
    high: float = 1.0
    estimate: float = 0.5

    @property
    def width(self) -> float:
        return self.high - self.low


@dataclass(frozen=True)
class Request:
    """What a statistic needs to make one estimate."""

    table: Column
    estimator: type[IntervalEstimator]
    curator: Curator
    tolerance: float
    """The half-width to reach, as a share of the distance between the bounds."""
    risk: float
    """The chance that the final interval may miss."""

    def mean_of(
        self, values_of: Callable[[Floats], Floats], risk: float, centre: float = 0.5
    ) -> IntervalEstimator:
        """A new interval on the mean of a value in [0, 1] for each cell. Narrowing it is what costs."""
        return self.estimator(Reading(self.table, values_of), self.curator, risk, centre)

    def interval(self, low: float, high: float, estimate: float | None = None) -> Interval:
        """An interval that is confined to the bounds, with its estimate, by default its middle."""
        low, high = confine(low, high, self.tolerance)
        return Interval(low, high, (low + high) / 2 if estimate is None else min(max(estimate, low), high))

    def narrowed(self, estimator: IntervalEstimator) -> Interval:
        """The interval of one estimator, once it is within the tolerance or the allowance has run out."""
        estimator.narrow(self.tolerance)
        middle, half_width = estimator.estimate, estimator.half_width
        return self.interval(middle - half_width, middle + half_width, middle)


class Statistic(ABC):
    """A quantity of a table that can be estimated with differential privacy.

    Args:
        bounds: a low and a high number, to which values are clipped. They must be public, and never read
            from the data.

    Raises:
        PrivgymError: unless the bounds are two finite numbers in ascending order.
    """

    block_rows: int | None = None
    """The rows in a block, for a function of blocks. None for a statistic of single cells."""

    def __init__(self, bounds: Sequence[float] | None) -> None:
        if not (
            isinstance(bounds, Sequence | np.ndarray) and len(bounds) == 2 and all(map(is_finite, bounds))
        ):
            raise PrivgymError(f"bounds must be two finite numbers, a low and a high one, not {bounds!r}")
        self.low, self.high = map(float, bounds)
        if not 1e-290 < self.high - self.low < math.inf:
            raise PrivgymError(
                f"the bounds are reversed, equal or too far apart: {self.low:g} must be below {self.high:g}"
            )
        self._clipped = f"clipped to [{self.low:g}, {self.high:g}]"

    def scaled(self, values: Floats) -> Floats:
        """Clip values to the bounds, and scale them to [0, 1]."""
        inside: Floats = values.astype(np.float64).clip(self.low, self.high)
        return (inside - self.low) / (self.high - self.low)

    def unscaled(self, share: float) -> float:
        """The number that lies this share of the way from the low bound to the high one."""
        return self.high if share >= 1 else self.low + (self.high - self.low) * float(share)

    def on_table(self, table: Column) -> Self:
        """The statistic with the bounds that it has on a table. Only those of a count depend on it."""
        return self

    def check(self, request: Request) -> None:  # noqa: B027
        """Raise PrivgymError for a fault that does not depend on the cells. It runs before any charge."""

    @abstractmethod
    def covers(self, request: Request) -> str:
        """The quantity that the interval is on, in words."""

    @abstractmethod
    def interval(self, request: Request) -> Interval:
        """Spend privacy on a confidence interval, with the bounds scaled to [0, 1].

        It is wider than the tolerance if the allowance runs out.
        """

    @abstractmethod
    def least_privacy(self, request: Request, sensitivity: float) -> float:
        """Roughly the least that whole passes would cost, if one row moves a mean by `sensitivity`."""


class Mean(Statistic):
    """The mean of the filled cells, each clipped to `bounds`."""

    def covers(self, request: Request) -> str:
        return f"the mean of the filled cells, {self._clipped}"

    def _filled_with(self, centre: float) -> Callable[[Floats], Floats]:
        """The function that scales cells, and puts `centre` into the empty ones."""
        return lambda cells: np.where(np.isnan(cells), centre, self.scaled(cells))

    def totals(self, chunks: Iterable[Floats]) -> tuple[int, int]:
        """The sum of the scaled cells, with 1/2 for an empty one, and the number that are filled.

        Both are in steps of 1/GRID. A chunk may have at most 2¹⁸ cells. Its sum in floats is then exact.
        """
        total = 0
        filled = 0
        for cells in chunks:
            of_filled, empty = self._sum_and_empty(cells)
            total += of_filled + empty * GRID // 2
            filled += len(cells) - empty
        return total, filled * GRID

    def _sum_and_empty(self, cells: Floats) -> tuple[int, int]:
        """The filled cells' sum on the grid, and the number of empty ones. A pass spends its time here."""
        steps = cells.clip(self.low, self.high, dtype=np.float64)
        if self.low:
            steps -= self.low
        steps *= GRID / (self.high - self.low)
        total = np.rint(steps, out=steps).sum()
        if not math.isnan(total):
            return int(total), 0
        empty = int(np.count_nonzero(np.isnan(steps)))
        return int(np.fmax(steps, _ZEROS[: len(steps)], out=steps).sum()), empty

    def least_privacy(self, request: Request, sensitivity: float) -> float:
        return (two_laplace_tail(0.9 * request.risk) + TAIL_GUARD) * sensitivity / request.tolerance

    def interval(self, request: Request) -> Interval:
        if issubclass(request.estimator, OnePass) and request.estimator.is_laplace:
            return self._by_passes(request, request.estimator.sensitivity(len(request.table)))

        # F, the share of filled cells, to within 15% of itself.
        filled = request.mean_of(_is_filled, request.risk / 5)
        target = 0.1
        while filled.narrow(target, share=0.2) and filled.half_width > 0.15 * filled.estimate:
            target = max(target / 3, 0.12 * filled.estimate)
        filled_share = min(max(filled.estimate, filled.half_width), 1.0)

        # The centre c. Any centre gives a valid interval, so the pilot's risk is no part of the request's.
        pilot = request.mean_of(self._filled_with(0.5), 0.3)
        pilot.narrow(filled_share * min(max(3 * request.tolerance, 0.03), 0.5), share=0.2)
        centre = min(max(0.5 + (pilot.estimate - 0.5) / filled_share, 0.0), 1.0)

        # m, the mean of the column with the centre in its empty cells.
        column = request.mean_of(self._filled_with(centre), request.risk * 4 / 5, centre)
        reached = column.narrow(0.9 * request.tolerance * max(filled.low, filled.high / 2))

        while True:  # Narrow whichever of F and m adds more to the width.
            shares = [min(max(end, 1e-300), 1.0) for end in (filled.low, filled.high)]
            means = (column.estimate - column.half_width, column.estimate + column.half_width)
            ends = [centre + (mean - centre) / share for mean in means for share in shares]
            if not (reached and max(ends) - min(ends) > 2 * request.tolerance):
                filled_share = min(max(filled.estimate, shares[0]), shares[1])
                return request.interval(
                    min(ends), max(ends), centre + (column.estimate - centre) / filled_share
                )
            from_filled = abs(column.estimate - centre) * filled.half_width / max(filled.estimate, 1e-300)
            estimator = filled if from_filled > column.half_width / 2 or not filled.low else column
            reached = estimator.narrow(0.8 * min(estimator.half_width, 1.0))

    def _by_passes(self, request: Request, sensitivity: float) -> Interval:
        """The interval from whole passes, which each release a sum and a count for the price of one.

        The sum is of the filled cells' distances above 1/2, and the count is of those cells. One row moves
        the sum and half the count by at most 1 in all, so the count gets twice the noise. For the true mean
        θ, the sum minus (θ − 1/2) times the count is noise alone, and a bound on that noise bounds θ.

        Without a filter, the first pass assumes that most cells are filled. If they are not, further passes
        spend more. A pass is guarded (see `intervals.COUNT_GUARD`) if the allowance may not pay for another.
        """
        curator = request.curator
        rows = len(request.table)
        total, count = self.totals(request.table.chunks())
        risk = 0.9 * request.risk  # The later passes share the last tenth.
        assumed_filled = max(0.97 - 1.3 * request.tolerance, 0.5)
        if request.table.is_filtered:
            assumed_filled *= _least_filled(request, count, sensitivity)
        best = Interval()
        while best.width > 2 * request.tolerance:
            tail, guard = two_laplace_tail(risk) * sensitivity, 0.0
            if 5 * tail / (request.tolerance * assumed_filled) > affordable(curator.left):
                tail, guard = tail + TAIL_GUARD * sensitivity, COUNT_GUARD * sensitivity
            privacy = min((tail / request.tolerance + guard) / assumed_filled, affordable(curator.left))
            too_noisy = privacy * min(1.2 * assumed_filled, 1.0) * best.width < 2 * tail
            if too_noisy or not curator.charge(to_units(privacy), rows):
                break
            scale = sensitivity * rows / privacy
            centred = curator.release(total, scale) / rows - 0.5
            filled = curator.release(count, 2 * scale) / rows
            filled_margin = 6 * scale / rows
            if filled > filled_margin:  # Or else there may be no filled cell, and no mean.
                error = tail / privacy + 1 / GRID
                low, high = (0.5 + (centred + side * error) / (filled - guard / privacy) for side in (-1, 1))
                best = min(
                    best, request.interval(low, high, 0.5 + centred / filled), key=lambda each: each.width
                )
            assumed_filled = min(max(filled - filled_margin, filled / 2, assumed_filled / 10), assumed_filled)
            risk = min(risk, request.risk / 10) / 2
        return best


def _least_filled(request: Request, count: int, sensitivity: float) -> float:
    """About the least share of the cells that a filter leaves, from ever finer releases of their `count`.

    It only sizes the passes, so it takes no risk. It spends at most a third of the allowance.
    """
    curator = request.curator
    rows = len(request.table)
    most = curator.left // 4
    noise = max(min(2 * request.tolerance, 1 / 32), sensitivity / max(affordable(most), 1e-300))
    filled = 1.0
    while to_units(sensitivity / noise) <= most and curator.charge(to_units(sensitivity / noise), rows):
        filled = min(max(curator.release(count, noise * rows) / rows - 2 * noise, noise / 2), 1.0)
        if filled > 6 * noise:
            break
        noise /= 4
    return filled


def _is_filled(cells: Floats) -> Floats:
    return (~np.isnan(cells)).astype(np.float64)


class Share(Mean):
    """The share of the filled cells that are above a number, or that equal one.

    Args:
        above: count the cells above this number.
        equals: or count those that equal this one. True is 1, and False is 0.
        condition: words for the condition in the result, in place of the usual ones.

    Raises:
        PrivgymError: unless exactly one of `above` and `equals` is given, and it is a finite number.
    """

    def __init__(self, above: float | None = None, equals: float | None = None, condition: str = "") -> None:
        super().__init__((0, 1))
        if isinstance(equals, bool | np.bool_):
            equals = int(equals)
        if (above is None) == (equals is None) or not is_finite(equals if above is None else above):
            raise PrivgymError("a share takes one finite number: either above or equals")
        self._above = None if above is None else float(above)
        self._equals = None if equals is None else float(equals)
        self._condition = condition or (f"equal {equals:g}" if above is None else f"are above {above:g}")

    def covers(self, request: Request) -> str:
        return f"the share of the filled cells that {self._condition}"

    def scaled(self, values: Floats) -> Floats:
        """1 for each value that meets the condition, and 0 for the others."""
        return self._hits(values).astype(np.float64)

    def _hits(self, values: Floats) -> Masks:
        hits: Masks = values == self._equals if self._above is None else values > self._above
        return hits

    def _sum_and_empty(self, cells: Floats) -> tuple[int, int]:
        return int(np.count_nonzero(self._hits(cells))) * GRID, int(np.count_nonzero(np.isnan(cells)))


class Count(Share):
    """The number of rows that read as 1, in a column of ones and zeros with no empty cell.

    Its bounds are 0 and the table's rows, so until `on_table` has set those, they stand for nothing.
    """

    def __init__(self, rows: int | None = None) -> None:
        super().__init__(equals=1)
        self.rows = rows
        self.high = float(rows or 1)

    def on_table(self, table: Column) -> Self:
        return type(self)(len(table))

    def covers(self, request: Request) -> str:
        return "the number of rows"

    def least_privacy(self, request: Request, sensitivity: float) -> float:
        return math.log(2 / request.risk) * sensitivity / request.tolerance

    def interval(self, request: Request) -> Interval:
        return request.narrowed(request.mean_of(self.scaled, request.risk))


class Quantile(Statistic):
    """A quantile of the filled cells.

    Args:
        share: the share of the cells that lie below it, such as 0.5 for the median.
        bounds: as for any Statistic.

    Raises:
        PrivgymError: unless the share is above 0 and below 1, and the bounds are valid.
    """

    def __init__(self, share: float, bounds: Sequence[float] | None) -> None:
        super().__init__(bounds)
        if not (is_finite(share) and 0 < share < 1):
            raise PrivgymError(f"a quantile must be above 0 and below 1, not {share!r}")
        self.level = float(share)

    def covers(self, request: Request) -> str:
        name = "median" if self.level == 0.5 else f"{self.level:g} quantile"
        return f"the {name} of the filled cells, {self._clipped}"

    def _steps(self, request: Request) -> int:
        """The most steps of the search, each of which leaves at most two thirds of the range."""
        return max(math.ceil(math.log(2 * request.tolerance, 2 / 3)), 0) + 1

    def least_privacy(self, request: Request, sensitivity: float) -> float:
        gap = min(self.level, 1 - self.level)  # The distance from p to the nearer of 0 and 1.
        if self._tries_windows(request):
            return quantile_windows.MARGIN_PER_PRIVACY * sensitivity / gap
        steps = self._steps(request)
        return steps * math.log(4 * steps / request.risk) * sensitivity / gap

    def margins(self, chunks: Iterable[Floats], tolerance: float) -> list[int]:
        """The exact `window_margins` of some cells, for a tolerance that is a share of the range."""
        return quantile_windows.window_margins(map(self.scaled, chunks), self.level, tolerance)

    def _tries_windows(self, request: Request) -> bool:
        return request.estimator is OnePass and request.tolerance >= quantile_windows.FINEST_TOLERANCE

    def interval(self, request: Request) -> Interval:
        if not self._tries_windows(request):
            return self._by_search(request, request.risk)
        filled = 1.0
        if request.table.is_filtered:
            rows = len(request.table)
            filled = _least_filled(request, Reading(request.table, _is_filled).total, 1 / rows)
            if filled * rows * affordable(request.curator.left) < quantile_windows.MARGIN_PER_PRIVACY:
                return Interval()  # So that a misspelt value does not spend the whole allowance.
        by_windows = self._by_windows(request, 0.8 * request.risk, filled)
        return by_windows or self._by_search(request, 0.2 * request.risk)

    def _by_windows(self, request: Request, risk: float, filled: float) -> Interval | None:
        """Try with ever more privacy, from two thirds of the allowance. The cells are read only once.

        The first try is sized for a share of the cells that is `filled`.
        """
        curator = request.curator
        rows = len(request.table)
        margins = self.margins(request.table.chunks(), request.tolerance)
        privacy = quantile_windows.MARGIN_PER_PRIVACY / (
            quantile_windows.usual_margin(self.level, request.tolerance) * filled * rows
        )
        kept = curator.left // 3  # For the search, which gives some interval whatever the cells.
        privacy = min(privacy, affordable(curator.left - kept))
        while 0 < privacy <= affordable(curator.left - kept) and curator.charge(to_units(privacy), rows):
            risk /= 2
            scale, choice_scale = quantile_windows.noise_scales(privacy)
            window, margin = quantile_windows.release_window(margins, scale, choice_scale, curator)
            if margin > quantile_windows.doubt(risk, scale, rows, is_sample=False):
                return request.interval(*quantile_windows.window_ends(window, request.tolerance))
            privacy *= 2.5
        return None

    def _by_search(self, request: Request, risk: float) -> Interval:
        low, high = 0.0, 1.0
        target = 0.25  # The half-width of the tests. It shrinks whenever neither point is decided.
        risk /= 2 * self._steps(request)
        while high - low > 2 * request.tolerance:
            kept_width = max((high - low) * 2 / 3, 2 * request.tolerance * (1 - 1e-9))
            estimators = {
                point: request.mean_of(self._at_most(point), risk, self.level)
                for point in (high - kept_width, low + kept_width)
            }
            before = low, high
            while (low, high) == before:
                for point, estimator in estimators.items():
                    reached = estimator.narrow(target)
                    if estimator.estimate - estimator.half_width > self.level:
                        high = point
                    elif estimator.estimate + estimator.half_width < self.level:
                        low = point
                    if not reached:
                        return request.interval(low, high)
                    if (low, high) != before:
                        break
                else:
                    target *= 0.6
        return request.interval(low, high)

    def _at_most(self, point: float) -> Callable[[Floats], Floats]:
        """The function that gives 1 for a cell at or below `point`, 0 for one above, and p for an empty one.

        The empty cells pull its mean towards p, but never past it, so they cannot change a test's outcome.
        """
        return lambda cells: np.where(np.isnan(cells), self.level, self.scaled(cells) <= point)


class BlockFunction(Statistic):
    """The mean of a user's function of a block of rows.

    Where the function raises, or returns NaN or no number, the block counts as the middle of the bounds,
    since an error would reveal something about the block. So that this hides no mistake, the function is
    first tried on made-up blocks.

    Args:
        function: takes one block, as an array with NaN for empty cells, and returns a number. It must keep
            no state, and print nothing.
        bounds: its results are clipped to these.
        block_rows: the rows in each sampled block.

    Raises:
        PrivgymError: if the bounds are not valid, or `block_rows` is not a whole number of at least 1.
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
        """Refuse a function that gives a number for no made-up block, or names what does not exist.

        Under a filter, any block may be empty, so it must give a number for such a block too.
        """
        rows = self.block_rows
        if issubclass(request.estimator, OnePass):
            rows = len(request.table) // request.estimator.blocks(len(request.table))
        no_rows = request.table.first(0)
        shape = (rows, *no_rows.shape[1:])
        failures: list[BaseException] = []
        worked = False
        with warnings.catch_warnings(action="ignore"):
            for block in _made_up_blocks(shape, self.low, self.high):
                try:
                    self._value(block.astype(no_rows.dtype))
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
        if request.table.is_filtered:
            with warnings.catch_warnings(action="ignore"):
                try:
                    self._value(np.full(shape, math.nan))
                except (Exception, SystemExit) as error:
                    raise PrivgymError(
                        f"a filter leaves NaN in the rows that do not match, and {self._name} gives no "
                        "number for a block of only those, which would count as the middle of the bounds. "
                        "Let it pass over NaN, and say what an empty block is worth. Nothing was charged"
                    ) from error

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
        reading = Reading(request.table, self._values, self.block_rows)
        return request.narrowed(request.estimator(reading, request.curator, request.risk))

    def _values(self, blocks: Any) -> Floats:
        """Each block's value, scaled to [0, 1]. No error or warning gets out, as it would reveal the data."""
        values = np.full(len(blocks), (self.low + self.high) / 2)
        with warnings.catch_warnings(action="ignore"):
            for index, block in enumerate(blocks):
                with suppress(Exception, SystemExit):
                    values[index] = self._value(block)
        return self.scaled(values)

    def _value(self, block: Floats) -> float:
        """The function's result for one block. Raises if that is NaN or no number."""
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
