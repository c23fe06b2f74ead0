"""What the best adversary believes after each query of a run."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from typing import NamedTuple

from privgym.auditing.tally import pieces_of
from privgym.auditing.walk import Walk
from privgym.core.streams import stream
from privgym.search.coins import Coins, RandomCoins
from privgym.search.leaves import Point, TooLarge, as_point, pack
from privgym.search.noise import NoisyStrategy, WithNoise
from privgym.search.oracles import Ask
from privgym.search.public_strategy import PublicStrategy, Remembered
from privgym.search.strategy import Run, Strategy
from privgym.search.windows import Piece

_EFFORT = 3_000_000


class Observed(NamedTuple):
    """A run, with the adversary's side of it."""

    target: tuple[float, ...]
    run: Run
    seen: tuple[bool, ...]
    posteriors: list[list[Piece]]
    """Before any query, and after each. It is cut short where they are out of reach."""


class _Parted(BaseException):
    """Ends a run that has left the transcript. A strategy's `except Exception` lets it pass."""


class _Follower(Strategy):
    """Plays a strategy while it fits what was seen. Its estimate is the number of steps that fitted."""

    def __init__(self, strategy: Strategy, run: Run, seen: Sequence[bool]) -> None:
        super().__init__(strategy.name, strategy.problem)
        self._strategy, self._seen = strategy, seen
        self._sent = [pack(each) for each in zip(run.axes or repeat(0), run.queries, strict=False)]
        self.query_cost = strategy.query_cost

    def play(self, ask: Ask, coins: Coins) -> Point:
        fitted = 0

        def oracle(query: float, axis: int = 0) -> bool:
            nonlocal fitted
            if fitted == len(self._seen) or (
                self._seen[fitted] and pack((axis, query)) != self._sent[fitted]
            ):
                raise _Parted
            fitted += 1
            return ask(query, axis)

        with suppress(_Parted):
            self._strategy.run(oracle, coins=coins)
            fitted += fitted == len(self._seen)  # It also stopped where the run did.
        return as_point([float(fitted)] * self.problem.dimensions)


def observe(strategy: Strategy, seed: int, index: int) -> Observed:
    """The run on a random target. The last posterior also knows that no more queries came."""
    problem, random = strategy.problem, stream("episodes", seed, index)
    target = tuple(random.random(problem.dimensions).tolist())
    quick = Remembered(strategy) if isinstance(strategy, PublicStrategy) else strategy
    run = quick.run(
        lambda query, axis=0: (target[axis] >= query) != (random.random() < problem.noise),
        coins=RandomCoins(int(random.integers(2**63))),
    )
    seen, count = tuple((random.random(len(run.queries)) < float(problem.watched)).tolist()), len(run.queries)
    posteriors: list[list[Piece]] = []
    if isinstance(strategy, NoisyStrategy) and problem.noise:
        for step in range(count + 1):
            if (pieces := strategy.posterior(run.queries[:step], ended=step == count)) is None:
                break
            posteriors.append(pieces)
        return Observed(target, run, seen, posteriors)
    follower = _Follower(WithNoise(quick) if problem.noise else quick, run, seen)
    with suppress(TooLarge):
        leaves = list(Walk(follower, _EFFORT))
        fitted = [leaf.estimate[0] if problem.dimensions > 1 else leaf.estimate for leaf in leaves]
        posteriors = [
            pieces_of(leaf for leaf, steps in zip(leaves, fitted, strict=True) if steps >= least)
            for least in [*range(count), count + 1]
        ]
    return Observed(target, run, seen, posteriors)
