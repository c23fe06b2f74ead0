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
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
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


def posterior(current: Round, piece: Ends, queries: Sequence[float], units: int) -> list[Piece] | None:
    """The posterior, up to a factor, given all the queries from this round on.

    It is None unless they fit exactly one draw in each round. `units` is the length of [0, 1).
    """

    def fits(following: Round, pieces: Iterable[Ends]) -> bool:
        end = asked
        for point in following.points(pieces):
            if end == len(queries) or point / units != queries[end]:
                return False
            end += 1
        return bool(following.draws) or end == len(queries)

    asked = 0
    pieces, densities = [piece], [1.0]
    settled: list[Piece] = []
    if not fits(current, pieces):
        return None
    while True:
        settled += [Piece(pieces[i][0] / units, pieces[i][1] / units, densities[i]) for i in current.settled]
        if not current.draws:
            return settled
        asked += sum(map(len, current.cuts))
        parts = current.parts(pieces)
        fitting = [draw for draw in current.chances if fits(draw.then, map(parts.__getitem__, draw.kept))]
        if len(fitting) != 1:
            return None
        (draw,) = fitting
        chances = current.chances[draw]
        settled = [
            each._replace(density=each.density * chances.settled / current.denominator) for each in settled
        ]
        densities = [
            densities[current.parents[part]] * chance / current.denominator
            for part, chance in zip(draw.kept, chances.kept, strict=True)
        ]
        pieces = [parts[part] for part in draw.kept]
        current = draw.then
