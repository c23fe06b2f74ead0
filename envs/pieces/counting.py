"""`learned-counts` in the piece game, where its hypotheses are the slots and its symbols the moves.

It follows `privgym.baselines.search.counting`, with contexts that do not depend on where the pieces lie:

| given                                        | it predicts                                 |
|----------------------------------------------|---------------------------------------------|
| nothing                                      | that half the moves are aimed at that piece |
| the queries left, and the piece's size       | whether the move does                       |
| the slot, and every piece's size, side, age  | the move                                    |
| the slot, and all the moves so far           | the move                                    |

The third has each size only against the first piece's, so one round of halvings teaches it about the others.
"""

import numpy as np

from privgym.baselines.search.counting import CountingAdversary
from privgym.baselines.search.counts import BY_HISTORY, BY_PLACE, BY_SIZE, KIND, SYMBOL, Codes, Evidence, mix
from privgym.core.compiling import compiled
from privgym.core.numbers import Floats
from privgym.envs.pieces.rules import AGE, BITS, CUT_COUNT, NOWHERE, SIDE, Integers, Sizes, Slots

_SIZES_A_HALVING = 16


@compiled
def _describe(
    states: Floats,
    counts: Integers,
    moves: Integers,
    left: int,
    sizes: Sizes,
    histories: Codes,
    out: Evidence,
) -> None:
    """Fill in `out`, with an entry for each piece of each search in turn."""
    entry = 0
    for at in range(len(counts)):
        state, count, move = states[at], counts[at], moves[at]
        # Once pieces are narrower than δ, their size no longer tells the phase of the search.
        shape = round(max(state[BITS, 0] - sizes.window_bits, -1.0) * _SIZES_A_HALVING)
        for slot in range(count):
            size = round((state[BITS, slot] - state[BITS, 0]) * _SIZES_A_HALVING)
            shape = mix(shape, (size * 1024 + int(state[AGE, slot])) * 4 + int(state[SIDE, slot]))
        for slot in range(count):
            is_own = move // CUT_COUNT == slot
            out.codes[BY_SIZE, entry] = mix(left, round(state[BITS, slot] * _SIZES_A_HALVING))
            out.codes[BY_PLACE, entry] = mix(shape, slot)
            out.codes[BY_HISTORY, entry] = mix(histories[at], -2 - slot)
            out.codes[KIND, entry] = is_own
            out.codes[SYMBOL, entry] = move - NOWHERE
            out.chances[entry] = 0.5 + (0.5 if is_own else -0.5) / count
            out.shares[entry] = 1.0 if is_own else 1 / max(count - 1, 1)
            entry += 1
        histories[at] = mix(histories[at], move)


@compiled
def _by_slot(chances: Floats, counts: Integers, out: Floats) -> None:
    """Spread the entries over `out[search, slot]`."""
    entry = 0
    for at in range(len(counts)):
        for slot in range(counts[at]):
            out[at, slot] = chances[entry]
            entry += 1


class PieceFollower:
    """A `CountingAdversary` in searches of the piece game that are under way.

    Args:
        adversary: whose counts it reads, and adds to.
        pieces: those of the searches that it follows, before their first move.
    """

    def __init__(self, adversary: CountingAdversary, pieces: Slots) -> None:
        self._adversary = adversary
        self._pieces = pieces
        self._histories = np.full(len(pieces.counts), pieces.left)
        self._to_count: list[Codes] = []  # For each step, the evidence from the targets' own pieces.

    def likelihoods(self, moves: Integers, owns: Integers) -> Floats:
        """What `Slots.advance` takes. `owns` is only noted, for `teach`."""
        pieces = self._pieces
        ends = pieces.counts.cumsum()
        evidence = Evidence.empty(ends[-1])
        _describe(pieces.states, pieces.counts, moves, pieces.left, pieces.sizes, self._histories, evidence)
        likelihoods = np.empty((len(moves), pieces.sizes.slots + 1))
        _by_slot(self._adversary.table.likelihoods(evidence, ends[-1]), pieces.counts, likelihoods)
        self._to_count.append(evidence.codes.take((ends - pieces.counts + owns)[moves != NOWHERE], axis=1))
        return likelihoods

    def teach(self) -> None:
        """Count the episodes, once they are over."""
        first = self._adversary.next_episodes(len(self._histories), len(self._to_count))
        for codes in self._to_count:
            self._adversary.table.count(codes, first)
