"""The best adversary's posterior after each query of one run, for figures and the report's viewer.

The posterior after k queries is made of the leaves whose transcripts fit the first k steps of the run. One
walk finds them for every k: it follows the strategy only while it fits the run, and notes how far each leaf
got. A public strategy needs no walk, since its branches say which pieces each query rules out. A
`NoisyStrategy` works out its own posteriors.
"""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import repeat
from typing import NamedTuple

from privgym.auditing.tally import on_unit, pieces_of
from privgym.auditing.walk import LeftTranscript, Walk
from privgym.core.streams import stream
from privgym.search import coin_rounds
from privgym.search.coins import Coins, RandomCoins
from privgym.search.leaves import Point, TooLarge, as_point, pack
from privgym.search.noise import NoisyStrategy, WithNoise
from privgym.search.oracles import Ask
from privgym.search.public_strategy import Pieces, PublicStrategy, with_cache
from privgym.search.strategy import Run, Strategy, Wrapper
from privgym.search.units import unscaled
from privgym.search.windows import Piece

_EFFORT = 3_000_000


class ObservedRun(NamedTuple):
    """A run, with the adversary's side of it. All its points are moved to [0, 1)."""

    target: tuple[float, ...]
    run: Run
    seen: tuple[bool, ...]
    """For each query, whether the adversary saw it."""
    posteriors: list[list[Piece]]
    """Before any query and after each, up to a factor and to the prior, which `search.prior_windows` puts in.
    The list stops early if they are too much work."""


class _Follower(Wrapper):
    """Plays a strategy for as long as it fits what the adversary saw of a run.

    In place of an estimate it returns the number of steps that fitted, and one more if it also stopped where
    the run did. A walk thus records that number in each leaf.
    """

    def __init__(self, strategy: Strategy, run: Run, seen: Sequence[bool]) -> None:
        super().__init__(strategy)
        self._seen = seen
        self._sent = [pack(each) for each in zip(run.axes or repeat(0), run.queries, strict=False)]

    def play(self, ask: Ask, coins: Coins) -> Point:
        fitted = 0

        def oracle(query: float, axis: int = 0) -> bool:
            nonlocal fitted
            if fitted == len(self._seen) or (
                self._seen[fitted] and pack((axis, query)) != self._sent[fitted]
            ):
                raise LeftTranscript
            fitted += 1
            return ask(query, axis)

        with suppress(LeftTranscript):
            self.inner.run(oracle, coins=coins)
            fitted += fitted == len(self._seen)  # It also stopped where the run did.
        return as_point([float(fitted)] * self.problem.dimensions)


def _walked_fits(
    strategy: Strategy, run: Run, seen: Sequence[bool], effort: int
) -> list[tuple[Piece, float]]:
    """Pieces that cover the range, each with the steps that fit for its targets, as `_Follower` counts."""
    leaves = list(Walk(_Follower(strategy, run, seen), effort))
    fitted = [leaf.estimate[0] if strategy.problem.dimensions > 1 else leaf.estimate for leaf in leaves]
    return list(zip(pieces_of(leaves), fitted, strict=True))


def _public_posteriors(strategy: PublicStrategy, queries: Sequence[float]) -> list[list[Piece]]:
    """The posteriors of a public strategy whose every query was seen. One branch at most fits each state."""
    units = strategy.units
    fits: list[tuple[Piece, float]] = []
    with_coins: list[list[Piece]] = []  # After each query of any rounds with coins, which come last.
    states: list[tuple[int, Pieces, Hashable]] = [(0, ((0, units),), strategy.first_memory)]
    for asked, pieces, memory in states:
        for branch in strategy.branches(strategy.shape(pieces), memory):
            sent = tuple(point / units for point in branch.points(pieces))
            if sent and sent == queries[asked : asked + len(sent)]:
                states.append((asked + len(sent), branch.after(pieces), branch.memory))
                continue
            ends = [pieces[index] for index in branch.pieces]
            fitted = asked + (asked == len(queries) and not sent and not branch.with_coins)
            if branch.with_coins and (
                found := coin_rounds.posteriors(branch.with_coins, ends[0], queries[asked:], units)
            ):
                with_coins, fitted = found, len(queries) + 1
            fits += [(Piece(low / units, high / units, 1.0), fitted) for low, high in ends]
    return _posteriors(fits, len(queries))[: len(queries) + 1 - len(with_coins)] + with_coins


def _posteriors(fits: list[tuple[Piece, float]], count: int) -> list[list[Piece]]:
    """The pieces that are left before any of `count` queries, and after each."""
    posteriors = []
    pieces = [piece for piece, _ in fits]
    fewest = min(steps for _, steps in fits)
    for least in [*range(count), count + 1]:
        if fewest < least:
            fits = [(piece, steps) for piece, steps in fits if steps >= least]
            pieces = [piece for piece, _ in fits]
            fewest = min(steps for _, steps in fits)
        posteriors.append(pieces)
    return posteriors


def observe(strategy: Strategy, seed: int, index: int, effort: int = _EFFORT) -> ObservedRun:
    """Run a strategy on a random target, and follow the best adversary's posterior.

    Args:
        strategy: what is run. Its problem's noise and partial watching are simulated.
        seed: seeds the target, the coins, the noise, and which queries are seen.
        index: tells apart several runs with one seed.
        effort: the work that a walk may take, in queries of a plain function.

    Returns:
        The run and its posteriors. The last of them also takes into account that no more queries came.
    """
    strategy = unscaled(strategy)
    problem = strategy.problem
    random = stream("episodes", seed, index)
    shares = random.random(problem.dimensions)
    target = tuple((problem.prior.quantile(shares) if problem.prior else shares).tolist())
    cached = with_cache(strategy)
    run = cached.run(
        lambda query, axis=0: (problem.from_unit(target[axis]) >= query) != (random.random() < problem.noise),
        coins=RandomCoins(int(random.integers(2**63))),
    )
    count = len(run.queries)
    seen = tuple((random.random(count) < float(problem.watched)).tolist())
    posteriors: list[list[Piece]] = []
    if isinstance(strategy, NoisyStrategy) and problem.noise:
        for step in range(count + 1):
            if (pieces := strategy.posterior(run.queries[:step], ended=step == count)) is None:
                break
            posteriors.append(pieces)
        return ObservedRun(target, run, seen, posteriors)
    if isinstance(cached, PublicStrategy) and all(seen) and not problem.noise:
        posteriors = _public_posteriors(cached, run.queries)
    else:
        with suppress(TooLarge):
            posteriors = _posteriors(
                _walked_fits(WithNoise(cached) if problem.noise else cached, run, seen, effort), count
            )
    if not problem.is_unit:
        run = Run(tuple(map(problem.to_unit, run.queries)), run.responses, problem.to_unit(run.estimate))
        posteriors = [on_unit(pieces, problem) for pieces in posteriors]
    return ObservedRun(target, run, seen, posteriors)
