"""The part of a certificate that covers rounds with coins, in exact arithmetic.

A state is a round with the pieces that may hold the target. Each piece has a density: the chance that a
target in it leads here. A draw multiplies that by the chance that the learner takes the draw from that piece,
so a biased coin shows up as unequal densities. Draws are checked to differ in their next queries. So each
last state has transcripts of its own, and the leak is the sum of those states' heaviest windows.

Decoys that go their own ways can stand in very many positions. The first attempt therefore forgets where the
pieces are, which merges those states. It keeps their widths, and a lower bound on the gaps between them:

    [────)    [────)    [────)      a gap of at least g
    [──)      [──)      [──)        all keep their left halves: at least g and half a piece
    [)         [)       [)          some go left and some right: still at least that

A window that meets two pieces spans a gap, so it covers at most δ − g of them. Suppose that at the end, even
the densest piece has no more mass in that length than a window can find in a single piece. Then the positions
made no difference, and the leak is exact. If that fails anywhere, a second attempt keeps every position.

`search.coin_rounds` explains rounds, and docs/theory.md has the proof.
"""

import math
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from privgym.auditing.cover import cover_of
from privgym.core.errors import StrategyError
from privgym.search.coin_rounds import Round
from privgym.search.leaves import TooLarge
from privgym.search.windows import Density

Length = int | Fraction
_Pieces = tuple[tuple[int, int, int], ...]
"""Each piece's two ends and its density. Where positions are forgotten, every left end is 0."""


class Totals(NamedTuple):
    """What happens from one state on. Lengths and counts are weighted by the chance of the coins."""

    queries: int
    found: Length
    """The length of the targets that the learner finds."""
    leaked: Length
    """The length of the targets that the best adversary's window holds."""
    leaves: Length
    coin_paths: int
    """At least the number of ways in which the coins can fall, for any one target."""
    cover: int
    """The least cover, or 0 if that depends on positions that were forgotten."""


class _PositionsMatter(Exception):
    """The bound on the gaps does not show that the pieces are far enough apart."""


class CoinCertifier:
    """Adds up the rounds of one strategy.

    Args:
        name: the strategy's, for errors.
        epsilon: ε, in the strategy's units.
        delta: δ, in the same units.
        most_states: the most states to visit.

    Attributes:
        step: every offset so far is a multiple of it.
    """

    def __init__(self, name: str, epsilon: Length, delta: Length, most_states: int) -> None:
        self._name = name
        self._epsilon = epsilon
        self._delta = delta
        self._most_states = most_states
        self._known: dict[tuple[Round, _Pieces, _Pieces, int | None], Totals] = {}
        self.step = 0

    @property
    def states(self) -> int:
        """The states that were visited, after merging."""
        return len(self._known)

    def totals(self, first: Round, width: int) -> Totals:
        """The totals for a lone piece of this width.

        Raises:
            TooLarge: past `most_states`.
            StrategyError: if a round breaks a rule that the proof rests on.
        """
        try:
            return self._visit(first, ((0, width, 1),), (), gap=width)
        except _PositionsMatter:
            return self._visit(first, ((0, width, 1),), (), gap=None)

    def _visit(self, current: Round, pieces: _Pieces, settled: _Pieces, gap: int | None) -> Totals:
        """The totals of a state. `gap` bounds the gaps between its pieces, or is None if they are placed."""
        state = current, pieces, settled, gap
        if (totals := self._known.get(state)) is None:
            if self.states >= self._most_states:
                raise TooLarge
            totals = self._known[state] = self._work_out(*state)
        return totals

    def _work_out(self, current: Round, pieces: _Pieces, settled: _Pieces, gap: int | None) -> Totals:
        self._check(current, pieces)
        self.step = math.gcd(self.step, *{offset for cuts in current.cuts for offset in cuts})
        queries = current.queries
        parts = current.parts((low, high) for low, high, _ in pieces)
        parents = [pieces[parent] for parent in current.parents]
        settled += tuple(pieces[index] for index in current.settled)
        ended = [
            (high - low, density)
            for (low, high), (_, _, density), options in zip(parts, parents, current.options, strict=True)
            if not options
        ]
        found = sum(density * min(width, self._epsilon) for width, density in ended)
        leaves = sum(density for _, density in ended)
        if not current.draws:
            leaked, cover = self._expose(settled, gap)
            return Totals(queries, found, leaked, leaves, 1, cover)

        # How far each part is from the left and the right end of its piece.
        left_trims = [low - parent[0] for (low, _), parent in zip(parts, parents, strict=True)]
        right_trims = [parent[1] - high for (_, high), parent in zip(parts, parents, strict=True)]
        if gap is not None:
            parts = [(0, high - low) for low, high in parts]
        following = []  # The totals after each draw, with the factor that was taken out of its densities.
        for draw, chances in current.chances.items():
            kept = [
                (*parts[part], parents[part][2] * chance)
                for part, chance in zip(draw.kept, chances.kept, strict=True)
            ]
            waiting = [(low, high, density * chances.settled) for low, high, density in settled]
            if not (factor := math.gcd(*{density for _, _, density in kept + waiting})):
                continue  # No target leads here.
            if gap is None:
                next_gap = None
            elif len({current.parents[part] for part in draw.kept}) < len(draw.kept):
                next_gap = 0  # Two parts of one piece may touch.
            elif settled:
                next_gap = gap
            else:
                trims = (min(map(each.__getitem__, draw.kept)) for each in (left_trims, right_trims))
                next_gap = gap + sum(trims)
            start = min(kept + waiting)[0]
            state = _reduced(kept, start, factor), _reduced(sorted(waiting), start, factor), next_gap
            following.append((factor, self._visit(draw.then, *state)))

        def weighted(field: str) -> Fraction:
            return Fraction(
                sum(factor * getattr(each, field) for factor, each in following), current.denominator
            )

        return Totals(
            queries=queries + max(each.queries for _, each in following),
            found=found + weighted("found"),
            leaked=weighted("leaked"),
            leaves=leaves + weighted("leaves"),
            coin_paths=max(map(len, (current.draws if settled else (), *current.options)))
            * max(each.coin_paths for _, each in following),
            cover=min(each.cover for _, each in following),
        )

    def _expose(self, pieces: _Pieces, gap: int | None) -> tuple[Length, int]:
        """The mass of the heaviest window, and the cover, of the pieces with which a transcript ends."""
        possible = [(low, high, density) for low, high, density in pieces if density]
        if gap is None:
            window_mass, _ = Density(possible).heaviest_window(self._delta)
            return window_mass, cover_of([piece[:2] for piece in possible], self._delta)
        _, widths, densities = zip(*possible, strict=True)
        window_mass = max(min(width, self._delta) * density for _, width, density in possible)
        if (self._delta - gap) * max(densities) > window_mass:
            raise _PositionsMatter
        each_needs_one = self._delta - gap <= min(widths) and max(widths) <= self._delta
        return window_mass, len(possible) if each_needs_one else 0

    def _check(self, current: Round, pieces: _Pieces) -> None:
        """Enforce what the proof rests on."""
        if len(current.cuts) != len(pieces) or not all(
            left < right
            for (low, high, _), cuts in zip(pieces, current.cuts, strict=True)
            for left, right in pairwise((0, *cuts, high - low))
        ):
            raise StrategyError(f"{self._name} must cut each piece of a round inside it, from left to right")
        stranded = {current.parents[part] for part, options in enumerate(current.options) if not options}
        if not stranded <= set(current.settled) or not all(
            len(kept := set(draw.kept)) == len(draw.kept) == len(draw.then.cuts)
            and kept.issuperset(draw.open_to)
            and stranded.isdisjoint(map(current.parents.__getitem__, kept))
            for draw in current.chances
        ):
            raise StrategyError(
                f"{self._name} must open a draw to every part of a piece, or else keep none of them. A draw "
                "must keep each part that it is open to, and have one part for each piece of its next round"
            )
        if not _draws_show(current):
            raise StrategyError(f"{self._name} must show each draw in the queries of the next round")


def _reduced(pieces: list[tuple[int, int, int]], start: int, factor: int) -> _Pieces:
    """The pieces, moved left by `start`, and with `factor` taken out of their densities."""
    return tuple([(low - start, high - start, density // factor) for low, high, density in pieces])


def _draws_show(current: Round) -> bool:
    """Whether the next queries tell the draws apart: none sends what another begins with, unless it ends."""
    sent = sorted(
        ([(part, cut) for part, cuts in zip(kept, then.cuts, strict=True) for cut in cuts], bool(then.draws))
        for kept, _, then in current.chances
    )
    return all(
        first != second[: len(first)] or (first != second and not goes_on)
        for (first, goes_on), (second, _) in pairwise(sent)
    )
