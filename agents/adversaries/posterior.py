"""The posterior of the target given a transcript, for a policy that acts on its observation alone.

The queries cut [0, 1) into pieces. All targets in one piece get the same responses, so they give the learner
the same bracket at every step, and make the transcript equally likely. That likelihood is the product, over
the steps, of the policy's chance of asking what was asked. The prior is uniform, so the posterior's density
is constant on each piece, and proportional to the product. docs/theory.md has the proof.

The product grows by one query at a time. Say that the learner asked 1/2, and then 3/4:

    0                       1/2         3/4          1
    |------------------------|-----------------------|
      chance of 3/4 from       chance of 3/4 from          1. Ask the policy about each piece.
      this bracket: 0.2        this bracket: 0.6
    |------------------------|-----------|-----------|     2. Cut at the new query. Both halves
               0.2                0.6         0.6             inherit the likelihood.

The likelihoods of prefixes are cached, so one more query costs one batch of policy evaluations.
"""

from typing import Protocol

import numpy as np

from privgym.core.numbers import Floats
from privgym.search.windows import cut

LOG_OF_ZERO = -1e9
"""It is finite, so that a transcript that the policy never makes still has a posterior."""

_MOST_CACHED = 100_000


class Likelihood(Protocol):
    """A policy, or an imitation of one."""

    def log_chance(self, transcripts: Floats, low: Floats, high: Floats, queries: Floats) -> Floats:
        """The log of the chance (or density) of asking each query, given a transcript and a bracket."""


class Posterior:
    """Works out exact posteriors under one policy, which must not change while this object is in use."""

    def __init__(self, policy: Likelihood) -> None:
        self.policy = policy
        self._cache: dict[bytes, Floats] = {}  # For a transcript's bytes, the log-likelihood on each piece.

    def __call__(self, transcripts: Floats, evidence: Floats | float = 0.0) -> tuple[Floats, Floats]:
        """The posterior of each transcript.

        Args:
            transcripts: the queries, shaped (transcripts, n).
            evidence: the log-likelihood, on each piece, of anything else that was seen.

        Returns:
            The edges of the pieces, shaped (transcripts, n + 2), and the density on each piece, shaped
                (transcripts, n + 1). A repeated query leaves an empty piece, with density 0.
        """
        if len(self._cache) > _MOST_CACHED:
            self._cache.clear()
        self._cache[b""] = np.zeros(1)
        cached_length = transcripts.shape[1]
        while cached_length and any(
            row.tobytes() not in self._cache for row in transcripts[:, :cached_length]
        ):
            cached_length -= 1
        for length in range(cached_length + 1, transcripts.shape[1] + 1):
            self._extend(transcripts[:, :length])

        edges = cut(transcripts)
        widths = np.diff(edges)
        logs = np.where(widths > 0, self._log_likelihoods(transcripts) + evidence, -np.inf)
        density = np.exp(logs - logs.max(axis=1, keepdims=True))
        return edges, density / (density * widths).sum(axis=1, keepdims=True)

    def _log_likelihoods(self, transcripts: Floats) -> Floats:
        return np.array([self._cache[row.tobytes()] for row in transcripts])

    def _extend(self, transcripts: Floats) -> None:
        """Cache the log-likelihoods of transcripts that are cached but for their last query."""
        distinct = {row.tobytes(): index for index, row in enumerate(transcripts)}
        transcripts = transcripts[list(distinct.values())]
        prefixes = transcripts[:, :-1]
        queries = transcripts[:, -1]
        edges = cut(prefixes)
        logs = self._log_likelihoods(prefixes)
        rows, pieces = np.nonzero(np.diff(edges) > 0)
        log_chances = self.policy.log_chance(
            prefixes[rows], edges[rows, pieces], edges[rows, pieces + 1], queries[rows]
        )
        logs[rows, pieces] += np.maximum(log_chances, LOG_OF_ZERO)

        # The query splits one piece in two, and both halves inherit its likelihood.
        split_piece = (prefixes <= queries[:, None]).sum(axis=1, keepdims=True)
        new_pieces = np.arange(transcripts.shape[1] + 1)
        parents = new_pieces - (new_pieces > split_piece)
        inherited = logs[np.arange(len(logs))[:, None], parents]
        self._cache.update(zip(distinct, inherited, strict=True))
