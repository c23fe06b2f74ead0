"""A strategy's private randomness, in a form that the audit can enumerate."""

import hashlib
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, MutableSequence, Sequence
from fractions import Fraction
from functools import cached_property
from typing import TypeVar

from privgym.core.errors import PrivgymError
from privgym.core.numbers import read_whole

T = TypeVar("T")

CoinSeed = int | str
"""What fixes the coins: a number, for an experiment, or a secret key, for a real search that is stored."""


class Coins(ABC):
    """A strategy's private random draws. Each has finitely many outcomes, so the audit can try them all.

    Subclasses implement `draw`. Strategies call the other methods.
    """

    @abstractmethod
    def draw(self, outcomes: int, bias: float | None) -> int:
        """Draw one of 0, …, outcomes − 1.

        Args:
            outcomes: how many there are.
            bias: None for a uniform draw. Otherwise there are two outcomes, and this is the chance of 1.
        """

    def flip(self, probability: float | Fraction = 0.5) -> bool:
        """True with the given probability.

        Raises:
            PrivgymError: if the probability is not between 0 and 1.
        """
        if not 0 <= probability <= 1:
            raise PrivgymError(f"a coin's probability must be between 0 and 1, not {probability!r}")
        return bool(probability if probability in (0, 1) else self.draw(2, float(probability)))

    def randrange(self, stop: int) -> int:
        """One of 0, …, stop − 1, uniformly.

        Raises:
            PrivgymError: unless `stop` is a whole number of at least 1.
        """
        return self.draw(read_whole("the number of outcomes", stop, least=1), None)

    def choice(self, options: Sequence[T]) -> T:
        """One of `options`, uniformly.

        Raises:
            PrivgymError: if there are none.
        """
        return options[self.randrange(len(options))]

    def pick(self, weights: Iterable[float]) -> int:
        """An index of `weights`, with a chance in proportion to its weight, such as a policy's probability.

        Flips halve the indices until those left are equally likely. So the audit sees each exact chance.

        Raises:
            PrivgymError: unless the weights are finite and at least 0, and one is positive.
        """
        sizes = [float(weight) for weight in weights]
        if not (0 < sum(sizes) < math.inf and min(sizes) >= 0):
            raise PrivgymError(f"weights must be finite and at least 0, and one positive, not {sizes}")
        indices = [index for index, size in enumerate(sizes) if size]
        sizes = [size for size in sizes if size]
        while min(sizes) < max(sizes):
            half = len(sizes) // 2
            # The coin is on the lighter half, since one minus a small chance would lose its digits.
            lighter, heavier = slice(half), slice(half, None)
            if sum(sizes[lighter]) > sum(sizes[heavier]):
                lighter, heavier = heavier, lighter
            kept = lighter if self.flip(sum(sizes[lighter]) / sum(sizes)) else heavier
            indices, sizes = indices[kept], sizes[kept]
        return self.choice(indices)

    def shuffle(self, items: MutableSequence[T]) -> None:
        """Put `items` in a uniformly random order, in place."""
        for last in range(len(items) - 1, 0, -1):
            other = self.randrange(last + 1)
            items[last], items[other] = items[other], items[last]


class RandomCoins(Coins):
    """Coins from the operating system, or from a seed. Whoever knows the seed knows the coins."""

    def __init__(self, seed: int | None = None) -> None:
        self._seed = seed

    @cached_property
    def _source(self) -> random.Random:
        """Made at the first draw, since seeding takes as long as a short run, and most runs draw nothing."""
        # The prefix keeps the coins apart from a target that was drawn with the same seed.
        return random.SystemRandom() if self._seed is None else random.Random(f"privgym coins {self._seed}")

    def draw(self, outcomes: int, bias: float | None) -> int:
        return self._source.randrange(outcomes) if bias is None else int(self._source.random() < bias)


class KeyedCoins(Coins):
    """Coins that a secret key fixes, so that a real search can be stored and played again.

    Decoys show the coins, and enough draws of Python's generator give away all its others. Here each draw is
    the SHAKE-256 hash of the key and the draw's number, so none says anything about another.
    """

    def __init__(self, key: str) -> None:
        self._key = key
        self._drawn = 0

    def draw(self, outcomes: int, bias: float | None) -> int:
        self._drawn += 1
        size = 16 + outcomes.bit_length() // 8  # With so many bytes, no chance is off by as much as 2⁻¹²⁸.
        number = int.from_bytes(hashlib.shake_256(f"{self._key} {self._drawn}".encode()).digest(size))
        return number % outcomes if bias is None else int(number < bias * 256**size)


def coins_from(seed: CoinSeed | None) -> Coins:
    """The coins of this seed or key, or with None, those of the operating system."""
    return KeyedCoins(seed) if isinstance(seed, str) else RandomCoins(seed)
