"""Who pays for a release, draws its rows and adds its noise: in earnest, or in a seeded simulation."""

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

_NOISE_STEPS = 2**50  # The scale of the whole-number noise.


class Curator(ABC):
    """Spends at most `allowance` units. Whoever uses it must charge before reading."""

    def __init__(self, allowance: int) -> None:
        self.allowance, self.spent, self.rows_read = allowance, 0, 0

    @property
    def left(self) -> int:
        return self.allowance - self.spent

    def charge(self, units: int, rows: int) -> bool:
        """Pay for reading so many rows, or return False."""
        if units > self.left or not self._store(units):
            return False
        self.spent, self.rows_read = self.spent + units, self.rows_read + rows
        return True

    def _store(self, units: int) -> bool:
        return True

    @abstractmethod
    def draw(self, rows: int, count: int) -> NDArray[np.intp]:
        """Row numbers, uniformly and with replacement."""

    @abstractmethod
    def _noise(self) -> int:
        """A draw of discrete Laplace noise with the scale _NOISE_STEPS."""

    def release(self, parts: Iterable[Floats], scale: float) -> float:
        """The sum of values in [0, 1], plus Laplace noise of this scale.

        The sum and the noise are whole numbers until they have been added, so no low bit gives anything away.
        """
        total = sum(int(np.ceil(part.clip(0, 1) * GRID).astype(np.int64).sum()) for part in parts)
        steps = max(math.floor(_NOISE_STEPS / scale), 1)  # By so many, one value can move the sum.
        return (total * steps // GRID + self._noise()) / steps


class SimulatedCurator(Curator):
    """Seeded, so it protects nobody."""

    def __init__(self, allowance: int, seed: int | None) -> None:
        super().__init__(allowance)
        self.random = stream("simulation", seed)

    def draw(self, rows: int, count: int) -> NDArray[np.intp]:
        return self.random.integers(rows, size=count)

    def _noise(self) -> int:
        return round(self.random.laplace() * _NOISE_STEPS)


class LedgerCurator(Curator):
    """Stores each charge in a ledger. Rows come from the operating system, and noise from OpenDP."""

    def __init__(self, allowance: int, account: "Account", purpose: str) -> None:
        super().__init__(allowance)
        self._account, self._purpose = account, purpose

    def _store(self, units: int) -> bool:
        return self._account.charge(units, self._purpose)

    def draw(self, rows: int, count: int) -> NDArray[np.intp]:
        kept = np.zeros(0, np.uint64)
        while len(kept) < count:
            drawn = np.frombuffer(os.urandom(16 * (count - len(kept))), np.uint64) % (1 << rows.bit_length())
            kept = np.concatenate([kept, drawn[drawn < rows]])
        return kept[:count].astype(np.intp)

    def _noise(self) -> int:
        return _sampler()(0)


@cache
def _sampler() -> Callable[[int], int]:
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    space = domains.atom_domain(T="i64"), metrics.absolute_distance(T="i64")
    sampler: Callable[[int], int] = measurements.make_laplace(*space, scale=float(_NOISE_STEPS))
    return sampler
