"""The private search problem of Xu (2018)."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Number, ceil_log2, floor_log2, read_fraction, read_whole

FINEST_EPSILON = Fraction(1, 2**48)


@dataclass(frozen=True, init=False, repr=False)
class Problem:
    """Find a target in [0, 1) to within ε/2, while no adversary gets within δ/2 more than 1/L of the time.

    `epsilon` and `delta` are widths, kept as exact fractions. `level` is L. Any ε ≤ δ ≤ 1/L is valid.
    """

    epsilon: Fraction
    delta: Fraction
    level: int

    def __init__(self, epsilon: Number = "1/64", delta: Number = "1/16", level: int = 4) -> None:
        object.__setattr__(self, "epsilon", read_fraction("epsilon", epsilon))
        object.__setattr__(self, "delta", read_fraction("delta", delta))
        object.__setattr__(self, "level", read_whole("level", level, least=1))
        if not FINEST_EPSILON <= self.epsilon < 1:
            raise PrivgymError(
                f"epsilon must be below 1 and at least 2^-48, the finest that floats resolve, not {epsilon}"
            )
        if self.delta < self.epsilon:
            raise PrivgymError(
                f"epsilon ({epsilon}) must be at most delta ({delta}): lower epsilon or raise delta"
            )
        if self.delta * self.level > 1:
            raise PrivgymError(
                f"delta ({delta}) must be at most 1/level (1/{self.level}), or a blind guess breaks privacy: "
                "lower delta or level"
            )

    @cached_property
    def window(self) -> float:
        """δ as a float."""
        return float(self.delta)

    @property
    def bisections(self) -> int:
        """⌈log(1/ε)⌉: the least number of queries that can be accurate, private or not."""
        return ceil_log2(1 / self.epsilon)

    @cached_property
    def open_rounds(self) -> int:
        """K = ⌊log(1/(Lδ))⌋: the bisections that can be made in the open."""
        return floor_log2(1 / (self.level * self.delta))

    @property
    def rounds(self) -> int:
        """C = ⌈log(1/(Lε))⌉: the bisections that take a part of width 1/L down to ε."""
        return ceil_log2(1 / (self.level * self.epsilon))

    def check_queries(self, queries: int) -> None:
        """Fail if no strategy is accurate with so few queries."""
        if queries < self.bisections:
            raise PrivgymError(
                f"too few queries: {queries} cannot reach epsilon = {self.epsilon} even without privacy, "
                f"which takes {self.bisections}"
            )

    def to_json(self) -> dict[str, str | int]:
        """Keyword arguments that make this problem again."""
        return {"epsilon": str(self.epsilon), "delta": str(self.delta), "level": self.level}

    def __str__(self) -> str:
        return f"ε = {self.epsilon}, δ = {self.delta}, L = {self.level}"

    def __repr__(self) -> str:
        return f"Problem(epsilon='{self.epsilon}', delta='{self.delta}', level={self.level})"
