"""The private search problem of Xu (2018), in any units, and its harder models."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

from privgym.core.errors import PrivgymError
from privgym.core.numbers import (
    SLACK,
    Number,
    ceil_log2,
    floor_log2,
    read_fraction,
    read_whole,
    short_fraction,
)
from privgym.search.prior_reading import read_prior
from privgym.search.prior_windows import best_guess_under
from privgym.search.priors import Prior
from privgym.search.windows import BestGuess, Piece

FINEST_EPSILON = Fraction(1, 2**48)
MOST_DIMENSIONS = 4
MOST_CELLS = 1024
"""The most cells of a grid, on which every noisy search runs."""
MOST_QUERIES = 1024
"""The most queries in an episode of an environment."""
MOST_CELLS_UNDER_PRIOR = 2**16
"""The most times that ε fits into the range under a prior, where the audit has to list every leaf."""

DEFAULT_EPSILON = "1/64 of the range"
DEFAULT_DELTA = "1/16 of the range"
_LARGEST_END = 10**100
_SPARE_DIGITS = 3  # A decimal counts as short if it has so many digits fewer than floats resolve.
_LEAST_CUT_OFF = 1e-6  # A smaller share of a prior outside the range is not worth a word.
_PRIOR_ROUNDING = 1e-12  # A window that holds 1/L of the prior may seem to hold so much more.


@dataclass(frozen=True, init=False, repr=False)
class Problem:
    """Find a target to within ε/2, while no adversary gets within δ/2 more than 1/L of the time.

    By default the target is uniform on [0, 1), and any ε ≤ δ ≤ 1/L is valid. Numbers may be given as text,
    such as "1/64" or "2^-6", and are kept as exact fractions. `noise`, `watched` and `dimensions` each give a
    harder model. They cannot be combined with each other, or with a range or a prior.

    Args:
        epsilon: ε, the width of the interval around the estimate that must hold the target. At least 2⁻⁴⁸
            of the range, under a prior 2⁻¹⁶ of it, and under noise 1/1024.
        delta: δ, the width of the window that the adversary guesses.
        level: L, the level of privacy.
        noise: the chance that a response is wrong, below 1/2.
        watched: the chance that the adversary sees each query. It knows which steps it missed.
        dimensions: the number of axes, at most 4. Each query asks about one axis, and the estimate and the
            guess must be close on every axis. δ may then be up to 1/⌈L^(1/d)⌉.
        accuracy: under noise, how often the estimate must be within ε/2, from 0.5 to 0.999 and by default
            0.95. Without noise it is 1.
        low: the start of the target's range. ε, δ, queries and estimates are all in its units.
        high: the end of that range, which is not part of it.
        prior: the target's distribution in the range, which the adversary knows too. It is a continuous SciPy
            distribution, `past_values(...)`, `bin_weights(...)`, the result of `numpy.histogram`, a CSV or
            Parquet file of past values, or text such as "lognorm:0.5,scale=100", "weights:1,4,2,1" or
            "sales.csv:price". None is uniform.

    Raises:
        PrivgymError: if a value is out of range, two harder models are combined, or the prior is invalid,
            lies mostly outside the range, or gives the target away before any query.
    """

    epsilon: Fraction
    delta: Fraction
    level: int
    noise: Fraction
    watched: Fraction
    dimensions: int
    accuracy: Fraction
    low: Fraction
    high: Fraction
    prior: Prior | None

    def __init__(
        self,
        epsilon: Number = DEFAULT_EPSILON,
        delta: Number = DEFAULT_DELTA,
        level: int = 4,
        noise: Number = 0,
        watched: Number = 1,
        dimensions: int = 1,
        accuracy: Number | None = None,
        low: Number = 0,
        high: Number = 1,
        prior: object = None,
    ) -> None:
        for name, value in {"low": low, "high": high}.items():
            object.__setattr__(self, name, read_fraction(name, value))
        if not -_LARGEST_END < self.low < self.high < _LARGEST_END:
            raise PrivgymError(
                f"the range from {low} to {high} is reversed, empty or too large: low must be below high, "
                "and both within ±1e100"
            )
        for name, value in {"epsilon": epsilon, "delta": delta}.items():
            object.__setattr__(self, name, self._read_width(name, value))
        for name, value in {"noise": noise, "watched": watched}.items():
            object.__setattr__(self, name, read_fraction(name, value))
        for name, value in {"level": level, "dimensions": dimensions}.items():
            object.__setattr__(self, name, read_whole(name, value, least=1))
        if accuracy is None:
            accuracy = "0.95" if self.noise else 1
        object.__setattr__(self, "accuracy", read_fraction("accuracy", accuracy))
        self._check_model()
        scale = max(self.span, -self.low, self.high)
        if not FINEST_EPSILON * scale <= self.epsilon < self.span:
            finest = "2^-48" if scale == 1 else f"{float(FINEST_EPSILON * scale):.3g}"
            raise PrivgymError(
                f"epsilon must be below {self.show(self.span)} and at least {finest}, the finest that floats "
                f"resolve, not {epsilon}"
            )
        if self.delta < self.epsilon:
            raise PrivgymError(
                f"epsilon ({epsilon}) must be at most delta ({delta}): lower epsilon or raise delta"
            )
        # A finer ε is refused under a prior, and would only make past values slow to read.
        resolution = float(max(self.epsilon, self.span / MOST_CELLS_UNDER_PRIOR))
        object.__setattr__(self, "prior", read_prior(prior, *self.range, resolution, float(self.delta)))
        if self.prior:
            self._check_prior(self.prior)
        if (self.prior or not self.is_unit) and (self.noise or self.watched < 1 or self.dimensions > 1):
            raise PrivgymError(
                "a range or a prior cannot be combined with noise, partial watching or several dimensions"
            )
        if self.delta * self.axis_level > self.span:
            what = "1/level" if self.dimensions == 1 else "one over each axis's share of the level"
            what += "" if self.is_unit else " of the range"
            most = f" to at most {self.span // self.delta}" * (
                self.dimensions == 1 and self.delta <= self.span
            )
            raise PrivgymError(
                f"delta ({delta}) must be at most {what} ({self.show(self.span / self.axis_level)}), or a "
                f"blind guess breaks privacy: lower delta, or level{most}"
            )

    def _read_width(self, name: str, value: Number) -> Fraction:
        if isinstance(value, str) and value.endswith(suffix := " of the range"):
            return read_fraction(name, value.removesuffix(suffix)) * self.span
        return read_fraction(name, value)

    def _check_prior(self, prior: Prior) -> None:
        if self.epsilon * MOST_CELLS_UNDER_PRIOR < self.span:
            raise PrivgymError(
                f"under a prior, epsilon must be at least 2^-16 of the range, which is "
                f"{float(self.span / MOST_CELLS_UNDER_PRIOR):.3g}, not {self.show(self.epsilon)}"
            )
        blind = self.blind_guess
        most = math.floor(1 / (blind.window_mass - _PRIOR_ROUNDING))
        if most < self.level:
            middle = self.from_unit(blind.window_start + self.window / 2)
            raise PrivgymError(
                f"the prior {prior.name} gives the target away: before any query, a guess of {middle:.4g} is "
                f"within delta/2 with chance {blind.window_mass:.3g}, which is above 1/{self.level}. The "
                f"greatest level that is possible is {most}: lower level, or delta"
            )

    def _check_model(self) -> None:
        if not 0 <= self.noise < Fraction(1, 2):
            raise PrivgymError(
                f"noise is the chance of a wrong response, from 0 to below 1/2, not {float(self.noise):g}"
            )
        if not 0 <= self.watched <= 1:
            raise PrivgymError(f"watched is a probability from 0 to 1, not {float(self.watched):g}")
        if self.noise and self.epsilon < Fraction(1, MOST_CELLS):
            raise PrivgymError(f"under noise there are at most {MOST_CELLS} cells: raise epsilon")
        if self.dimensions > MOST_DIMENSIONS:
            raise PrivgymError(f"there are at most {MOST_DIMENSIONS} dimensions, not {self.dimensions}")
        if bool(self.noise) + (self.watched < 1) + (self.dimensions > 1) > 1:
            raise PrivgymError(
                "noise, partial watching and several dimensions cannot be combined: choose one"
            )
        if not (Fraction(1, 2) <= self.accuracy <= Fraction(999, 1000) if self.noise else self.accuracy == 1):
            raise PrivgymError(
                f"accuracy is from 0.5 to 0.999 under noise, and 1 without, not {float(self.accuracy):g}"
            )

    @cached_property
    def model(self) -> str:
        """Its key in the table of search models: "basic", or the field that makes it harder."""
        return next(iter(self._model_fields()), "basic")

    @cached_property
    def span(self) -> Fraction:
        """The width of the range."""
        return self.high - self.low

    @cached_property
    def range(self) -> tuple[float, float]:
        """`low` and `high` as floats."""
        return float(self.low), float(self.high)

    @cached_property
    def is_unit(self) -> bool:
        """Whether the range is [0, 1)."""
        return self.low == 0 and self.high == 1

    @cached_property
    def unit(self) -> "Problem":
        """The same problem with its range moved to [0, 1), where strategies and adversaries work."""
        if self.is_unit:
            return self
        prior = self.prior and self.prior.stretchable()
        unit = Problem(self.epsilon / self.span, self.delta / self.span, self.level, prior=prior)
        vars(unit)["stated"] = self
        return unit

    @cached_property
    def stated(self) -> "Problem":
        """The problem whose `unit` this one is, or else itself: what messages and pictures show."""
        return self

    def to_unit(self, points: Any) -> Any:
        """Points of the range as points of [0, 1)."""
        return points if self.is_unit else (points - float(self.low)) / float(self.span)

    def from_unit(self, points: Any) -> Any:
        """Points of [0, 1) as points of the range."""
        return points if self.is_unit else float(self.low) + float(self.span) * points

    def point_at(self, position: float) -> float:
        """`from_unit` for a query or an estimate. It gives 100, and not 100.00000000000001."""
        if self.is_unit:
            return position
        low, span, rounding, decimals = self._rounding
        point = low + span * position
        short = round(point, decimals)
        return short if abs(short - point) <= rounding else point

    @cached_property
    def _rounding(self) -> tuple[float, float, float, int]:
        """`low` and `span` as floats, how far `point_at` may move a point, and a short one's decimals."""
        rounding = self.slack * float(self.span) / 2
        return float(self.low), float(self.span), rounding, -math.ceil(math.log10(rounding)) - _SPARE_DIGITS

    @cached_property
    def slack(self) -> float:
        """How far rounding may have moved a point, as a share of the range. It grows far from 0."""
        return SLACK if self.is_unit else SLACK * float(1 + max(-self.low, self.high) / self.span)

    @cached_property
    def blind_guess(self) -> BestGuess:
        """The best guess before any query, on [0, 1)."""
        return best_guess_under(self.prior, [Piece(0.0, 1.0, 1.0)], self.window)

    @property
    def sampling_error(self) -> float:
        """How much more than under past values a strategy near 1/L may leak on fresh targets. Otherwise 0."""
        return self.prior.sampling_error(self.level) if self.prior else 0.0

    @property
    def prior_name(self) -> str:
        """The target's distribution in words, such as "uniform on [0, 1)", and how much is cut off."""
        name, cut_off = (self.prior.name, self.prior.cut_off) if self.prior else ("uniform", 0)
        lost = f" ({100 * cut_off:.2g}% cut off)" * (cut_off >= _LEAST_CUT_OFF)
        return f"{name} on [{self.show(self.low)}, {self.show(self.high)}){lost}"

    def show(self, value: Fraction) -> str:
        """A width or a point as text: a fraction on [0, 1), and elsewhere a decimal if that is exact."""
        if self.is_unit and value > 0:
            return short_fraction(value) if value < 1 else str(value)
        decimal = f"{float(value):.15g}"
        return decimal if Fraction(decimal) == value else str(value)

    @cached_property
    def axis_level(self) -> int:
        """⌈L^(1/d)⌉: the level of privacy on each axis that is enough for level L in d dimensions."""
        nearest: int = round(self.level ** (1 / self.dimensions)) if self.dimensions > 1 else self.level
        return nearest if nearest**self.dimensions >= self.level else nearest + 1

    @cached_property
    def basic(self) -> "Problem":
        """The problem without noise or a prior and fully watched, on one axis, which is [0, 1)."""
        return Problem(self.epsilon / self.span, self.delta / self.span, self.axis_level)

    @cached_property
    def window(self) -> float:
        """δ as a share of the range."""
        return float(self.delta / self.span)

    @property
    def bisections(self) -> int:
        """d·⌈log(1/ε)⌉: the least number of queries that can be accurate, private or not."""
        return self.dimensions * ceil_log2(self.span / self.epsilon)

    @cached_property
    def open_rounds(self) -> int:
        """K = ⌊log(1/(Lδ))⌋: the bisections that need no hiding, as they leave a width of at least Lδ."""
        return floor_log2(self.span / (self.axis_level * self.delta))

    @property
    def rounds(self) -> int:
        """C = ⌈log(1/(Lε))⌉: the bisections that take a part of width 1/L down to ε."""
        return ceil_log2(self.span / (self.axis_level * self.epsilon))

    def check_basic(self, what: str) -> None:
        """Raise PrivgymError, naming `what`, if this problem is of a harder model, or has another range."""
        if self.model != "basic" or not self.is_unit:
            where = "" if self.stated.is_unit and not self.prior else " with a uniform prior on [0, 1)"
            raise PrivgymError(f"{what} is for the basic model{where}, not for {self}")

    def check_queries(self, queries: int) -> None:
        """Raise PrivgymError if no strategy is accurate with so few queries."""
        if queries < self.bisections:
            epsilon = self.stated.show(self.stated.epsilon)
            raise PrivgymError(
                f"too few queries: {queries} cannot reach epsilon = {epsilon} even without privacy, "
                f"which takes {self.bisections}"
            )

    def _model_fields(self) -> dict[str, Any]:
        """The fields that set this problem apart from the basic model, with their values."""
        if self.prior:
            return {"prior": self.prior}
        if self.noise:
            return {"noise": self.noise, "accuracy": self.accuracy}
        return {name: getattr(self, name) for name in ("watched", "dimensions") if getattr(self, name) != 1}

    def to_json(self) -> dict[str, Any]:
        """Keyword arguments that make this problem again."""
        values: dict[str, Any] = {"epsilon": self.epsilon, "delta": self.delta, "level": self.level}
        values |= {} if self.is_unit else {"low": self.low, "high": self.high}
        values |= {"prior": self.prior.to_json()} if self.prior else self._model_fields()
        return {name: str(value) if isinstance(value, Fraction) else value for name, value in values.items()}

    def __str__(self) -> str:
        if self.stated is not self:
            return str(self.stated)
        if self.prior or not self.is_unit:
            widths = f"ε = {self.show(self.epsilon)}, δ = {self.show(self.delta)}"
            return f"{widths}, L = {self.level}, prior {self.prior_name}"
        model = "".join(f", {name} = {float(value):g}" for name, value in self._model_fields().items())
        return (
            f"ε = {short_fraction(self.epsilon)}, δ = {short_fraction(self.delta)}, L = {self.level}{model}"
        )

    def __repr__(self) -> str:
        return f"Problem({', '.join(f'{name}={value!r}' for name, value in self.to_json().items())})"


def read_queries(problem: Problem, queries: int) -> int:
    """Check the number of queries that an episode allows, and return it as an int.

    Raises:
        PrivgymError: unless it is whole, enough to be accurate, and at most MOST_QUERIES.
    """
    queries = read_whole("queries", queries, least=1)
    problem.check_queries(queries)
    if queries > MOST_QUERIES:
        raise PrivgymError(
            f"an episode has at most {MOST_QUERIES} queries, not {queries}: set a lower `queries`"
        )
    return queries
