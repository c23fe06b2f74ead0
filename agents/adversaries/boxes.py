"""How the adversary that knows the policy guesses in several dimensions.

It gives the learner a gradient, and tries fewer windows than the audit does.
"""

from itertools import product
from typing import Any

import numpy as np

from privgym.agents.policies.actor import Actor
from privgym.core.compiling import compiled
from privgym.core.numbers import Floats
from privgym.search.windows import overlap

_NEGLIGIBLE = -14.0  # The log of the relative density below which a box is dropped.


@compiled
def _box_success(
    ends: Any,
    low: Floats,
    high: Floats,
    density: Floats,
    own: Floats,
    corners: Any,
    sizes: tuple[float, float],
    out: Floats,
) -> None:
    """Draw one of the windows that share a corner with a box by a softmax, and score it on the `own` box."""
    width, sharpness = sizes
    for at in range(len(out)):
        first, total, hits, chances = ends[at - 1] if at else 0, 0.0, 0.0, 0.0
        for box in range(first, ends[at]):
            mass = density[box]
            for axis in range(low.shape[1]):
                mass *= high[box, axis] - low[box, axis]
            total += mass
        for anchor in range(first, ends[at]):
            for corner in corners:
                heavy, hit = 0.0, 1.0
                for box in range(first - 1, ends[at]):  # The first turn is for the own box.
                    share = 1.0
                    for axis in range(low.shape[1]):
                        start = high[anchor, axis] - width if corner[axis] else low[anchor, axis]
                        start = min(max(start, 0.0), 1 - width)
                        if box < first:
                            hit *= overlap(start, width, own[0, at, axis], own[1, at, axis])
                            hit /= own[1, at, axis] - own[0, at, axis]
                        else:
                            share *= overlap(start, width, low[box, axis], high[box, axis])
                    heavy += share * density[box] if box >= first else 0.0
                chance = np.exp(min(sharpness, 600.0) * heavy / total)
                hits, chances = hits + chance * hit, chances + chance
        out[at] = hits / chances


class Boxes:
    """The exact posterior in several dimensions: a density on each box that the queries cut out."""

    _owners: Any
    _logs: Floats
    _low: Floats
    _high: Floats

    def __init__(self, actor: Actor) -> None:
        self._actor, self._transcripts = actor, np.zeros((0, 0))

    def _extend(self, transcripts: Floats) -> None:
        owners, queries = self._owners, transcripts[self._owners, -1]
        logs = self._logs + self._actor.log_chance(
            transcripts[owners, :-1], self._low, self._high, queries
        ).clip(-1e9)
        logs -= np.maximum.reduceat(logs, np.searchsorted(owners, np.arange(len(transcripts))))[owners]
        kept = np.flatnonzero(logs > _NEGLIGIBLE)
        parents, self._low, self._high = self._actor.rules.fork(
            self._low[kept], self._high[kept], queries[kept]
        )
        self._owners, self._logs = owners[kept][parents], logs[kept][parents]

    def success(self, transcripts: Floats, low: Floats, high: Floats, sharpness: float) -> Floats:
        known = self._transcripts.shape[1]
        if known >= transcripts.shape[1] or not np.array_equal(self._transcripts, transcripts[:, :known]):
            known, self._owners, self._logs = 0, np.arange(len(low)), np.zeros(len(low))
            self._low, self._high = self._actor.rules.start(len(low))
        for length in range(known + 1, transcripts.shape[1] + 1):
            self._extend(transcripts[:, :length])
        self._transcripts, chances = transcripts.copy(), np.empty(len(low))
        ends, corners = (
            np.cumsum(np.bincount(self._owners)),
            np.array([*product((0, 1), repeat=low.shape[1])]),
        )
        sizes = self._actor.rules.problem.window, float(sharpness)
        _box_success(
            ends, self._low, self._high, np.exp(self._logs), np.array([low, high]), corners, sizes, chances
        )
        return chances
