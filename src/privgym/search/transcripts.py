"""Transcripts as arrays: the mark for an unseen query, and the coding of queries in several dimensions."""

from typing import Any

import numpy as np

from privgym.core.compiling import compiled
from privgym.core.numbers import Floats

HIDDEN = -1.0
"""Stands in a transcript for a query that the adversary does not see."""

_BELOW_ONE = 1 - 2.0**-51  # It is still below the next whole number when an axis, at most 3, is added.


def encode_axes(axes: Any, queries: Any) -> Floats:
    """Code each query in several dimensions as one number, axis + query: 0.25 on axis 1 becomes 1.25.

    Environments and adversaries use this form. It drops low bits, and moves queries from outside [0, 1) into
    it, so the audit never compares transcripts in this form.
    """
    coded: Floats = np.add(axes, np.clip(queries, 0, _BELOW_ONE))
    return coded


@compiled
def _sort_by_axis(transcripts: Floats, out: Floats, counts: Any) -> None:
    """Fill `out[axis, position, row]` with the queries. `counts[row, axis]` must start at 0."""
    for row in range(len(transcripts)):
        for step in range(transcripts.shape[1]):
            axis = int(transcripts[row, step])
            out[axis, counts[row, axis], row] = transcripts[row, step] - axis
            counts[row, axis] += 1


def split_by_axis(transcripts: Floats, dimensions: int) -> list[Floats]:
    """Split transcripts that `encode_axes` has coded into one array for each axis.

    Returns:
        Arrays shaped like `transcripts`. A row has that axis's queries in their order, and then HIDDEN.
    """
    if dimensions == 1:
        return [transcripts]
    counts = np.zeros((len(transcripts), dimensions), np.int64)
    split = np.full((dimensions, transcripts.shape[1], len(transcripts)), HIDDEN)
    _sort_by_axis(transcripts, split, counts)
    return [each.T for each in split]
