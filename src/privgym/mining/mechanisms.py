"""Laplace mechanisms, charged to a ledger or simulated.

A curator is the trusted party of differential privacy. It keeps count of what is spent, draws rows in secret,
and releases sums with noise.

Laplace noise in floating point is not private, since the low bits of the result can show which sum it was
added to. So a release works in whole numbers. The values are rounded to a grid and summed exactly, the sum is
rescaled, and discrete Laplace noise is added. Only then is the result divided back into a float.
"""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from privgym.core.numbers import Floats
from privgym.core.streams import stream

if TYPE_CHECKING:
    from privgym.mining.ledger import Account

GRID = 2**30
"""Values are rounded up to multiples of 1/GRID, so that their sum is exact and so is its sensitivity."""

_NOISE_STEPS = 2**50  # The scale of the whole-number noise. Each sum is rescaled to suit it.


def grid_sum(parts: Iterable[Floats]) -> int:
    """The exact sum of values in one or more arrays, in steps of 1/GRID. Each is first clipped to [0, 1]."""
    return sum(int(np.ceil(part.clip(0, 1) * GRID).astype(np.int64).sum()) for part in parts)


class Curator(ABC):
    """Counts the privacy spent, draws rows and releases sums. No release may be shown before its `charge`.

    Args:
        allowance: the most units that it may spend.

    Attributes:
        spent: the units charged so far.
        rows_read: the rows that those charges paid for, once for each use.
    """

    def __init__(self, allowance: int) -> None:
        self.allowance = allowance
        self.spent = 0
        self.rows_read = 0

    @property
    def left(self) -> int:
        """The units of the allowance that are not yet spent."""
        return self.allowance - self.spent

    def charge(self, units: int, rows: int) -> bool:
        """Pay `units` for reading `rows` rows. If they cannot be paid, charge nothing and return False."""
        if units > self.left or not self._store(units):
            return False
        self.spent += units
        self.rows_read += rows
        return True

    def _store(self, units: int) -> bool:
        """Record a charge wherever charges are kept, and return whether it was accepted."""
        return True

    @abstractmethod
    def draw(self, rows: int, count: int) -> NDArray[np.intp]:
        """Draw `count` row numbers below `rows`, uniformly and with replacement."""

    @abstractmethod
    def _noise(self) -> int:
        """A draw of discrete Laplace noise with the scale _NOISE_STEPS."""

    def release(self, total: int, scale: float) -> float:
        """Release a sum of values in [0, 1] with Laplace noise. This charges nothing.

        Args:
            total: the sum, in steps of 1/GRID, as `grid_sum` gives it.
            scale: the scale of the noise. A change to one value then loses a privacy of at most 1/scale.

        Returns:
            The sum plus the noise.
        """
        steps = max(math.floor(_NOISE_STEPS / scale), 1)  # The whole number that stands for a value of 1.
        return (total * steps // GRID + self._noise()) / steps


class SimulatedCurator(Curator):
    """A curator for experiments, with no ledger. Its rows and noise follow a seed, so it protects nobody."""

    def __init__(self, allowance: int, seed: int | None) -> None:
        super().__init__(allowance)
        self.random = stream("simulation", seed)

    def draw(self, rows: int, count: int) -> NDArray[np.intp]:
        return self.random.integers(rows, size=count)

    def _noise(self) -> int:
        return round(self.random.laplace() * _NOISE_STEPS)


class LedgerCurator(Curator):
    """A curator for real releases. Rows come from the operating system's randomness, and noise from OpenDP.

    Args:
        allowance: the most units that it may spend.
        account: where each charge is stored.
        purpose: what the ledger says that the charges were for.
    """

    def __init__(self, allowance: int, account: "Account", purpose: str) -> None:
        super().__init__(allowance)
        self._account = account
        self._purpose = purpose

    def _store(self, units: int) -> bool:
        return self._account.charge(units, self._purpose)

    def draw(self, rows: int, count: int) -> NDArray[np.intp]:
        # Rejection sampling: draw below a power of two, which has no bias, and keep what is below `rows`.
        kept = np.zeros(0, np.uint64)
        while len(kept) < count:
            drawn = np.frombuffer(os.urandom(16 * (count - len(kept))), np.uint64) % (1 << rows.bit_length())
            kept = np.concatenate([kept, drawn[drawn < rows]])
        return kept[:count].astype(np.intp)

    def _noise(self) -> int:
        return _discrete_laplace()(0)


@cache
def _discrete_laplace() -> Callable[[int], int]:
    """OpenDP's mechanism that adds discrete Laplace noise to a whole number."""
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    space = domains.atom_domain(T="i64"), metrics.absolute_distance(T="i64")
    sampler: Callable[[int], int] = measurements.make_laplace(*space, scale=float(_NOISE_STEPS))
    return sampler
