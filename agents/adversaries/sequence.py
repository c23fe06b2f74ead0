"""A learned adversary that reads the transcript as a sequence, and points at the piece with the target.

The queries cut [0, 1) into pieces, and the true posterior is constant on each. So the adversary need only
classify: which piece holds the target? A GRU reads the two ends of [0, 1), and then the queries in the order
in which they were asked. Its states are then sorted by position, so that each piece lies between two:

    as read:    0    1    q1   q2   q3

    sorted:     0 ------ q2 ------ q1 ------ q3 ------ 1
                  piece     piece     piece     piece

A piece is scored from the states at its two edges, its width, the final state and the number of queries. A
softmax of the scores gives the pieces' probabilities, which are trained by cross-entropy on past targets.

The attributes of the networks name the weights in saved files, so they cannot be renamed.
"""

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

_WIDTH = 64  # Of every embedding and hidden layer.
_TOKENS = 2048  # The queries in one minibatch, roughly, and the most targets that it is scored on.


class _CountEmbedding(nn.Module):
    """Embeds a count of queries by its two digits in base 32."""

    def __init__(self) -> None:
        super().__init__()
        self.units = nn.Parameter(0.3 * torch.randn(32, _WIDTH))
        self.rest = nn.Parameter(0.3 * torch.randn((MOST_QUERIES + 1) // 32 + 1, _WIDTH))

    def forward(self, counts: torch.Tensor) -> torch.Tensor:
        embed = nn.functional.embedding
        return embed(counts % 32, self.units) + embed(counts // 32, self.rest)


class _PointerNetwork(nn.Module):
    """A GRU over the queries, which gives a probability to each piece between them."""

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        octaves = [2.0**k for k in range(problem.bisections + 1)]
        self._frequencies = (
            2 * math.pi * torch.tensor([0.5, *octaves, problem.level, float(1 / problem.delta)]).double()
        )
        self._bits = problem.bisections
        # A point's token adds up its position, as sines and cosines, and its step from either end.
        self.place = nn.Linear(2 * len(self._frequencies), _WIDTH)
        self.from_start = _CountEmbedding()
        self.from_end = _CountEmbedding()
        self.length = _CountEmbedding()
        self.reader = nn.GRU(_WIDTH, _WIDTH, batch_first=True)
        # A piece is scored from its left and right edges, the whole transcript, and its size.
        self.left = nn.Linear(_WIDTH, _WIDTH)
        self.right = nn.Linear(_WIDTH, _WIDTH)
        self.whole = nn.Linear(_WIDTH, _WIDTH)
        self.size = nn.Linear(1, _WIDTH)
        self.score = nn.Sequential(nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1))

    def forward(self, transcripts: Floats, lengths: Floats) -> torch.Tensor:
        """The log of each piece's probability. Beyond its length, a transcript is padded with 1."""
        ends = np.broadcast_to([0.0, 1.0], (len(transcripts), 2))
        points = torch.as_tensor(np.hstack([ends, transcripts.clip(0, 1)]))
        last = torch.as_tensor(lengths).long() + 1  # The step of each transcript's last query.
        steps = torch.arange(points.shape[1])
        angles = points[..., None] * self._frequencies
        tokens = self.place(torch.cat([angles.sin(), angles.cos()], dim=-1).float())
        tokens = tokens + self.from_start(steps) + self.from_end((last[:, None] - steps).clamp(min=0))
        states = self.reader(tokens)[0] + tokens

        rows = torch.arange(len(points))
        edges, order = points.sort(dim=1, stable=True)
        edge_states = states[rows[:, None], order]
        widths = edges.diff(dim=1)
        hidden = self.left(edge_states[:, :-1]) + self.right(edge_states[:, 1:])
        hidden = hidden + (self.whole(states[rows, last]) + self.length(last))[:, None]
        hidden = hidden + self.size((widths.clamp(min=2.0**-60).log2() / self._bits).float()[..., None])
        scores: torch.Tensor = self.score(hidden)[..., 0]
        return scores.masked_fill(widths == 0, -1e9).log_softmax(dim=1)


class SequenceAdversary(LearnedAdversary):
    """Sees the queries' positions, their order and their number. It suits any strategy, on or off a grid.

    `LearnedAdversary` documents its arguments and methods.
    """

    name = "learned-sequence"
    learning_rate = 3e-3
    updates = 400

    def _build(self) -> nn.Module:
        return _PointerNetwork(self.problem)

    def _loss(self, episodes: Sequence[PastEpisode], prefixes: bool) -> Loss:
        """Cross-entropy on the target's piece. Episodes with equal transcripts share a pass of the GRU."""
        distinct: dict[tuple[float, ...], int] = {}
        transcript_of_episode = np.array(
            [distinct.setdefault(tuple(queries), len(distinct)) for queries, _ in episodes]
        )
        transcripts, lengths = padded(list(distinct))
        targets = np.array([target for _, target in episodes])
        batch_size = max(16, _TOKENS // (transcripts.shape[1] + 2))

        def loss(random: np.random.Generator) -> torch.Tensor:
            # Draw some transcripts, and then some of the episodes that made them.
            batch = random.permutation(len(transcripts))[:batch_size]
            row_of_transcript = np.full(len(transcripts), -1)
            row_of_transcript[batch] = np.arange(len(batch))
            chosen = np.flatnonzero(row_of_transcript[transcript_of_episode] >= 0)
            chosen = chosen[random.permutation(len(chosen))[:_TOKENS]]

            shown_lengths = lengths[batch]
            if prefixes:  # Half of the transcripts are cut to a random length.
                is_whole = random.random(len(batch)) < 0.5
                cut_lengths = np.ceil(random.random(len(batch)) * shown_lengths)
                shown_lengths = np.where(is_whole, shown_lengths, cut_lengths)
            shown = np.where(
                np.arange(transcripts.shape[1]) < shown_lengths[:, None], transcripts[batch], 1.0
            )

            rows = row_of_transcript[transcript_of_episode[chosen]]
            target_pieces = (shown[rows] <= targets[chosen, None]).sum(axis=1)
            log_chances: torch.Tensor = self.network(shown, shown_lengths)
            return -log_chances[rows, target_pieces].mean()

        return loss

    @torch.no_grad()
    def posterior(self, transcripts: Floats) -> tuple[Floats, Floats]:
        count, length = transcripts.shape
        batches = np.array_split(transcripts, min(count, 1 + count * length // (8 * _TOKENS)))
        logs = torch.cat([self.network(batch, np.full(len(batch), length)) for batch in batches])
        edges = cut(transcripts.clip(0, 1))
        widths = np.diff(edges)
        return edges, logs.double().exp().numpy() / np.where(widths > 0, widths, 1.0)
