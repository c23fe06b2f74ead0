"""Strategies under noise, in the forms that the audit needs.

`WithNoise` turns the errors into coins, so that the audit can treat any strategy as it does without noise.
But then every response is a fork, and n queries give a tree with 2ⁿ branches.

A `NoisyStrategy` avoids that. It is a state machine, whose state is called its memory. From each memory it
sends a probe, a group of queries, and moves on by one majority vote at most:

                              ┌─ the majority says "above" ─→ memory ─ probe ─ …
    memory ─ probe: q, q, q ──┤
                              └─ the majority says "below" ─→ memory ─ probe ─ …

No other response affects a later query, so none can show in the transcript. The chance of a transcript, given
the target, is then a sum over the paths of majorities that send it. `NoisyStrategy.posterior` computes that
sum by the forward algorithm of hidden Markov models, which merges the paths that reach the same memory.
"""

from abc import abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache, cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from privgym.core.numbers import Floats
from privgym.search.coins import Coins
from privgym.search.leaves import Leaf, Point, pack
from privgym.search.oracles import Ask
from privgym.search.strategy import Strategy, Wrapper
from privgym.search.windows import Piece

_MOST_MEMORIES = 1000  # A posterior is given up if more than these fit the transcript at once.

Evidence = tuple[tuple[float, bool, float], ...]
"""For each majority: its point, whether it says that the target is above, and its chance of being wrong."""


class WithNoise(Wrapper):
    """A strategy together with its noise: it is run on a truthful oracle, and coins flip the responses.

    Only a `NoisyStrategy` keeps its `posterior` and `leaves`. Any other's assume that the responses are true.
    """

    def play(self, ask: Ask, coins: Coins) -> Point:
        noise = float(self.problem.noise)
        return self.inner.play(lambda query, axis=0: ask(query, axis) != coins.flip(noise), coins)

    def posterior(self, queries: tuple[float, ...]) -> list[Piece] | None:
        return self.inner.posterior(queries) if isinstance(self.inner, NoisyStrategy) else None

    def leaves(self, effort: int) -> list[Leaf] | None:
        return self.inner.leaves(effort) if isinstance(self.inner, NoisyStrategy) else None


@cache
def majority_error(noise: float, votes: int) -> float:
    """The chance that the majority of an odd number of responses is wrong."""
    from scipy.special import bdtrc

    return float(bdtrc(votes // 2, votes, noise))


def piece_edges(points: Iterable[float]) -> Floats:
    """The ends of the pieces into which the points cut [0, 1)."""
    return np.unique(np.clip([0.0, 1.0, *points], 0, 1))


def chance_of(lows: Floats, point: Any, above: Any, wrong: Any) -> Floats:
    """The likelihood of one response, for a target in each piece.

    Args:
        lows: the left ends of the pieces. No piece may have `point` strictly inside it.
        point: the query.
        above: whether the response says that the target is at least the query.
        wrong: the chance that such a response is wrong.

    Returns:
        A chance for each piece. If the last three arguments are columns, a row of them for each response.
    """
    chances: Floats = np.where((lows >= point) == above, 1 - wrong, wrong)
    return chances


def likelihood(evidence: Evidence) -> list[Piece]:
    """The chance of all these majorities together, as a function of the target."""
    points, responses, errors = np.reshape(evidence, (-1, 3, 1)).swapaxes(0, 1)
    edges = piece_edges(points.ravel())
    return _pieces(edges, chance_of(edges[:-1], points, responses, errors).prod(axis=0))


def _pieces(edges: Floats, densities: Floats) -> list[Piece]:
    return list(map(Piece, edges[:-1].tolist(), edges[1:].tolist(), densities.tolist()))


class Probe(NamedTuple):
    """Queries that are sent together. The strategy acts on the majority of `queries[end - votes : end]`."""

    queries: tuple[float, ...]
    end: int = 0
    """The index after the last vote."""
    votes: int = 0
    """How many queries are votes, all on one point. It is odd, or 0 if no response is acted on."""


class NoisyStrategy(Strategy):
    """A deterministic strategy for noisy responses, which says which of them it acts on.

    Subclasses set `first_memory`, and implement `probe`, `next_memory` and `estimate`.
    """

    first_memory: Hashable
    """Its state before any query."""

    leak_upper_bound = 1.0
    """An upper bound on the leak, or 1 if none is known."""

    @abstractmethod
    def probe(self, memory: Hashable) -> Probe | None:
        """What to ask from this memory, or None to stop."""

    @abstractmethod
    def next_memory(self, memory: Hashable, above: bool) -> Hashable:
        """The next memory, given the majority of this memory's probe. `above` is False if it has no votes."""

    @abstractmethod
    def estimate(self, memory: Hashable, answered: Sequence[tuple[float, bool]]) -> float:
        """The estimate, from the last memory and from every query with its response, acted on or not."""

    def play(self, ask: Ask, coins: Coins) -> float:
        memory = self.first_memory
        answered: list[tuple[float, bool]] = []
        while probe := self.probe(memory):
            responses = [ask(query) for query in probe.queries]
            answered += zip(probe.queries, responses, strict=True)
            votes_above = sum(responses[probe.end - probe.votes : probe.end])
            memory = self.next_memory(memory, 2 * votes_above > probe.votes)
        return self.estimate(memory, answered)

    def _successors(self, memory: Hashable, probe: Probe) -> Iterator[tuple[Hashable, Evidence]]:
        """Each memory that can follow the probe, with the majority that leads to it, if there is one."""
        if not probe.votes:
            yield self.next_memory(memory, False), ()
            return
        point = probe.queries[probe.end - 1]
        wrong = majority_error(self._noise, probe.votes)
        for above in (False, True):
            yield self.next_memory(memory, above), ((point, above, wrong),)

    @cached_property
    def _noise(self) -> float:
        return float(self.problem.noise)

    def posterior(self, queries: tuple[float, ...], ended: bool = True) -> list[Piece] | None:
        """The exact posterior of the target, by the forward algorithm.

        Args:
            queries: a transcript, or the start of one.
            ended: whether the run is known to have stopped after these queries.

        Returns:
            The density, scaled to a peak of 1, or None if too many memories fit the queries.
        """
        edges = piece_edges(queries)
        lows = edges[:-1]
        total = np.zeros(len(lows))
        factor = cache(lambda heard: chance_of(lows, *heard[0]) if heard else 1.0)
        # For each count of queries sent and memory, the ways to get there. Each is a chance for a target in
        # each piece, and one more majority. Most are dead ends, so that is multiplied in only when needed.
        frontier: dict[tuple[int, Hashable], list[tuple[Floats, Evidence]]]
        frontier = {(0, self.first_memory): [(np.ones(len(lows)), ())]}
        while frontier:
            if len(frontier) > _MOST_MEMORIES:
                return None
            previous, frontier = frontier, {}
            for (asked, memory), ways in previous.items():
                if (probe := self.probe(memory)) is None:
                    is_last = fits = asked == len(queries)
                else:
                    is_last = not ended and probe.queries[: len(queries) - asked] == queries[asked:]
                    fits = is_last or probe.queries == queries[asked : asked + len(probe.queries)]
                if not fits:
                    continue
                chances = reduce(np.add, [before * factor(heard) for before, heard in ways])
                if probe is None or is_last:
                    total += chances
                    continue
                for after, heard in self._successors(memory, probe):
                    frontier.setdefault((asked + len(probe.queries), after), []).append((chances, heard))
        return _pieces(edges, total / total.max())

    def _all_leaves(self) -> list[Leaf]:
        """The leaves of the tree of majorities. Only for a strategy whose estimate needs just its memory."""
        leaves: list[Leaf] = []
        stack: list[tuple[bytes, Hashable, Evidence]] = [(b"", self.first_memory, ())]
        while stack:
            asked, memory, evidence = stack.pop()
            if probe := self.probe(memory):
                asked += pack(probe.queries)
                stack += [
                    (asked, after, evidence + heard) for after, heard in self._successors(memory, probe)
                ]
            else:
                leaves += [Leaf(asked, *piece, self.estimate(memory, ())) for piece in likelihood(evidence)]
        return leaves
