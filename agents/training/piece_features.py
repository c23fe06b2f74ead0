"""The features of each piece that `PiecesPolicy` derives from an observation of the piece game.

They take no gradient, so a kernel works them out, which is several times faster than small tensors.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from privgym.core.compiling import compiled
from privgym.core.numbers import Observations
from privgym.envs.pieces.rules import BLOCKS, SIZE_SCALE, Integers, Seen

FEATURES = 16
"""Each lies roughly between −2 and 2. Most are a block of the observation, centred on 0."""

FINISHED, NEED, ROUNDING, SIZE, WIDE, SIDE, RECENCY, NEWEST, PACE, SPARE, RELATIVE_SIZE = range(11)
ORDER, SHARE, RELATIVE_BELIEF, LOG_BELIEF, SPREAD = range(11, FEATURES)

WIDTH_CLASSES = 512
"""Pieces that may be cut unevenly are classed by their width. Class 0 is for those that may not."""

_CLASSES_A_HALVING = 32


class Features(NamedTuple):
    """The features of some searches, for the slots that any of them uses.

    The searches are on the last axis, along which torch is fastest.
    """

    pieces: torch.Tensor
    """Shaped (FEATURES, slots, searches)."""
    beliefs: torch.Tensor
    """Shaped (slots, searches), with 0 for an empty slot."""
    width_classes: torch.Tensor
    """In the same shape."""


@compiled
def _describe(seen: Observations, out: Observations, width_classes: Integers) -> None:
    """Fill in `out[search, slot, feature]` and `width_classes[search, slot]`, which start as zeros."""
    for at in range(len(seen)):
        blocks = seen[at]
        count, greatest, mean_size, squares = 0, 0.0, 0.0, 0.0
        while count < out.shape[1] and blocks[Seen.BELIEF.value, count] > 0:
            belief, squashed = blocks[Seen.BELIEF.value, count], 2 * blocks[Seen.SIZE.value, count] - 1
            out[at, count, SIZE] = SIZE_SCALE * squashed / (1 - abs(squashed))  # For now, log(width/δ).
            greatest = max(greatest, belief)
            mean_size += belief * out[at, count, SIZE]
            squares += belief * belief
            count += 1
        belief_before, spread = 0.0, -math.log(squares) - 1
        for slot in range(count):
            piece, belief = out[at, slot], blocks[Seen.BELIEF.value, slot]
            size = piece[SIZE]
            piece[FINISHED] = blocks[Seen.NEED.value, slot] == 0
            piece[NEED] = 2 * blocks[Seen.NEED.value, slot] - 1
            piece[ROUNDING] = blocks[Seen.ROUNDING.value, slot]
            piece[SIZE] = min(max(size, -2), 7) / 1.5 - 1
            piece[WIDE] = 2 * blocks[Seen.WIDE.value, slot] - 1
            piece[SIDE] = 2 * blocks[Seen.SIDE.value, slot] - 1
            piece[RECENCY] = 2 * blocks[Seen.RECENCY.value, slot] - 1
            piece[NEWEST] = blocks[Seen.RECENCY.value, slot] == 1
            piece[PACE] = math.log(blocks[Seen.PACE.value, slot] + 0.02) + 1
            piece[SPARE] = 2.5 * blocks[Seen.SPARE.value, slot] - 1.5
            piece[RELATIVE_SIZE] = min(max(size - mean_size, -2), 2)
            piece[ORDER] = 4 * (belief_before + belief / 2) - 2
            piece[SHARE] = 4 * blocks[Seen.SHARE.value, slot] - 2
            piece[RELATIVE_BELIEF] = 2 * belief / greatest - 1
            piece[LOG_BELIEF] = math.log(belief / greatest + 1e-3) / 3.5 + 1
            piece[SPREAD] = spread
            belief_before += belief
            if piece[WIDE] == 1 and size > 1:
                width_classes[at, slot] = round(min(size * _CLASSES_A_HALVING, WIDTH_CLASSES - 1))


def describe(observations: Observations) -> Features:
    """The features of a batch of observations. None depends on which piece is the learner's own."""
    seen = np.ascontiguousarray(observations, np.float32).reshape(len(observations), BLOCKS, -1)
    slots = np.flatnonzero(seen[:, Seen.BELIEF].any(axis=0)).max(initial=0) + 1
    pieces = np.zeros((len(seen), slots, FEATURES), np.float32)
    width_classes = np.zeros((len(seen), slots), np.int64)
    _describe(seen, pieces, width_classes)
    arrays = pieces, seen[:, Seen.BELIEF, :slots], width_classes
    return Features(*(torch.from_numpy(np.ascontiguousarray(each.T)) for each in arrays))
