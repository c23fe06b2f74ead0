"""Bayes' rule over the pieces of a transcript, for a policy that acts on its observation alone."""

from typing import Protocol

import numpy as np

from privgym.core.numbers import Floats
from privgym.search.windows import cut

_IMPOSSIBLE = (
    -1e9
)  # The log of zero, kept finite so that a transcript the policy never makes has a posterior.
_MOST_REMEMBERED = 100_000


class Likelihood(Protocol):
    def log_chance(self, transcripts: Floats, low: Floats, high: Floats, queries: Floats) -> Floats:
        """The log of the chance (or density) that the policy asks each query next."""


class Posterior:
    """The exact posterior of the target given a transcript, for a policy that does not change meanwhile.

    All targets in one piece get the same responses, so the density is constant on each piece and
    proportional to the product of the chances of the queries. Prefixes are remembered, so one more query
    costs one batch of policy evaluations.
    """

    def __init__(self, policy: Likelihood) -> None:
        self.policy = policy
        self._known: dict[bytes, Floats] = {}

    def __call__(self, transcripts: Floats, evidence: Floats | float = 0.0) -> tuple[Floats, Floats]:
        """The edges of each transcript's pieces, and the density on each piece.

        `evidence` is the log-likelihood, on each piece, of anything else that was seen.
        """
        if len(self._known) > _MOST_REMEMBERED:
            self._known.clear()
        self._known[b""] = np.zeros(1)
        known = transcripts.shape[1]
        while known and any(row.tobytes() not in self._known for row in transcripts[:, :known]):
            known -= 1
        for length in range(known + 1, transcripts.shape[1] + 1):
            self._extend(transcripts[:, :length])

        edges, logs = cut(transcripts), self._recall(transcripts)
        widths = np.diff(edges)
        logs = np.where(widths > 0, logs + evidence, -np.inf)
        density = np.exp(logs - logs.max(axis=1, keepdims=True))
        return edges, density / (density * widths).sum(axis=1, keepdims=True)

    def _recall(self, transcripts: Floats) -> Floats:
        return np.array([self._known[row.tobytes()] for row in transcripts])

    def _extend(self, transcripts: Floats) -> None:
        """Work out the log-likelihoods of transcripts whose prefixes are known."""
        distinct = {row.tobytes(): index for index, row in enumerate(transcripts)}
        transcripts = transcripts[list(distinct.values())]
        before, queries = transcripts[:, :-1], transcripts[:, -1]
        edges, logs = cut(before), self._recall(before)
        rows, pieces = np.nonzero(np.diff(edges) > 0)
        chances = self.policy.log_chance(
            before[rows], edges[rows, pieces], edges[rows, pieces + 1], queries[rows]
        )
        logs[rows, pieces] += np.maximum(chances, _IMPOSSIBLE)

        # The query splits one piece in two, and both halves inherit its likelihood.
        split = (before <= queries[:, None]).sum(axis=1, keepdims=True)
        after = np.arange(transcripts.shape[1] + 1)
        inherited = logs[np.arange(len(logs))[:, None], after - (after > split)]
        self._known.update(zip(distinct, inherited, strict=True))
