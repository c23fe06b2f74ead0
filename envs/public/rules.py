"""The rules of the public search game, as kernels over one record for each episode.

Positions are whole numbers of units, so every comparison is exact. docs/public.md describes the moves.
"""

import math
from typing import Any

import numpy as np

from privgym.core.compiling import compiled, record_type
from privgym.core.numbers import Floats, Masks, Observations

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
_HALF, _REGIONS, _ODD_REGION, _POWER, _EQUAL, _FULL, _WIDEST, _PARITY, _HALVES = range(len(MOVES))
SLOTS = 32
MOST_LEVEL = SLOTS // 2
OBSERVATION_SIZE = 22

SETTING = ("units", "cell", "window", "level", "tooth_rounds", "budget")
"""A problem in units, the rounds that take δ down to ε, and the queries allowed."""

STATE = record_type(
    [
        *((name, np.int64) for name in (*SETTING, "left", "asked", "count", "target", "sides")),
        *((name, np.int64) for name in ("mass", "heaviest", "widest", "needed", "found")),
        ("paid", np.float64),
        ("pieces", np.int64, (SLOTS, 3)),  # The left end, the width, and the halvings that it still needs.
    ]
)


@compiled
def _rounds(state: Any, width: int, most: int) -> int:
    """The halvings that a width needs, given that `most` are enough."""
    while most and width <= state.cell << (most - 1):
        most -= 1
    return most


@compiled
def _put(state: Any, slot: int, low: int, width: int, most: int) -> None:
    state.pieces[slot, 0], state.pieces[slot, 1], state.pieces[slot, 2] = (
        low,
        width,
        _rounds(state, width, most),
    )


@compiled
def _measure(state: Any) -> None:
    """Work out the total length, the most of it in one window, the widest piece and the halvings needed."""
    state.found = 0  # The length that is within ε/2 of its piece's middle.
    pieces, mass, heaviest, widest, needed, last, inside = state.pieces, 0, 0, 0, 0, 0, 0
    for first in range(state.count):
        end = pieces[first, 0] + state.window
        while last < first or (last + 1 < state.count and pieces[last + 1, 0] < end):
            inside += pieces[last, 1]
            last += 1
        heaviest = max(heaviest, inside + min(pieces[last, 1], end - pieces[last, 0]))
        inside -= pieces[first, 1]
        mass += pieces[first, 1]
        needed += pieces[first, 2]
        state.found += min(pieces[first, 1], state.cell)
        if pieces[first, 1] > pieces[widest, 1]:
            widest = first
    state.mass, state.heaviest, state.widest, state.needed = mass, heaviest, widest, needed


@compiled
def _offset(state: Any, move: int) -> int:
    """Where a split asks, or the length of a division's teeth. It is 0 if the move has no meaning here."""
    width, rounds, level = state.pieces[state.widest, 1], state.pieces[state.widest, 2], state.level
    if not rounds:
        return 0
    if move == _POWER:
        return int(state.cell << (rounds - 1))
    if move == _WIDEST or (move == _HALF and (state.count > 1 or width < 2 * level)):
        return int(width >> 1)
    if state.count > 1:
        return 0
    tooth, part = state.cell << state.tooth_rounds, (width + level - 1) // level
    if move == _HALF:  # An open split leaves multiples of L, which divide evenly.
        return int((part >> 1) * level)
    if move in (_EQUAL, _FULL):
        size = part if move == _EQUAL else tooth
        return int(size if size < width else 0)
    regions = width // (level * state.window)
    if regions < 2:
        return 0
    if move == _REGIONS:
        return int(part // regions * (regions >> 1) * level)
    return int(width - (regions - 1) * level * min(tooth, part // regions))


@compiled
def _cost(state: Any, move: int, offset: int) -> int:
    """The queries that a move asks, or −1 if it is not on offer."""
    if move >= _PARITY:
        return 0 if state.count > 1 else -1
    if not offset:
        return -1
    cuts = 1
    if move in (_EQUAL, _FULL):
        cuts = (state.pieces[0, 1] - 1) // offset
    elif move != _WIDEST:
        cuts, longer = 0, max(offset, state.cell)
        for slot in range(state.count):
            cuts += state.pieces[slot, 1] > longer
    return cuts if cuts <= state.left and state.count + cuts <= SLOTS else -1


@compiled
def _move(state: Any, move: int) -> None:
    """Make the move's cuts, and set a bit of `sides` for each piece that its reveal puts on the far side."""
    offset, pieces, count = _offset(state, move), state.pieces, state.count
    cost, sides = _cost(state, move, offset), 0
    if cost < 0:
        state.left, state.sides = state.left - 1, 0
        return
    if move == _PARITY:
        sides = 0xAAAAAAAA & ((1 << count) - 1)
    elif move == _HALVES:
        sides = (1 << count) - (1 << (count >> 1))
    elif move in (_EQUAL, _FULL):
        low, width, rounds = pieces[0, 0], pieces[0, 1], pieces[0, 2]
        for slot in range(cost + 1):
            _put(state, slot, low + slot * offset, min(offset, width - slot * offset), rounds)
    else:
        slot, longer = count + cost, max(offset, state.cell)
        for old in range(count - 1, -1, -1):
            low, width, rounds = pieces[old, 0], pieces[old, 1], pieces[old, 2]
            if old == state.widest if move == _WIDEST else width > longer:
                slot -= 1
                _put(state, slot, low + offset, width - offset, rounds)
                sides |= int(move != _WIDEST) << slot
                width = offset
            slot -= 1
            _put(state, slot, low, width, rounds)
    state.count, state.sides = count + cost, sides
    state.left, state.asked = state.left - cost, state.asked + cost
    if not sides:
        _measure(state)


@compiled
def _keep(state: Any, slots: int) -> None:
    """Rule out all but the pieces whose bits are set in `slots`."""
    pieces, count = state.pieces, 0
    for slot in range(state.count):
        pieces[count, 0], pieces[count, 1], pieces[count, 2] = (
            pieces[slot, 0],
            pieces[slot, 1],
            pieces[slot, 2],
        )
        count += slots >> slot & 1
    state.count = count
    _measure(state)


@compiled
def _holder(state: Any) -> int:
    """The slot of the target's piece."""
    slot = -1
    for each in range(state.count):
        slot += state.pieces[each, 0] <= state.target
    return slot


@compiled
def is_over(state: Any) -> bool:
    return bool(state.left == 0 or state.needed == 0)


@compiled
def _earned(state: Any, penalty: float) -> float:
    """The return so far. Before the end it counts the halvings that the queries left cannot pay for."""
    short, excess = max(state.needed - state.left, 0), state.heaviest * state.level - state.mass
    earned = -short / state.count
    if excess > 0:
        return float(earned - penalty * math.log2(1 + excess / state.mass))
    return float(earned + (state.needed == 0))


@compiled
def load(states: Any, pieces: Any, left: int) -> None:
    """Put the first episode in a given state, for a strategy that plays outside the environment."""
    state = states[0]
    state.count, state.left = len(pieces), left
    for slot in range(len(pieces)):
        _put(state, slot, pieces[slot, 0], pieces[slot, 1] - pieces[slot, 0], _most_rounds(state))
    _measure(state)


@compiled
def _most_rounds(state: Any) -> int:
    rounds = state.tooth_rounds
    while state.cell << rounds < state.units:
        rounds += 1
    return int(rounds)


@compiled
def restart(states: Any, index: Any, settings: Any, secrets: Floats) -> None:
    for at in range(len(index)):
        state, row, target = states[index[at]], settings[int(secrets[1, at] * len(settings))], secrets[0, at]
        state.units, state.cell, state.window, state.level = row[0], row[1], row[2], row[3]
        state.tooth_rounds, state.budget = row[4], row[5]
        state.left, state.asked, state.count, state.paid = state.budget, 0, 1, 0
        point = int(target * state.units)  # The last point whose query, as a float, is at most the target.
        state.target = point + ((point + 1) / state.units <= target) - (point / state.units > target)
        _put(state, 0, 0, state.units, _most_rounds(state))
        _measure(state)


@compiled
def move_all(states: Any, moves: Any, over: Masks) -> None:
    for at in range(len(states)):
        if not over[at]:
            _move(states[at], moves[at])


@compiled
def reveal_all(states: Any, penalty: float, over: Masks, rewards: Floats) -> None:
    for at in range(len(states)):
        if not over[at]:
            state = states[at]
            if state.sides:
                _keep(state, state.sides if state.sides >> _holder(state) & 1 else ~state.sides)
            earned = _earned(state, penalty)
            rewards[at], state.paid, over[at] = earned - state.paid, earned, is_over(state)


@compiled
def _soft(value: float) -> float:
    """From the whole line into (0, 1)."""
    return 0.5 + 0.5 * value / (abs(value) + 2)


@compiled
def _observe_region(state: Any, seen: Any) -> None:
    """What matters while there is one piece: how many private regions it holds, and what they would cost."""
    width, rounds, level, left = state.mass, state.needed, state.level, state.left
    tooth, regions, depth = state.cell << state.tooth_rounds, width // (level * state.window), 0
    while regions >> (depth + 1):
        depth += 1
    equal = level - 1 + level * _rounds(state, (width + level - 1) // level, rounds)
    teeth = (width - 1) // tooth
    full = teeth * (state.tooth_rounds + 1) + _rounds(state, width - teeth * tooth, state.tooth_rounds)
    spare = left - depth - (level * (state.tooth_rounds + 1) - 1)
    seen[8], seen[9], seen[10] = regions > 0, regions > 1, depth / (depth + 2)
    seen[11] = max(regions / (1 << depth) - 1, 0)
    seen[12], seen[13] = left >= equal, _soft(left - equal)
    seen[14], seen[15] = left >= full, _soft(left - full)
    seen[16], seen[17] = _soft(spare), _soft(spare - state.tooth_rounds - 1)
    seen[18], seen[19] = width <= level * tooth << depth, width <= level * tooth * regions
    seen[20] = _soft(width / tooth - level * regions)
    seen[21] = _soft(width / (tooth << depth) - level)


@compiled
def observe(states: Any, out: Observations) -> None:
    for at in range(len(states)):
        state, seen = states[at], out[at]
        level, spare, mass = state.level, state.left - state.needed, state.mass
        seen[0], seen[1] = level / MOST_LEVEL, state.count / (state.count + level)
        seen[2], seen[3] = (
            state.heaviest * level <= mass,
            state.heaviest * level / (state.heaviest * level + mass),
        )
        seen[4] = state.pieces[state.widest, 1] * level <= mass
        seen[5], seen[6], seen[7] = spare >= 0, _soft(spare), state.count == 1
        if state.count == 1:
            _observe_region(state, seen)


@compiled
def masks(states: Any, out: Masks) -> None:
    for at in range(len(states)):
        for move in range(len(MOVES)):
            out[at, move] = _cost(states[at], move, _offset(states[at], move)) >= 0
        out[at, _HALF] |= is_over(states[at])


@compiled
def info(states: Any, out: Floats) -> None:
    for at in range(len(states)):
        state = states[at]
        first, last = 0, state.count - 1
        if is_over(state):  # Until then, nothing that the learner alone knows is shown.
            first = last = _holder(state)
        out[0, at], out[1, at], out[2, at] = (
            state.asked,
            state.found / state.mass,
            state.heaviest / state.mass,
        )
        out[3, at] = (state.pieces[first, 0] + state.pieces[last, 0] + state.pieces[last, 1]) / (
            2 * state.units
        )
