"""Rounds with coins: how a public strategy may go on at random, once one piece is left.

A round cuts its pieces into parts, and the learner finds out which part holds the target. It then takes one
of the round's draws at random, from those that are open to its own part. The draw says which parts are kept
as the pieces of the next round. Here a round cuts three teeth, and each draw keeps two:

    parts      [── 0 ──|── 1 ──|── 2 ──)
    draw A     [───────|───────)            A learner in part 0 takes A or C, each half of the time.
    draw B             [───────|───────)    The next queries show which draw it took, but either
    draw C     [───────)       [───────)    of that draw's parts was as likely to take it.

A piece is settled if no draw is open to any of its parts. Nothing more is asked in it, but it may still hold
the target, and a learner who is there takes any of the draws. A round with no draws is the last.

Rounds are plain data. `play` follows them, and `auditing.coin_certificate` works from the same data.
Positions are whole numbers of the strategy's units.
"""

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, takewhile
from typing import NamedTuple

from privgym.search.coins import Coins
from privgym.search.windows import Piece

Ends = tuple[int, int]
"""The left and the right end of a piece or a part."""


class Draw(NamedTuple):
    """One way to go on after a round. Parts are numbered piece by piece, and from left to right in each."""

    kept: tuple[int, ...]
    """The parts that become the pieces of the next round, in its order."""
    open_to: tuple[int, ...]
    """The parts from which the learner may take it. Any other kept part is only a decoy."""
    then: "Round"


class Chances(NamedTuple):
    """How likely the learner is to take one draw, in multiples of 1/`Round.denominator`."""

    kept: tuple[int, ...]
    """From each of its kept parts."""
    settled: int
    """From any settled piece."""


@dataclass(frozen=True, eq=False, repr=False)
class Round:
    """Some queries, and the draws that may follow them.

    Attributes:
        cuts: for each piece, the ascending offsets that are asked in it.
        draws: those that are open to a learner are equally likely. One that is listed twice counts twice.
    """

    cuts: tuple[tuple[int, ...], ...]
    draws: tuple[Draw, ...] = ()

    def points(self, pieces: Iterable[Ends]) -> Iterable[int]:
        """The positions of its queries, in the order in which they are asked."""
        return (low + offset for (low, _), cuts in zip(pieces, self.cuts, strict=True) for offset in cuts)

    def parts(self, pieces: Iterable[Ends]) -> list[Ends]:
        """What its queries cut the pieces into."""
        parts: list[Ends] = []
        for (low, high), cuts in zip(pieces, self.cuts, strict=True):
            parts += pairwise([low, *[low + offset for offset in cuts], high])
        return parts

    @cached_property
    def queries(self) -> int:
        """How many it asks."""
        return sum(map(len, self.cuts))

    @cached_property
    def parents(self) -> list[int]:
        """For each part, the index of its piece."""
        return [index for index, cuts in enumerate(self.cuts) for _ in range(len(cuts) + 1)]

    @cached_property
    def options(self) -> list[list[Draw]]:
        """For each part, the draws that are open to it."""
        options: list[list[Draw]] = [[] for _ in self.parents]
        for draw in self.draws:
            for part in set(draw.open_to):
                options[part].append(draw)
        return options

    @cached_property
    def settled(self) -> list[int]:
        """The indices of the pieces that it settles."""
        going_on = {parent for parent, options in zip(self.parents, self.options, strict=True) if options}
        return [index for index in range(len(self.cuts)) if index not in going_on]

    @cached_property
    def denominator(self) -> int:
        """A common denominator of the chances of its draws."""
        return math.lcm(*{len(options) for options in (self.draws, *self.options) if options})

    @cached_property
    def chances(self) -> dict[Draw, Chances]:
        """For each distinct draw, the exact chances with which `play` takes it."""
        shares = [self.denominator // len(options) if options else 0 for options in self.options]
        chances = {}
        for draw, repeats in Counter(self.draws).items():
            open_to = set(draw.open_to)
            kept = tuple([repeats * shares[part] if part in open_to else 0 for part in draw.kept])
            chances[draw] = Chances(kept, repeats * self.denominator // len(self.draws))
        return chances


def play(current: Round, piece: Ends, is_above: Callable[[int], bool], coins: Coins) -> Ends:
    """Search the piece that holds the target, starting with this round, and return the final bracket."""
    low, high = piece
    pieces = [piece]
    while True:
        for point in current.points(pieces):
            above = is_above(point)
            if low < point < high:
                low, high = (point, high) if above else (low, point)
        if not current.draws:
            return low, high
        parts = current.parts(pieces)
        own_options = current.options[parts.index((low, high))] if (low, high) in parts else []
        draw = coins.choice(own_options or current.draws)
        pieces = [parts[part] for part in draw.kept]
        current = draw.then


class _Fork(NamedTuple):
    """What the adversary knows once a round is over, and what the next queries say of its draws."""

    after: Round
    parts: list[Piece]
    """With their ends in units, as are those of `settled`."""
    settled: list[Piece]
    matched: dict[Draw, int]
    """For each draw, how many of the next queries fit it."""
    taken: Draw

    def given(self, draws: Iterable[Draw]) -> tuple[dict[int, Piece], list[Piece]]:
        """The kept parts by their indices, and the settled pieces, if one of these draws was taken."""
        kept: dict[int, float] = defaultdict(float)
        settled = 0.0
        for draw in draws:
            chances = self.after.chances[draw]
            settled += chances.settled / self.after.denominator
            for part, chance in zip(draw.kept, chances.kept, strict=True):
                kept[part] += chance / self.after.denominator
        parts = {part: _scaled(self.parts[part], chance) for part, chance in kept.items()}
        return parts, [_scaled(piece, settled) for piece in self.settled]

    def posterior(self, draws: Iterable[Draw], units: int) -> list[Piece]:
        """The same as one density on [0, 1)."""
        parts, settled = self.given(draws)
        return [Piece(low / units, high / units, each) for low, high, each in (*parts.values(), *settled)]


def _scaled(piece: Piece, factor: float) -> Piece:
    return Piece(piece.low, piece.high, piece.density * factor)


def _forks(first: Round, piece: Ends, queries: Sequence[float], units: int) -> list[_Fork]:
    """The fork before each round that these queries show, or none if they do not fit just one path."""
    current = Round(((),), (Draw((0,), (0,), first),))  # It asks nothing, and surely leads to the first.
    pieces = [Piece(*piece, 1.0)]
    settled: list[Piece] = []
    forks = []
    while current.draws:
        ends = current.parts(each[:2] for each in pieces)
        matched = {}
        fitting = []
        for draw in current.chances:
            sent = (point / units for point in draw.then.points(map(ends.__getitem__, draw.kept)))
            matched[draw] = sum(takewhile(bool, map(operator.eq, sent, queries)))
            if matched[draw] == draw.then.queries and (draw.then.draws or matched[draw] == len(queries)):
                fitting.append(draw)
        if len(fitting) != 1:
            return []
        parts = [Piece(*each, pieces[at].density) for each, at in zip(ends, current.parents, strict=True)]
        settled = settled + [pieces[index] for index in current.settled]
        forks.append(fork := _Fork(current, parts, settled, matched, *fitting))
        kept, settled = fork.given(fitting)
        current, pieces = fork.taken.then, list(kept.values())
        queries = queries[current.queries :]
    return forks


def posterior(first: Round, piece: Ends, queries: Sequence[float], units: int) -> list[Piece] | None:
    """The posterior at the end of a run, up to a factor, or None if these rounds do not send its queries.

    Args:
        first: the round that starts to search the piece.
        piece: its ends.
        queries: all those from that round on.
        units: the length of [0, 1).
    """
    forks = _forks(first, piece, queries, units)
    return forks[-1].posterior([forks[-1].taken], units) if forks else None


def posteriors(first: Round, piece: Ends, queries: Sequence[float], units: int) -> list[list[Piece]]:
    """The same after each query, or an empty list. The last also takes into account that no more came."""
    found: list[list[Piece]] = []
    for fork in (forks := _forks(first, piece, queries, units)):
        ruled_out_after = set(fork.matched.values())
        for earlier in range(fork.taken.then.queries):
            if earlier == 0 or earlier in ruled_out_after:
                pieces = fork.posterior(
                    (draw for draw, count in fork.matched.items() if count > earlier), units
                )
            found.append(pieces)
    return [*found[:-1], forks[-1].posterior([forks[-1].taken], units)] if forks else []
