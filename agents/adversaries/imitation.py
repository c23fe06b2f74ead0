"""A learned adversary that imitates the learner, and puts the imitation through Bayes' rule.

The exact adversary needs the chance that the learner asks each query, given its earlier queries and its
bracket. This one cannot read the policy, so it learns those chances by behaviour cloning. A past episode's
target tells which responses the learner got, and so its bracket at every step. Each step is then one example
for a classifier, whose classes are the points of a grid and "stop".

To guess, it gives that classifier to `Posterior` in place of the policy. If the learner's episodes vary in
length, the chance of stopping after the last query counts as evidence too.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
import torch
from torch import nn

from privgym.agents.adversaries.learned import LearnedAdversary, Loss, padded
from privgym.agents.adversaries.posterior import Posterior
from privgym.core.numbers import Floats, Observations
from privgym.envs.search.rules import GridRules
from privgym.search.adversary import PastEpisode
from privgym.search.problem import MOST_CELLS, Problem
from privgym.search.windows import cut

_WIDTH = 128  # Of each hidden layer.
_QUERIES_SEEN = 64  # The network sees only the latest queries of a transcript.
_BATCH = 1024  # The examples in one minibatch.
_MOST_EXAMPLES = 2**16  # Roughly, in one call of `fit`. The latest episodes are kept.


class _Imitation(nn.Module):
    """Predicts the learner's next query, rounded to a grid, or its stop, from its queries and its bracket."""

    stops: torch.Tensor
    """Whether the learner has been seen to make transcripts of several lengths."""

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        finest = Fraction(1, MOST_CELLS)
        self.grid = GridRules(
            Problem(max(problem.epsilon, finest), max(problem.delta, finest), 1), _QUERIES_SEEN
        )
        self.layers = nn.Sequential(
            nn.Linear(self.grid.observation_size, _WIDTH),
            nn.ReLU(),
            nn.Linear(_WIDTH, _WIDTH),
            nn.ReLU(),
            nn.Linear(_WIDTH, self.grid.cells + 1),
        )
        self.register_buffer("stops", torch.tensor(False))

    def observe(self, transcripts: Floats, low: Floats, high: Floats) -> Observations:
        """What the learner would observe on the grid, with its bracket widened to whole cells."""
        cells = self.grid.cells
        low = np.floor(low * cells + 1e-9) / cells
        high = np.ceil(high * cells - 1e-9) / cells
        return self.grid.observe(transcripts[:, -_QUERIES_SEEN:], low, high)

    def forward(self, observations: Observations, actions: np.typing.NDArray[np.int64]) -> torch.Tensor:
        """The log of each action's probability. The action after the grid's last point is the stop."""
        logits = self.layers(torch.as_tensor(observations))
        return -nn.functional.cross_entropy(logits, torch.as_tensor(actions), reduction="none")

    @torch.no_grad()
    def log_chance(self, transcripts: Floats, low: Floats, high: Floats, queries: Floats | None) -> Floats:
        """The log of the chance of each next query or, if `queries` is None, of stopping."""
        actions = np.full(len(low), self.grid.cells) if queries is None else self.grid.to_actions(queries)
        batches = (slice(first, first + 4 * _BATCH) for first in range(0, len(low), 4 * _BATCH))
        logs = [self(self.observe(transcripts[at], low[at], high[at]), actions[at]) for at in batches]
        return torch.cat(logs).double().numpy()


class PolicyAdversary(LearnedAdversary):
    """Learns what the learner asks in each state, and then reasons as the exact adversary does.

    It sees positions to the nearest of at most 1,024 grid points, and the last 64 queries. `LearnedAdversary`
    documents its arguments and methods.
    """

    name = "learned-policy"
    learning_rate = 2e-3
    updates = 800
    network: _Imitation

    def __init__(self, problem: Problem, seed: int | None = None, sharpness: float = math.inf) -> None:
        super().__init__(problem, seed, sharpness)
        self._reset_posterior()

    def _reset_posterior(self) -> None:
        """A Posterior caches likelihoods, so it holds only until the network's next update."""
        self._posterior = Posterior(self.network)
        self._posterior_updates = self._updates_done

    def _build(self) -> _Imitation:
        return _Imitation(self.problem)

    def _loss(self, episodes: Sequence[PastEpisode], prefixes: bool) -> Loss:
        """Cross-entropy on single steps. That covers every prefix, whatever `prefixes` is."""
        network = self.network
        longest = max(len(queries) for queries, _ in episodes)
        episodes = episodes[-_MOST_EXAMPLES // (1 + longest) :]
        transcripts, lengths = padded([queries for queries, _ in episodes])
        transcripts = transcripts.clip(0, 1)
        targets = np.array([target for _, target in episodes])[:, None]
        network.stops |= bool(lengths.min() < lengths.max())

        observations_by_step = []
        actions_by_step = []
        for step in range(transcripts.shape[1] + 1):
            rows = np.flatnonzero(lengths + bool(network.stops) > step)  # A stop is one more step.
            earlier = transcripts[rows, :step]
            responses = targets[rows] >= earlier
            low = earlier.max(axis=1, where=responses, initial=0)
            high = earlier.min(axis=1, where=~responses, initial=1)
            next_queries = transcripts[rows, step : step + 1].sum(axis=1)  # 0 past the last column.
            asked = network.grid.to_actions(next_queries)
            observations_by_step.append(network.observe(earlier, low, high).astype(np.bool_))
            actions_by_step.append(np.where(lengths[rows] > step, asked, network.grid.cells))
        observations = np.concatenate(observations_by_step)
        actions = np.concatenate(actions_by_step)

        def loss(random: np.random.Generator) -> torch.Tensor:
            rows = random.integers(len(actions), size=_BATCH) if len(actions) else np.zeros(0, np.int64)
            log_chances: torch.Tensor = network(observations[rows].astype(np.float32), actions[rows])
            return -log_chances.sum() / _BATCH

        return loss

    def posterior(self, transcripts: Floats) -> tuple[Floats, Floats]:
        if self._posterior_updates != self._updates_done:
            self._reset_posterior()
        transcripts = transcripts.clip(0, 1)
        if not self.network.stops:
            return self._posterior(transcripts)
        edges = cut(transcripts)
        per_piece = np.repeat(transcripts, edges.shape[1] - 1, axis=0)
        log_stop = self.network.log_chance(per_piece, edges[:, :-1].ravel(), edges[:, 1:].ravel(), None)
        return self._posterior(transcripts, log_stop.reshape(len(edges), -1))
