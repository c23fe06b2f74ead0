"""A learned adversary that reads the transcript as a sequence, and points at the piece with the target."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from privgym.agents.adversaries.learned import LearnedAdversary, Loss, padded
from privgym.core.numbers import Floats
from privgym.search.adversary import PastEpisode
from privgym.search.problem import MOST_QUERIES, Problem
from privgym.search.windows import cut

_WIDTH = 64
_TOKENS = 2048  # Queries in one pass through the network.


class _Count(nn.Module):
    """Embeds a count of queries by its two digits in base 32."""

    def __init__(self) -> None:
        super().__init__()
        self.units = nn.Parameter(0.3 * torch.randn(32, _WIDTH))
        self.rest = nn.Parameter(0.3 * torch.randn((MOST_QUERIES + 1) // 32 + 1, _WIDTH))

    def forward(self, counts: torch.Tensor) -> torch.Tensor:
        embed = nn.functional.embedding
        return embed(counts % 32, self.units) + embed(counts // 32, self.rest)


class _Pointer(nn.Module):
    """A GRU over the queries. A piece is scored from the states at its two edges and the final state."""

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        octaves = [2.0**k for k in range(problem.bisections + 1)]
        self._frequencies = (
            2 * math.pi * torch.tensor([0.5, *octaves, problem.level, float(1 / problem.delta)]).double()
        )
        self._bits = problem.bisections
        self.place = nn.Linear(2 * len(self._frequencies), _WIDTH)
        self.from_start, self.from_end, self.length = _Count(), _Count(), _Count()
        self.reader = nn.GRU(_WIDTH, _WIDTH, batch_first=True)
        self.left, self.right, self.whole = (nn.Linear(_WIDTH, _WIDTH) for _ in range(3))
        self.size = nn.Linear(1, _WIDTH)
        self.score = nn.Sequential(nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1))

    def forward(self, transcripts: Floats, lengths: Floats) -> torch.Tensor:
        """The log of each piece's probability."""
        ends = np.broadcast_to([0.0, 1.0], (len(transcripts), 2))
        points = torch.as_tensor(np.hstack([ends, transcripts.clip(0, 1)]))
        last, steps = torch.as_tensor(lengths).long() + 1, torch.arange(points.shape[1])
        angles = points[..., None] * self._frequencies
        tokens = self.place(torch.cat([angles.sin(), angles.cos()], dim=-1).float())
        tokens = tokens + self.from_start(steps) + self.from_end((last[:, None] - steps).clamp(min=0))
        states = self.reader(tokens)[0] + tokens

        rows = torch.arange(len(points))
        edges, order = points.sort(dim=1, stable=True)
        ordered, widths = states[rows[:, None], order], edges.diff(dim=1)
        hidden = self.left(ordered[:, :-1]) + self.right(ordered[:, 1:])
        hidden = hidden + (self.whole(states[rows, last]) + self.length(last))[:, None]
        hidden = hidden + self.size((widths.clamp(min=2.0**-60).log2() / self._bits).float()[..., None])
        scores: torch.Tensor = self.score(hidden)[..., 0]
        return scores.masked_fill(widths == 0, -1e9).log_softmax(dim=1)


class SequenceAdversary(LearnedAdversary):
    """Sees the queries' positions, their order and their number. It suits any strategy, on or off a grid."""

    name = "learned-sequence"
    learning_rate = 3e-3
    updates = 400

    def _build(self) -> nn.Module:
        return _Pointer(self.problem)

    def _loss(self, episodes: Sequence[PastEpisode], prefixes: bool) -> Loss:
        distinct: dict[tuple[float, ...], int] = {}
        index = np.array([distinct.setdefault(tuple(queries), len(distinct)) for queries, _ in episodes])
        transcripts, lengths = padded(list(distinct))
        targets = np.array([target for _, target in episodes])
        size = max(16, _TOKENS // (transcripts.shape[1] + 2))

        def loss(random: np.random.Generator) -> torch.Tensor:
            # Episodes that share a transcript share a pass, so a few transcripts bring all their episodes.
            rows = random.permutation(len(transcripts))[:size]
            slots = np.full(len(transcripts), -1)
            slots[rows] = np.arange(len(rows))
            chosen = np.flatnonzero(slots[index] >= 0)
            chosen = chosen[random.permutation(len(chosen))[:_TOKENS]]
            kept = lengths[rows]
            if prefixes:
                kept = np.where(
                    random.random(len(rows)) < 0.5, kept, np.ceil(random.random(len(rows)) * kept)
                )
            seen = np.where(np.arange(transcripts.shape[1]) < kept[:, None], transcripts[rows], 1.0)
            slot = slots[index[chosen]]
            pieces = (seen[slot] <= targets[chosen, None]).sum(axis=1)
            logs: torch.Tensor = self.network(seen, kept)
            return -logs[slot, pieces].mean()

        return loss

    @torch.no_grad()
    def posterior(self, transcripts: Floats) -> tuple[Floats, Floats]:
        count, length = transcripts.shape
        batches = np.array_split(transcripts, min(count, 1 + count * length // (8 * _TOKENS)))
        logs = torch.cat([self.network(batch, np.full(len(batch), length)) for batch in batches])
        edges = cut(transcripts.clip(0, 1))
        widths = np.diff(edges)
        return edges, logs.double().exp().numpy() / np.where(widths > 0, widths, 1.0)
