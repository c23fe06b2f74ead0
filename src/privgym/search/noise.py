"""Strategies under noise, as the audit sees them."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from privgym.core.numbers import Floats
from privgym.search.coins import Coins
from privgym.search.leaves import Leaf, pack
from privgym.search.oracles import Ask
from privgym.search.strategy import Strategy
from privgym.search.windows import Piece

_MOST_MEMORIES = 1000

Evidence = tuple[tuple[float, bool, float], ...]
"""For each majority: its point, whether it says that the target is above, and its chance of being wrong."""


class WithNoise(Strategy):
    """A strategy together with its noise, which comes from the coins. It is run on a truthful oracle."""

    def __init__(self, strategy: Strategy) -> None:
        super().__init__(strategy.name, strategy.problem, strategy.description)
        self._strategy, self.query_cost = strategy, strategy.query_cost
        self.user_code = strategy.user_code
        # Any other strategy's shortcuts take its responses for true.
        self._noisy = strategy if isinstance(strategy, NoisyStrategy) else None

    def play(self, ask: Ask, coins: Coins) -> float:
        noise = float(self.problem.noise)
        estimate: float = self._strategy.play(
            lambda query, axis=0: ask(query, axis) != coins.flip(noise), coins
        )
        return estimate

    def forget(self) -> None:
        self._strategy.forget()

    def posterior(self, queries: tuple[float, ...]) -> list[Piece] | None:
        return self._noisy.posterior(queries) if self._noisy else None

    def leaves(self, effort: int) -> list[Leaf] | None:
        return self._noisy.leaves(effort) if self._noisy else None


@cache
def majority_error(noise: float, votes: int) -> float:
    """The chance that the majority of an odd number of responses is wrong."""
    from scipy.special import bdtrc

    return float(bdtrc(votes // 2, votes, noise))


def piece_edges(points: Iterable[float]) -> Floats:
    """The ends of the pieces into which the points cut [0, 1)."""
    return np.unique(np.clip([0.0, 1.0, *points], 0, 1))


def chance_of(lows: Floats, point: Any, above: Any, wrong: Any) -> Floats:
    """The chance of hearing `above` about a point, on each piece that starts at one of `lows`.

    It is wrong with probability `wrong`. Columns of points, responses and errors give a row for each.
    """
    chances: Floats = np.where((lows >= point) == above, 1 - wrong, wrong)
    return chances


def likelihood(evidence: Evidence) -> list[Piece]:
    """The chance of hearing all this, as a function of the target."""
    points, responses, errors = np.reshape(evidence, (-1, 3, 1)).swapaxes(0, 1)
    edges = piece_edges(points.ravel())
    return _pieces(edges, chance_of(edges[:-1], points, responses, errors).prod(axis=0))


def _pieces(edges: Floats, densities: Floats) -> list[Piece]:
    return list(map(Piece, edges[:-1].tolist(), edges[1:].tolist(), densities.tolist()))


class Probe(NamedTuple):
    """Some queries, of which the last `votes` before `end` ask one point. Only their majority is acted on."""

    queries: tuple[float, ...]
    end: int = 0
    votes: int = 0


class NoisyStrategy(Strategy):
    """A deterministic strategy that says which responses it acts on.

    The other responses cannot show in the transcript, so the audit need not sum over them.
    """

    first_memory: Hashable

    leak_upper_bound = 1.0
    """The most that an adversary who is told more can score, where the strategy's symmetry gives that."""

    @abstractmethod
    def probe(self, memory: Hashable) -> Probe | None:
        """What to ask next, or None to stop."""

    @abstractmethod
    def hear(self, memory: Hashable, above: bool) -> Hashable:
        """The memory after the probe's majority, which is False where it has no votes."""

    @abstractmethod
    def estimate(self, memory: Hashable, answered: Sequence[tuple[float, bool]]) -> float:
        """The estimate, which may use every response."""

    def play(self, ask: Ask, coins: Coins) -> float:
        memory = self.first_memory
        answered: list[tuple[float, bool]] = []
        while probe := self.probe(memory):
            responses = [ask(query) for query in probe.queries]
            answered += zip(probe.queries, responses, strict=True)
            memory = self.hear(memory, 2 * sum(responses[probe.end - probe.votes : probe.end]) > probe.votes)
        return self.estimate(memory, answered)

    def _forks(self, memory: Hashable, probe: Probe) -> Iterator[tuple[Hashable, Evidence]]:
        if not probe.votes:
            yield self.hear(memory, False), ()
        for above in (False, True) if probe.votes else ():
            wrong = majority_error(self._noise, probe.votes)
            yield self.hear(memory, above), ((probe.queries[probe.end - 1], above, wrong),)

    @cached_property
    def _noise(self) -> float:
        return float(self.problem.noise)

    def posterior(self, queries: tuple[float, ...], ended: bool = True) -> list[Piece] | None:
        """Go forward through the memories that fit the transcript, each with its chance on every piece.

        Unless it has `ended`, the queries are only the start of a transcript.
        """
        edges = piece_edges(queries)
        total, level = np.zeros(len(edges) - 1), {(0, self.first_memory): np.ones(len(edges) - 1)}
        while level:
            if len(level) > _MOST_MEMORIES:
                return None
            before, level = level, {}
            for (asked, memory), chances in before.items():
                if (probe := self.probe(memory)) is None:
                    total += chances * (asked == len(queries))
                elif not ended and probe.queries[: len(queries) - asked] == queries[asked:]:
                    total += chances
                elif probe.queries == queries[asked : (end := asked + len(probe.queries))]:
                    for after, heard in self._forks(memory, probe):
                        both = chances * chance_of(edges[:-1], *heard[0]) if heard else chances
                        level[end, after] = both + level[end, after] if (end, after) in level else both
        return _pieces(edges, total / total.max())

    def _all_leaves(self) -> list[Leaf]:
        """For a listener whose estimate follows from its memory alone."""
        leaves: list[Leaf] = []
        stack: list[tuple[bytes, Hashable, Evidence]] = [(b"", self.first_memory, ())]
        while stack:
            asked, memory, evidence = stack.pop()
            if probe := self.probe(memory):
                asked += pack(probe.queries)
                stack += [(asked, after, evidence + heard) for after, heard in self._forks(memory, probe)]
            else:
                leaves += [Leaf(asked, *piece, self.estimate(memory, ())) for piece in likelihood(evidence)]
        return leaves
