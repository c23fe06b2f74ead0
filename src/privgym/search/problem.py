"""The private search problem of Xu (2018), and its three harder models."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Number, ceil_log2, floor_log2, read_fraction, read_whole, short_fraction

FINEST_EPSILON = Fraction(1, 2**48)
MOST_DIMENSIONS = 4
MOST_CELLS = 1024
"""The most cells of a grid, on which every noisy search runs."""
MOST_QUERIES = 1024
"""The most queries in an episode of an environment."""


@dataclass(frozen=True, init=False, repr=False)
class Problem:
    """Find a target in [0, 1) to within ε/2, while no adversary gets within δ/2 more than 1/L of the time.

    Any ε ≤ δ ≤ 1/L is valid. Numbers may be given as text, such as "1/64" or "2^-6", and are kept as exact
    fractions. `noise`, `watched` and `dimensions` each give a harder model, and cannot be combined.

    Args:
        epsilon: ε, the width of the interval around the estimate that must hold the target. At least 2⁻⁴⁸,
            or under noise 1/1024.
        delta: δ, the width of the window that the adversary guesses.
        level: L, the level of privacy.
        noise: the chance that a response is wrong, below 1/2.
        watched: the chance that the adversary sees each query. It knows which steps it missed.
        dimensions: the number of axes, at most 4. Each query asks about one axis, and the estimate and the
            guess must be close on every axis. δ may then be up to 1/⌈L^(1/d)⌉.
        accuracy: under noise, how often the estimate must be within ε/2, from 0.5 to 0.999 and by default
            0.95. Without noise it is 1.

    Raises:
        PrivgymError: if a value is out of range, or two harder models are combined.
    """

    epsilon: Fraction
    delta: Fraction
    level: int
    noise: Fraction
    watched: Fraction
    dimensions: int
    accuracy: Fraction

    def __init__(
        self,
        epsilon: Number = "1/64",
        delta: Number = "1/16",
        level: int = 4,
        noise: Number = 0,
        watched: Number = 1,
        dimensions: int = 1,
        accuracy: Number | None = None,
    ) -> None:
        for name, value in {"epsilon": epsilon, "delta": delta, "noise": noise, "watched": watched}.items():
            object.__setattr__(self, name, read_fraction(name, value))
        for name, value in {"level": level, "dimensions": dimensions}.items():
            object.__setattr__(self, name, read_whole(name, value, least=1))
        if accuracy is None:
            accuracy = "0.95" if self.noise else 1
        object.__setattr__(self, "accuracy", read_fraction("accuracy", accuracy))
        self._check_model()
        if not FINEST_EPSILON <= self.epsilon < 1:
            raise PrivgymError(
                f"epsilon must be below 1 and at least 2^-48, the finest that floats resolve, not {epsilon}"
            )
        if self.delta < self.epsilon:
            raise PrivgymError(
                f"epsilon ({epsilon}) must be at most delta ({delta}): lower epsilon or raise delta"
            )
        if self.delta * self.axis_level > 1:
            what = "1/level" if self.dimensions == 1 else "one over each axis's share of the level"
            raise PrivgymError(
                f"delta ({delta}) must be at most {what} (1/{self.axis_level}), or a blind guess breaks "
                "privacy: lower delta or level"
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
    def axis_level(self) -> int:
        """⌈L^(1/d)⌉: the level of privacy on each axis that is enough for level L in d dimensions."""
        nearest: int = round(self.level ** (1 / self.dimensions)) if self.dimensions > 1 else self.level
        return nearest if nearest**self.dimensions >= self.level else nearest + 1

    @cached_property
    def basic(self) -> "Problem":
        """The problem without noise and fully watched, on one axis."""
        return Problem(self.epsilon, self.delta, self.axis_level)

    @cached_property
    def window(self) -> float:
        """δ as a float."""
        return float(self.delta)

    @property
    def bisections(self) -> int:
        """d·⌈log(1/ε)⌉: the least number of queries that can be accurate, private or not."""
        return self.dimensions * ceil_log2(1 / self.epsilon)

    @cached_property
    def open_rounds(self) -> int:
        """K = ⌊log(1/(Lδ))⌋: the bisections that need no hiding, as they leave a width of at least Lδ."""
        return floor_log2(1 / (self.axis_level * self.delta))

    @property
    def rounds(self) -> int:
        """C = ⌈log(1/(Lε))⌉: the bisections that take a part of width 1/L down to ε."""
        return ceil_log2(1 / (self.axis_level * self.epsilon))

    def check_basic(self, what: str) -> None:
        """Raise PrivgymError, naming `what`, if this problem has noise, partial watching or several axes."""
        if self.model != "basic":
            raise PrivgymError(f"{what} is for the basic model, not for {self}")

    def check_queries(self, queries: int) -> None:
        """Raise PrivgymError if no strategy is accurate with so few queries."""
        if queries < self.bisections:
            raise PrivgymError(
                f"too few queries: {queries} cannot reach epsilon = {self.epsilon} even without privacy, "
                f"which takes {self.bisections}"
            )

    def _model_fields(self) -> dict[str, Any]:
        """The fields that set this problem apart from the basic model, with their values."""
        if self.noise:
            return {"noise": self.noise, "accuracy": self.accuracy}
        return {name: getattr(self, name) for name in ("watched", "dimensions") if getattr(self, name) != 1}

    def to_json(self) -> dict[str, Any]:
        """Keyword arguments that make this problem again."""
        values = {"epsilon": self.epsilon, "delta": self.delta, "level": self.level} | self._model_fields()
        return {name: value if isinstance(value, int) else str(value) for name, value in values.items()}

    def __str__(self) -> str:
        model = "".join(f", {name} = {float(value):g}" for name, value in self._model_fields().items())
        return f"ε = {short_fraction(self.epsilon)}, δ = {self.delta}, L = {self.level}{model}"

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
