"""The rules of the piece game: what everyone knows of a search, and what a move does to that.

The queries so far cut [0, 1) into *pieces*. The game keeps those in which the adversary still believes, from
left to right, in a fixed number of *slots*. A move picks a slot, and a fraction at which to cut its piece:

    slot        0           1               2
             [──────)    [──────)    [─────────────)      The move (2, 1/2) ...
             [──────)    [──────)    [──────|──────)      ... asks the middle of the third piece.
    slot        0           1           2      3

The adversary then weighs each piece by the chance that a learner whose target is there makes that move. A
piece in which it hardly believes any more is *given up*: it leaves the slots. If it holds the target, the
learner bisects it in the open from then on. A piece is *finished* once it is no wider than ε.

Nothing here knows of L.
"""

from enum import IntEnum
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled, shared
from privgym.core.numbers import Floats, Masks, Observations

Integers = NDArray[np.int64]

CUTS = (Fraction(1, 2), Fraction(1, 3), Fraction(2, 5), Fraction(3, 7))
"""The fractions at which a piece can be cut. The action `slot * CUT_COUNT + cut` names one of each."""

CUT_COUNT = len(CUTS)

SHARES = np.array([(float(cut), float(1 - cut)) for cut in CUTS])
"""For each cut, the shares of the piece on its left and on its right."""

NOWHERE = -1
"""The slot of a piece that was given up, and the move that cuts no piece in a slot."""

LOW, WIDTH, BITS, BELIEF, AGE, SIDE, SOURCE = range(7)
"""The rows of a search's state, which has a column for each slot.

BITS is log(width/ε), AGE counts the queries since the piece was cut out, and SIDE is −1 for the left side of
that cut and 1 for the right. SOURCE is the piece's slot before the latest move, or for the right side of that
move's cut the number of slots.
"""

SIZE_SCALE = 8
"""A piece that is so many halvings from δ is halfway from the middle of `Seen.SIZE` to its end."""

_LOG_SHARES = np.log2(SHARES)
_TOLERANCE = 1e-9  # For numbers that are equal but for rounding.


class Seen(IntEnum):
    """The blocks of an observation, each with an entry for each slot. `PieceSearch` describes them."""

    OWN = 0
    BELIEF = 1
    NEED = 2
    ROUNDING = 3
    SIZE = 4
    WIDE = 5
    SIDE = 6
    RECENCY = 7
    PLACE = 8
    PACE = 9
    SPARE = 10
    SHARE = 11


BLOCKS = len(Seen)


class Sizes(NamedTuple):
    """A game's numbers, as the kernels need them."""

    slots: int
    bits: float
    """log(1/ε)."""
    window: float
    """δ."""
    window_bits: float
    """log(δ/ε)."""
    uneven_bits: float
    """A piece with more BITS than this may be cut unevenly."""
    floor: float
    """A piece is given up unless its belief is above this share of the greatest."""
    always_accurate: bool
    """Whether a learner with no query to spare must halve its own piece."""


class Learners(NamedTuple):
    """Some learners, real or imagined. Each is in one of the searches, with its target in one slot."""

    searches: Integers
    owns: Integers


@shared
def halvings_needed(bits: Any) -> Any:
    """The halvings that finish a piece, from its BITS."""
    return np.maximum(np.ceil(bits - _TOLERANCE), 0.0)


@shared
def must_halve(bits: Any, left: int, sizes: Sizes) -> Any:
    """Whether the rules make a learner halve its own piece, which has so many BITS."""
    return sizes.always_accurate & (halvings_needed(bits) >= max(left, 1))


@compiled
def _moves(
    states: Floats,
    counts: Integers,
    learners: Learners,
    actions: Integers,
    left: int,
    sizes: Sizes,
    out: Integers,
) -> None:
    searches, owns = learners
    for row in range(len(owns)):
        bits, count, own = states[searches[row], BITS], counts[searches[row]], owns[row]
        is_forced = must_halve(bits[own], left, sizes)
        for column in range(actions.shape[1]):
            slot, cut = divmod(actions[row, column], CUT_COUNT)
            slot %= count
            skipped = 0
            while skipped < count and bits[slot] <= _TOLERANCE:
                slot = (slot + 1) % count
                skipped += 1
            if own == NOWHERE or skipped == count:
                out[row, column] = NOWHERE
            elif is_forced:
                out[row, column] = own * CUT_COUNT
            else:
                out[row, column] = slot * CUT_COUNT + cut * (bits[slot] > sizes.uneven_bits + _TOLERANCE)


@shared
def _weigh(state: Floats, count: int, likelihoods: Floats) -> None:
    """Bayes' rule, up to a factor. A move that the adversary thought impossible tells it nothing."""
    total = 0.0
    for slot in range(count):
        total += state[BELIEF, slot] * likelihoods[slot]
    if total > 0:
        for slot in range(count):
            state[BELIEF, slot] *= likelihoods[slot]


@shared
def _cut(state: Floats, count: int, move: int) -> None:
    """Put the two sides of the cut piece in its place. The state has one column to spare for that."""
    slot, cut = divmod(move, CUT_COUNT)
    for row in range(len(state)):
        for column in range(count, slot, -1):
            state[row, column] = state[row, column - 1]
    state[LOW, slot + 1] += state[WIDTH, slot] * SHARES[cut, 0]
    state[SOURCE, slot + 1] = state.shape[1] - 1
    for side in range(2):
        state[WIDTH, slot + side] *= SHARES[cut, side]
        state[BELIEF, slot + side] *= SHARES[cut, side]
        state[BITS, slot + side] += _LOG_SHARES[cut, side]
        state[AGE, slot + side] = 0
        state[SIDE, slot + side] = 2 * side - 1


@shared
def _give_up(state: Floats, count: int, sizes: Sizes) -> int:
    """Drop the pieces below the floor, and the least likely if the slots overflow. Return how many stay."""
    least, greatest = 0, 0.0
    for slot in range(count):
        least = slot if state[BELIEF, slot] < state[BELIEF, least] * (1 - _TOLERANCE) else least
        greatest = max(greatest, state[BELIEF, slot])
    if count > sizes.slots:
        state[BELIEF, least] = 0
    kept, total = 0, 0.0
    for slot in range(count):
        if state[BELIEF, slot] > sizes.floor * greatest:
            total += state[BELIEF, slot]
            if kept < slot:
                for row in range(len(state)):
                    state[row, kept] = state[row, slot]
            kept += 1
    for slot in range(count):
        state[BELIEF, slot] = state[BELIEF, slot] / total if slot < kept else 0.0
    return kept


@compiled
def _advance(states: Floats, counts: Integers, moves: Integers, likelihoods: Floats, sizes: Sizes) -> None:
    for at in range(len(counts)):
        state, count = states[at], counts[at]
        for slot in range(count):
            state[AGE, slot] += 1
            state[SOURCE, slot] = slot
        if moves[at] != NOWHERE:
            _weigh(state, count, likelihoods[at])
            _cut(state, count, moves[at])
            counts[at] = _give_up(state, count + 1, sizes)


@shared
def _scaled(value: float, least: float, most: float) -> float:
    """A value from that range as one in [0, 1]. Beyond the range it is clipped."""
    return min(max((value - least) * (1 / (most - least)), 0.0), 1.0)


@compiled
def _observe(
    states: Floats,
    counts: Integers,
    learners: Learners,
    left: int,
    sizes: Sizes,
    out: Observations,
) -> None:
    """Fill in `out[learner, block, slot]`, which starts as zeros."""
    searches, owns = learners
    per_query, per_window, per_slot = 1 / max(left, 1), 1 / sizes.window, 1 / sizes.slots
    for row in range(len(owns)):
        state, seen = states[searches[row]], out[row]
        if owns[row] != NOWHERE:
            seen[Seen.OWN.value, owns[row]] = 1
        place, previous = 0.0, state[LOW, 0] + state[WIDTH, 0] / 2
        for slot in range(counts[searches[row]]):
            bits, belief = state[BITS, slot], state[BELIEF, slot]
            need, size = halvings_needed(bits), bits - sizes.window_bits
            middle = state[LOW, slot] + state[WIDTH, slot] / 2
            place += min((middle - previous) * per_window, 1.0)
            previous = middle
            is_wide = bits > sizes.uneven_bits + _TOLERANCE
            seen[Seen.BELIEF.value, slot] = belief
            seen[Seen.NEED.value, slot] = _scaled(need, 0.0, 4.0)
            seen[Seen.ROUNDING.value, slot] = _scaled(need - bits, 0.0, 1.0)
            seen[Seen.SIZE.value, slot] = 0.5 + 0.5 * size / (abs(size) + SIZE_SCALE)
            seen[Seen.WIDE.value, slot] = 1.0 if is_wide else 0.5 * (size > -_TOLERANCE)
            seen[Seen.SIDE.value, slot] = _scaled(state[SIDE, slot], -1.0, 1.0)
            seen[Seen.RECENCY.value, slot] = 4 / (4 + state[AGE, slot])
            seen[Seen.PLACE.value, slot] = place * per_slot
            seen[Seen.PACE.value, slot] = min(need * per_query, 1.0)
            seen[Seen.SPARE.value, slot] = _scaled(left - need, -2.0, 8.0)
            seen[Seen.SHARE.value, slot] = _scaled(left * belief - need, -3.0, 3.0)


class Slots:
    """The pieces in the slots of so many searches that move in step, before any query.

    Attributes:
        states: shaped (searches, rows, slots + 1). An empty slot has a BELIEF of 0, and any other values.
        counts: the pieces of each search.
        left: the queries that each has left.
    """

    def __init__(self, sizes: Sizes, queries: int, count: int) -> None:
        self.sizes = sizes
        self.left = queries
        self.counts = np.ones(count, np.int64)
        self.states = np.zeros((count, SOURCE + 1, sizes.slots + 1))
        self.states[:, WIDTH, 0] = self.states[:, BELIEF, 0] = 1
        self.states[:, BITS, 0] = sizes.bits

    def take(self, searches: Integers) -> "Slots":
        """A copy of these searches, which may repeat."""
        taken = Slots(self.sizes, self.left, 0)
        taken.states, taken.counts = self.states[searches], self.counts[searches]
        return taken

    def everyone(self) -> Learners:
        """A learner for each piece of each search: all those who may have sent its queries."""
        searches, owns = np.nonzero(self.states[:, BELIEF])
        return Learners(searches.copy(), owns.copy())

    def observe(self, learners: Learners) -> Observations:
        """What each learner sees."""
        seen = np.zeros((len(learners.owns), BLOCKS, self.sizes.slots), np.float32)
        _observe(self.states, self.counts, learners, self.left, self.sizes, seen)
        return seen.reshape(len(seen), -1)

    def moves(self, learners: Learners, actions: Integers | None = None) -> Integers:
        """The move that each action makes, with a row for each learner. By default, for every action.

        An action that is on offer is its own move. Any other goes to the next unfinished piece, counting
        round the slots that are in use, and halves it if that piece cannot be cut unevenly.
        """
        if actions is None:
            actions = np.tile(np.arange(self.sizes.slots * CUT_COUNT), (len(learners.owns), 1))
        moves = np.empty(actions.shape, np.int64)
        _moves(self.states, self.counts, learners, actions, self.left, self.sizes, moves)
        return moves

    def advance(self, moves: Integers, likelihoods: Floats) -> None:
        """Make one move in each search.

        Args:
            moves: from `moves`.
            likelihoods: for each search and slot, the adversary's chance of that move from that slot.
        """
        _advance(self.states, self.counts, moves, likelihoods, self.sizes)
        self.left -= 1


def on_offer(moves: Integers) -> Masks:
    """The masks, from the moves of every action. With nothing left to cut, only action 0 is on offer."""
    masks: Masks = moves == np.arange(moves.shape[1])
    masks[:, 0] |= moves[:, 0] == NOWHERE
    return masks
