"""The exact adversary in several dimensions, for training.

This is the Bayes' rule of `posterior.py`, on boxes in place of intervals. A query cuts every box that it
crosses, and both halves inherit the box's likelihood. Since the boxes multiply quickly, those whose density
is negligible beside the densest are dropped.

    +-----+-----+       +-----+-----+
    |     |     |       |  a  |  b  |    The targets in one box get the same responses,
    |  a  |  b  |  -->  +-----+-----+    so they have one likelihood: a or b here. The two
    |     |     |       |  a  |  b  |    halves of a box can differ from the next query on.
    +-----+-----+       +-----+-----+

The adversary tries only the windows that share a corner with a box, which are fewer than the audit tries. It
draws one from a softmax of their posterior masses, so that near ties give the learner a gradient.
"""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from privgym.agents.adversaries.posterior import LOG_OF_ZERO
from privgym.agents.policies.bracket import BracketAgent
from privgym.core.compiling import compiled
from privgym.core.numbers import Floats
from privgym.search.windows import overlap

_NEGLIGIBLE = -14.0  # The log of the relative density below which a box is dropped.
_MAX_SHARPNESS = 600.0  # Keeps the softmax's exponentials finite.


@compiled
def _box_success(
    box_ends: NDArray[np.intp],
    low: Floats,
    high: Floats,
    density: Floats,
    bracket_low: Floats,
    bracket_high: Floats,
    corners: NDArray[np.intp],
    width: float,
    sharpness: float,
    starts: Floats,
    out: Floats,
) -> None:
    """Each episode's chance that the drawn window holds a target that is uniform on the learner's bracket.

    `low`, `high` and `density` have a row for each box, and an episode's rows end at its entry in `box_ends`.
    A corner has a 0 or a 1 for each axis: the box's low or high end.
    `starts` is scratch space for a window's start on each axis.
    """
    dimensions = low.shape[1]
    for episode in range(len(out)):
        first_box = box_ends[episode - 1] if episode else 0
        boxes = range(first_box, box_ends[episode])
        total_mass = 0.0
        for box in boxes:
            mass = density[box]
            for axis in range(dimensions):
                mass *= high[box, axis] - low[box, axis]
            total_mass += mass

        weighted_hits = total_weight = 0.0
        for anchor in boxes:
            for corner in corners:
                hit_chance = 1.0
                for axis in range(dimensions):
                    start = high[anchor, axis] - width if corner[axis] else low[anchor, axis]
                    starts[axis] = min(max(start, 0.0), 1 - width)
                    left = bracket_low[episode, axis]
                    right = bracket_high[episode, axis]
                    hit_chance *= overlap(starts[axis], width, left, right)
                    hit_chance /= right - left
                window_mass = 0.0
                for box in boxes:
                    volume = 1.0
                    for axis in range(dimensions):
                        volume *= overlap(starts[axis], width, low[box, axis], high[box, axis])
                    window_mass += volume * density[box]
                weight = np.exp(min(sharpness, _MAX_SHARPNESS) * window_mass / total_mass)
                weighted_hits += weight * hit_chance
                total_weight += weight
        out[episode] = weighted_hits / total_weight


class BoxPosterior:
    """The posteriors of a batch of episodes, under a policy that does not change meanwhile.

    It keeps the boxes of the latest transcripts, so one more query costs one batch of policy evaluations.
    """

    # A row for each box, sorted by episode.
    _episodes: NDArray[np.intp]
    _log_densities: Floats
    _low: Floats
    _high: Floats

    def __init__(self, agent: BracketAgent) -> None:
        self._agent = agent
        self._transcripts = np.zeros((0, 0))

    def _extend(self, transcripts: Floats) -> None:
        """Weigh the boxes by each transcript's last query, drop the negligible ones, and cut the rest."""
        episodes = self._episodes
        queries = transcripts[episodes, -1]
        log_chances = self._agent.log_chance(transcripts[episodes, :-1], self._low, self._high, queries)
        logs = self._log_densities + log_chances.clip(LOG_OF_ZERO)
        first_boxes = np.searchsorted(episodes, np.arange(len(transcripts)))
        logs -= np.maximum.reduceat(logs, first_boxes)[episodes]  # Each episode's densest box gets 0.
        kept = np.flatnonzero(logs > _NEGLIGIBLE)
        parents, self._low, self._high = self._agent.rules.fork(
            self._low[kept], self._high[kept], queries[kept]
        )
        self._episodes = episodes[kept][parents]
        self._log_densities = logs[kept][parents]

    def success(self, transcripts: Floats, low: Floats, high: Floats, sharpness: float) -> Floats:
        """The adversary's chance of success in each episode.

        Args:
            transcripts: the queries so far, with a row for each episode.
            low: the low ends of the learner's brackets, shaped (episodes, dimensions).
            high: their high ends.
            sharpness: the factor on the windows' masses in the softmax.
        """
        rules = self._agent.rules
        count, dimensions = low.shape
        known = self._transcripts.shape[1]
        if known >= transcripts.shape[1] or not np.array_equal(self._transcripts, transcripts[:, :known]):
            known = 0  # These are other episodes, so each starts again from one box.
            self._episodes = np.arange(count)
            self._log_densities = np.zeros(count)
            self._low, self._high = rules.start(count)
        for length in range(known + 1, transcripts.shape[1] + 1):
            self._extend(transcripts[:, :length])
        self._transcripts = transcripts.copy()

        box_ends = np.cumsum(np.bincount(self._episodes))
        corners = np.array([*product((0, 1), repeat=dimensions)])
        density = np.exp(self._log_densities)
        width = rules.problem.window
        chances = np.empty(count)
        starts = np.empty(dimensions)
        _box_success(
            box_ends, self._low, self._high, density, low, high, corners, width, float(sharpness), starts,
            chances,
        )  # fmt: skip
        return chances
