"""The rules of the public search game, as kernels over one record for each episode.

The state is public: it is the pieces of [0, 1) that the queries so far have not ruled out. The agent sees
nothing else, so an adversary could work out its moves too. A move has two halves, and either may be empty.
First it cuts pieces, at one query a cut. Then it reveals: it puts the pieces in two groups, and only the
target's group stays. That is public because the next queries depend on it.

    start              [===============================)
    split in half      [===============)                    1 query, and the target's side is revealed
    divide into L      [===|===|===|===)                    3 queries, and nothing is revealed
    split in half        [=) [=) [=) [=)                    4 queries, and the target's side is revealed

An adversary who is told every reveal believes that the target is uniform on the pieces. It succeeds with the
share of their length that the heaviest window of width δ holds, which is called the leak here. A real
adversary knows no more, so on average that bounds the true leak of any policy.

A piece is finished once it is at most ε wide. A division cuts the only piece into teeth, and a full tooth is
the least ε·2ʲ that is at least δ. A region is a stretch of width Lδ, which is just wide enough to be private.
Positions are whole numbers of units, so every comparison is exact. `PublicSearch` has tables of the moves and
of the observation.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled, record_type
from privgym.core.numbers import Floats, Masks, Observations


class Move(IntEnum):
    """The actions."""

    SPLIT_IN_HALF = 0
    SPLIT_INTO_REGIONS = 1
    SPLIT_OFF_ODD_REGION = 2
    SPLIT_AT_POWER = 3
    DIVIDE_INTO_L = 4
    DIVIDE_INTO_FULL_TEETH = 5
    HALVE_WIDEST = 6
    REVEAL_ODD_OR_EVEN = 7
    REVEAL_FIRST_OR_LAST = 8


MOVES = (
    "split in half",
    "split into regions",
    "split off the odd region",
    "split at a power of two",
    "divide into L",
    "divide into full teeth",
    "halve the widest",
    "reveal odd or even",
    "reveal first or last",
)
"""What people call each `Move`."""


class Field(IntEnum):
    """The entries of an observation. `PublicSearch` describes them."""

    LEVEL = 0
    PIECES = 1
    IS_PRIVATE = 2
    LEAK = 3
    WIDEST_IS_SMALL = 4
    CAN_FINISH = 5
    SPARE = 6
    IS_ONE_PIECE = 7
    HAS_REGION = 8
    HAS_TWO_REGIONS = 9
    DEPTH = 10
    EXTRA_REGIONS = 11
    CAN_FINISH_L_TEETH = 12
    SPARE_L_TEETH = 13
    CAN_FINISH_FULL_TEETH = 14
    SPARE_FULL_TEETH = 15
    SPARE_TWO_PHASE = 16
    SPARE_EXTRA_TOOTH = 17
    FITS_DEPTH = 18
    FITS_REGIONS = 19
    EXCESS_REGIONS = 20
    EXCESS_DEPTH = 21


OBSERVATION_SIZE = len(Field)
MOST_PIECES = 32
MOST_LEVEL = MOST_PIECES // 2


class Setting(NamedTuple):
    """A problem in whole units, and the queries that an episode of it may ask."""

    units: int
    """The length of [0, 1)."""
    cell: int
    """ε."""
    window: int
    """δ."""
    level: int
    tooth_halvings: int
    """The halvings that take δ down to ε."""
    queries: int


STATE = record_type(
    [
        # From the episode's Setting.
        *((name, np.int64) for name in ("units", "cell", "window", "level", "tooth_halvings")),
        ("queries_left", np.int64),
        ("asked", np.int64),
        ("count", np.int64),  # Of the pieces.
        ("target", np.int64),  # The only field that is not public.
        ("sides", np.int64),  # The last move's reveal: a bit for each piece, set for one group. 0 if none.
        # What `_measure` works out from the pieces.
        ("length", np.int64),  # Their total width.
        ("heaviest", np.int64),  # The most of it that one window holds.
        ("widest", np.int64),  # The index of the first of the widest.
        ("halvings", np.int64),  # The total that they need to be finished.
        ("accurate", np.int64),  # The length that is within ε/2 of its piece's middle.
        ("paid", np.float64),  # The rewards so far.
        ("pieces", np.int64, (MOST_PIECES, 3)),  # From left to right, with the columns below.
    ]
)
_LOW, _WIDTH, _HALVINGS = range(3)  # A piece's left end, its width, and the halvings that would finish it.

State = Any
"""One record of the type STATE."""
States = NDArray[Any]
"""A record for each episode."""

_NOT_OFFERED = -1
_ODD_PIECES = 0xAAAAAAAA


@compiled
def _halvings(state: State, width: int, most: int) -> int:
    """The halvings that take a width down to ε, given that `most` are enough."""
    while most and width <= state.cell << (most - 1):
        most -= 1
    return most


@compiled
def _most_halvings(state: State) -> int:
    """Enough halvings for any piece."""
    halvings = state.tooth_halvings
    while state.cell << halvings < state.units:
        halvings += 1
    return int(halvings)


@compiled
def _set_piece(state: State, index: int, low: int, width: int, most_halvings: int) -> None:
    halvings = _halvings(state, width, most_halvings)
    state.pieces[index, _LOW] = low
    state.pieces[index, _WIDTH] = width
    state.pieces[index, _HALVINGS] = halvings


@compiled
def _measure(state: State) -> None:
    """Update the fields that sum up the pieces. A window slides along them, from one left end to the next."""
    pieces = state.pieces
    length = heaviest = widest = halvings = accurate = 0
    last = 0  # The last piece that starts inside the window.
    inside = 0  # The width of the window's pieces before that one.
    for first in range(state.count):
        end = pieces[first, _LOW] + state.window
        while last < first or (last + 1 < state.count and pieces[last + 1, _LOW] < end):
            inside += pieces[last, _WIDTH]
            last += 1
        heaviest = max(heaviest, inside + min(pieces[last, _WIDTH], end - pieces[last, _LOW]))
        width = pieces[first, _WIDTH]
        inside -= width
        length += width
        halvings += pieces[first, _HALVINGS]
        accurate += min(width, state.cell)
        if width > pieces[widest, _WIDTH]:
            widest = first
    state.length = length
    state.heaviest = heaviest
    state.widest = widest
    state.halvings = halvings
    state.accurate = accurate


@compiled
def _is_division(move: int) -> bool:
    return move == Move.DIVIDE_INTO_L or move == Move.DIVIDE_INTO_FULL_TEETH


@compiled
def _offset(state: State, move: int) -> int:
    """Where a move cuts a piece, or the length of a division's teeth. It is 0 if the move cannot cut here."""
    width = state.pieces[state.widest, _WIDTH]
    halvings = state.pieces[state.widest, _HALVINGS]
    level = state.level
    if not halvings:
        return 0
    if move == Move.SPLIT_AT_POWER:
        return int(state.cell << (halvings - 1))
    if move == Move.HALVE_WIDEST or (move == Move.SPLIT_IN_HALF and (state.count > 1 or width < 2 * level)):
        return int(width >> 1)
    if state.count > 1:
        return 0
    full_tooth = state.cell << state.tooth_halvings
    part = (width + level - 1) // level
    if move == Move.SPLIT_IN_HALF:  # At a multiple of L, so that a later division is even.
        return int((part >> 1) * level)
    if _is_division(move):
        tooth = part if move == Move.DIVIDE_INTO_L else full_tooth
        return int(tooth if tooth < width else 0)
    regions = width // (level * state.window)
    if regions < 2:
        return 0
    if move == Move.SPLIT_INTO_REGIONS:
        return int(part // regions * (regions >> 1) * level)
    return int(width - (regions - 1) * level * min(full_tooth, part // regions))


@compiled
def _cost(state: State, move: int, offset: int) -> int:
    """The queries that a move asks, or _NOT_OFFERED."""
    if move >= Move.REVEAL_ODD_OR_EVEN:
        return 0 if state.count > 1 else _NOT_OFFERED
    if not offset:
        return _NOT_OFFERED
    cuts = 1
    if _is_division(move):
        cuts = (state.pieces[0, _WIDTH] - 1) // offset
    elif move != Move.HALVE_WIDEST:  # A split cuts each unfinished piece that is longer than its offset.
        cuts = 0
        longest_uncut = max(offset, state.cell)
        for index in range(state.count):
            cuts += state.pieces[index, _WIDTH] > longest_uncut
    return cuts if cuts <= state.queries_left and state.count + cuts <= MOST_PIECES else _NOT_OFFERED


@compiled
def _cut(state: State, move: int) -> None:
    """The first half of a move: make its cuts, and note in `sides` the groups that it will reveal."""
    pieces = state.pieces
    count = state.count
    offset = _offset(state, move)
    cost = _cost(state, move, offset)
    if cost == _NOT_OFFERED:
        state.queries_left -= 1
        state.sides = 0
        return
    sides = 0
    if move == Move.REVEAL_ODD_OR_EVEN:
        sides = _ODD_PIECES & ((1 << count) - 1)
    elif move == Move.REVEAL_FIRST_OR_LAST:
        sides = (1 << count) - (1 << (count >> 1))
    elif _is_division(move):
        low, width, halvings = pieces[0, _LOW], pieces[0, _WIDTH], pieces[0, _HALVINGS]
        for index in range(cost + 1):
            _set_piece(state, index, low + index * offset, min(offset, width - index * offset), halvings)
    else:
        is_split = move != Move.HALVE_WIDEST
        longest_uncut = max(offset, state.cell)
        new = count + cost
        for old in range(count - 1, -1, -1):  # From the right, so that no piece is overwritten unread.
            low, width, halvings = pieces[old, _LOW], pieces[old, _WIDTH], pieces[old, _HALVINGS]
            is_cut = width > longest_uncut if is_split else old == state.widest
            if is_cut:
                new -= 1
                _set_piece(state, new, low + offset, width - offset, halvings)
                sides |= int(is_split) << new
                width = offset
            new -= 1
            _set_piece(state, new, low, width, halvings)
    state.count = count + cost
    state.sides = sides
    state.queries_left -= cost
    state.asked += cost
    if not sides:  # Otherwise the reveal measures the pieces that it keeps.
        _measure(state)


@compiled
def _keep(state: State, kept: int) -> None:
    """Rule out all but the pieces whose bits are set in `kept`."""
    pieces = state.pieces
    count = 0
    for index in range(state.count):
        for column in (_LOW, _WIDTH, _HALVINGS):
            pieces[count, column] = pieces[index, column]
        count += kept >> index & 1
    state.count = count
    _measure(state)


@compiled
def _target_piece(state: State) -> int:
    """The index of the piece that holds the target."""
    found = -1
    for index in range(state.count):
        found += state.pieces[index, _LOW] <= state.target
    return found


@compiled
def is_over(state: State) -> bool:
    """Whether the queries are spent, or every piece is finished."""
    return bool(state.queries_left == 0 or state.halvings == 0)


@compiled
def _earned(state: State, penalty: float) -> float:
    """The return so far. Before the end it counts the halvings that the queries left cannot pay for."""
    shortfall = max(state.halvings - state.queries_left, 0)
    earned = -shortfall / state.count
    excess = state.heaviest * state.level - state.length  # Positive if the leak is above 1/L.
    if excess > 0 and penalty > 0:
        return float(earned - penalty * math.log2(1 + excess / state.length))
    return float(earned + (state.halvings == 0))


@compiled
def load(states: States, ends: NDArray[np.int64], queries_left: int) -> None:
    """Give the first episode the pieces with these ends, for a strategy that plays with no environment."""
    state = states[0]
    state.count = len(ends)
    state.queries_left = queries_left
    for index in range(len(ends)):
        low, high = ends[index]
        _set_piece(state, index, low, high - low, _most_halvings(state))
    _measure(state)


@compiled
def restart(states: States, index: NDArray[np.intp], settings: NDArray[np.int64], secrets: Floats) -> None:
    """Start the episodes in `index`. Each row of `settings` is a Setting, and a secret chooses among them."""
    targets, choices = secrets[0], secrets[1]
    for at in range(len(index)):
        state = states[index[at]]
        setting = settings[int(choices[at] * len(settings))]
        state.units, state.cell, state.window, state.level, state.tooth_halvings, state.queries_left = setting
        state.asked = 0
        state.paid = 0
        # The target becomes the last point whose query, as a float, is at most the real target.
        target = targets[at]
        point = int(target * state.units)
        state.target = point + ((point + 1) / state.units <= target) - (point / state.units > target)
        state.count = 1
        _set_piece(state, 0, 0, state.units, _most_halvings(state))
        _measure(state)


@compiled
def cut_all(states: States, moves: NDArray[np.int64], over: Masks) -> None:
    """The first half of a step, which never looks at the targets."""
    for at in range(len(states)):
        if not over[at]:
            _cut(states[at], moves[at])


@compiled
def reveal_all(states: States, penalty: float, over: Masks, rewards: Floats) -> None:
    """The second half of a step: keep the target's group of pieces, and fill in `rewards` and `over`."""
    for at in range(len(states)):
        if not over[at]:
            state = states[at]
            if state.sides:
                _keep(state, state.sides if state.sides >> _target_piece(state) & 1 else ~state.sides)
            earned = _earned(state, penalty)
            rewards[at] = earned - state.paid
            state.paid = earned
            over[at] = is_over(state)


@compiled
def _squash(value: float) -> float:
    """Map the real line into (0, 1), with 0 at 1/2."""
    return 0.5 + 0.5 * value / (abs(value) + 2)


@compiled
def _observe_lone_piece(state: State, seen: Observations) -> None:
    """What matters while there is one piece: how many regions it holds, and what finishing it would cost."""
    width = state.length
    level = state.level
    queries_left = state.queries_left
    tooth = state.cell << state.tooth_halvings
    tooth_cost = state.tooth_halvings + 1  # A cut to make a full tooth, and the halvings that finish it.
    regions = width // (level * state.window)
    depth = 0  # The halvings after which each side still holds a region.
    while regions >> (depth + 1):
        depth += 1

    # The queries that would be left after finishing in each of three ways.
    part = (width + level - 1) // level
    spare_l_teeth = queries_left - (level - 1 + level * _halvings(state, part, state.halvings))
    teeth = (width - 1) // tooth
    last_tooth = width - teeth * tooth
    spare_full_teeth = queries_left - teeth * tooth_cost - _halvings(state, last_tooth, state.tooth_halvings)
    spare_two_phase = queries_left - depth - (level * tooth_cost - 1)

    seen[Field.HAS_REGION.value] = regions > 0
    seen[Field.HAS_TWO_REGIONS.value] = regions > 1
    seen[Field.DEPTH.value] = depth / (depth + 2)
    seen[Field.EXTRA_REGIONS.value] = max(regions / (1 << depth) - 1, 0)
    seen[Field.CAN_FINISH_L_TEETH.value] = spare_l_teeth >= 0
    seen[Field.SPARE_L_TEETH.value] = _squash(spare_l_teeth)
    seen[Field.CAN_FINISH_FULL_TEETH.value] = spare_full_teeth >= 0
    seen[Field.SPARE_FULL_TEETH.value] = _squash(spare_full_teeth)
    seen[Field.SPARE_TWO_PHASE.value] = _squash(spare_two_phase)
    seen[Field.SPARE_EXTRA_TOOTH.value] = _squash(spare_two_phase - tooth_cost)
    seen[Field.FITS_DEPTH.value] = width <= level * tooth << depth
    seen[Field.FITS_REGIONS.value] = width <= level * tooth * regions
    seen[Field.EXCESS_REGIONS.value] = _squash(width / tooth - level * regions)
    seen[Field.EXCESS_DEPTH.value] = _squash(width / (tooth << depth) - level)


@compiled
def observe(states: States, out: Observations) -> None:
    """Write each episode's observation into its row of `out`, which must be zeros."""
    for at in range(len(states)):
        state = states[at]
        seen = out[at]
        level = state.level
        length = state.length
        spare = state.queries_left - state.halvings
        seen[Field.LEVEL.value] = level / MOST_LEVEL
        seen[Field.PIECES.value] = state.count / (state.count + level)
        seen[Field.IS_PRIVATE.value] = state.heaviest * level <= length
        seen[Field.LEAK.value] = state.heaviest * level / (state.heaviest * level + length)
        seen[Field.WIDEST_IS_SMALL.value] = state.pieces[state.widest, _WIDTH] * level <= length
        seen[Field.CAN_FINISH.value] = spare >= 0
        seen[Field.SPARE.value] = _squash(spare)
        seen[Field.IS_ONE_PIECE.value] = state.count == 1
        if state.count == 1:
            _observe_lone_piece(state, seen)


@compiled
def masks(states: States, out: Masks) -> None:
    """Write the moves on offer. An episode that is over offers the first, so that its mask is not empty."""
    for at in range(len(states)):
        for move in range(len(MOVES)):
            out[at, move] = _cost(states[at], move, _offset(states[at], move)) != _NOT_OFFERED
        out[at, Move.SPLIT_IN_HALF.value] |= is_over(states[at])


@compiled
def info(states: States, out: Floats) -> None:
    """Write a row for each of the `info_keys`."""
    queries, accuracy, leak, estimate, cost = out
    for at in range(len(states)):
        state = states[at]
        # The estimate is the middle of all the pieces until the end, so that it tells the agent no secret.
        first, last = 0, state.count - 1
        if is_over(state):
            first = last = _target_piece(state)
        low = state.pieces[first, _LOW]
        high = state.pieces[last, _LOW] + state.pieces[last, _WIDTH]
        queries[at] = state.asked
        accuracy[at] = state.accurate / state.length
        leak[at] = state.heaviest / state.length
        estimate[at] = (low + high) / (2 * state.units)
        cost[at] = leak[at] * is_over(state)
