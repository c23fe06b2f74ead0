"""A learned adversary that imitates the learner, and puts the imitation through Bayes' rule."""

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

_WIDTH = 128
_STEPS = 64  # Later steps look alike to the network.
_BATCH = 1024
_MOST_EXAMPLES = 2**16


class _Imitation(nn.Module):
    """The learner's next query, rounded to a grid, or its stop, given its earlier queries and its bracket."""

    stops: torch.Tensor
    """Whether the learner has been seen to make transcripts of several lengths."""

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        finest = Fraction(1, MOST_CELLS)
        self.grid = GridRules(Problem(max(problem.epsilon, finest), max(problem.delta, finest), 1), _STEPS)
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
        low, high = np.floor(low * cells + 1e-9) / cells, np.ceil(high * cells - 1e-9) / cells
        return self.grid.observe(transcripts[:, -_STEPS:], low, high)

    def forward(self, observations: Observations, actions: np.typing.NDArray[np.int64]) -> torch.Tensor:
        """The log of each action's probability. The action after the grid's last point is the stop."""
        logits = self.layers(torch.as_tensor(observations))
        return -nn.functional.cross_entropy(logits, torch.as_tensor(actions), reduction="none")

    @torch.no_grad()
    def log_chance(self, transcripts: Floats, low: Floats, high: Floats, queries: Floats | None) -> Floats:
        """The log of the chance of each next query, or of stopping."""
        actions = np.full(len(low), self.grid.cells) if queries is None else self.grid.to_actions(queries)
        batches = (slice(first, first + 4 * _BATCH) for first in range(0, len(low), 4 * _BATCH))
        logs = [self(self.observe(transcripts[at], low[at], high[at]), actions[at]) for at in batches]
        return torch.cat(logs).double().numpy()


class PolicyAdversary(LearnedAdversary):
    """Learns what the learner asks in each state, and then reasons as the exact adversary does.

    A past episode's target gives its responses, so each of its steps is an example. It sees positions to the
    nearest of at most 1,024 grid points.
    """

    name = "learned-policy"
    learning_rate = 2e-3
    updates = 800
    network: _Imitation

    def __init__(self, problem: Problem, seed: int | None = None, sharpness: float = math.inf) -> None:
        super().__init__(problem, seed, sharpness)
        self._bayes, self._bayes_at = Posterior(self.network), self._steps

    def _build(self) -> _Imitation:
        return _Imitation(self.problem)

    def _loss(self, episodes: Sequence[PastEpisode], prefixes: bool) -> Loss:
        network = self.network
        episodes = episodes[-_MOST_EXAMPLES // (1 + max(len(queries) for queries, _ in episodes)) :]
        transcripts, lengths = padded([queries for queries, _ in episodes])
        transcripts = transcripts.clip(0, 1)
        targets = np.array([target for _, target in episodes])[:, None]
        network.stops |= bool(lengths.min() < lengths.max())

        states, moves = [], []
        for step in range(transcripts.shape[1] + 1):
            rows = np.flatnonzero(lengths + bool(network.stops) > step)
            before, above = transcripts[rows, :step], targets[rows] >= transcripts[rows, :step]
            low, high = (
                before.max(axis=1, where=above, initial=0),
                before.min(axis=1, where=~above, initial=1),
            )
            asked = network.grid.to_actions(transcripts[rows, step : step + 1].sum(axis=1))
            states.append(network.observe(before, low, high).astype(np.bool_))
            moves.append(np.where(lengths[rows] > step, asked, network.grid.cells))
        observations, actions = np.concatenate(states), np.concatenate(moves)

        def loss(random: np.random.Generator) -> torch.Tensor:
            rows = random.integers(len(actions), size=_BATCH) if len(actions) else np.zeros(0, np.int64)
            logs: torch.Tensor = network(observations[rows].astype(np.float32), actions[rows])
            return -logs.sum() / _BATCH

        return loss

    def posterior(self, transcripts: Floats) -> tuple[Floats, Floats]:
        if self._bayes_at != self._steps:
            self._bayes, self._bayes_at = Posterior(self.network), self._steps
        transcripts = transcripts.clip(0, 1)
        if not self.network.stops:
            return self._bayes(transcripts)
        edges = cut(transcripts)
        each = np.repeat(transcripts, edges.shape[1] - 1, axis=0)
        stopping = self.network.log_chance(each, edges[:, :-1].ravel(), edges[:, 1:].ravel(), None)
        return self._bayes(transcripts, stopping.reshape(len(edges), -1))
