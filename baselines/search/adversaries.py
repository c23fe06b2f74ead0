"""The scripted adversaries. None knows the strategy, so their failure proves nothing about privacy."""

import re

import numpy as np

from privgym.core.compiling import compiled
from privgym.core.errors import PrivgymError
from privgym.core.importing import import_function
from privgym.core.numbers import SLACK, Floats
from privgym.search.adversary import HIDDEN, Adversary, FunctionAdversary, Guess, query_cell, query_cells
from privgym.search.problem import Problem
from privgym.search.windows import overlap


class Prior(Adversary):
    """Ignore the queries and guess the middle. It succeeds with probability δ."""

    name = "prior"

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        return Guess.at(np.full(len(transcripts), 0.5), problem)


class LastQuery(Adversary):
    """Guess the last query."""

    name = "last-query"

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        latest = np.hstack([transcripts[:, ::-1], np.full((len(transcripts), 1), 0.5)])
        return Guess.at(latest[np.arange(len(latest)), (latest != HIDDEN).argmax(axis=1)], problem)


@compiled
def _proportional(steps: Floats, skipped: int, low: Floats, high: Floats, width: float, sums: Floats) -> None:
    """The success of `Proportional.guess`, without its arrays. `steps` has a row for each step."""
    shared, counts = sums[0], sums[1]
    for step in range(skipped, len(steps)):
        for at in range(len(low)):
            start, weight = query_cell(steps[step, at], width)
            shared[at] += weight * overlap(start, width, low[at], high[at])
            counts[at] += weight
    for at in range(len(low)):
        blind = overlap(0.5 - width / 2, width, low[at], high[at])
        shared[at] = (shared[at] if counts[at] else blind) / (max(counts[at], 1.0) * (high[at] - low[at]))


class Proportional(Adversary):
    """Xu (2018), Definition 5.5: draw a δ-cell in proportion to the queries in it."""

    name = "proportional"

    def _skipped(self, problem: Problem) -> int:
        return 0

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        cells = query_cells(transcripts[:, self._skipped(problem) :], problem)
        prior = Prior().guess(transcripts, problem)
        weights = np.hstack([cells.weights, ~cells.weights.any(axis=1, keepdims=True)])
        starts = np.hstack([cells.starts, prior.starts])
        return Guess(starts, weights / weights.sum(axis=1, keepdims=True), cells.width)

    def success(self, transcripts: Floats, low: Floats, high: Floats, problem: Problem) -> Floats:
        sums = np.zeros((2, len(low)))
        _proportional(transcripts.T, self._skipped(problem), low, high, problem.window, sums)
        chances: Floats = sums[0]
        return chances


class TruncatedProportional(Proportional):
    """Xu, Xu and Yang (2021): proportional sampling without the first K queries."""

    name = "truncated-proportional"

    def _skipped(self, problem: Problem) -> int:
        return problem.open_rounds


@compiled
def _densest(transcripts: Floats, ordered: Floats, width: float, out: Floats) -> None:
    """`ordered` has each transcript in ascending order."""
    for at in range(len(out)):
        row, most, end, latest = ordered[at], 0, 0, 0
        for first in range(len(row)):
            while end < len(row) and row[end] < row[first] + width:
                end += 1
            if end - first >= most and row[first] != HIDDEN:
                step = len(row) - 1
                while not row[first] <= transcripts[at, step] <= row[first] + width:
                    step -= 1
                most, latest = end - first, step if end - first > most else max(latest, step)
        out[at] = transcripts[at, latest] if most else 0.5


class DensestWindow(Adversary):
    """Find the δ-window with the most queries and guess the latest of them. Later windows win ties."""

    name = "densest-window"

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        points, rows = np.empty(len(transcripts)), np.array(transcripts, order="C")
        _densest(rows, np.sort(rows), problem.window - SLACK, points)
        return Guess.at(points, problem)


ADVERSARIES: dict[str, Adversary] = {
    each.name: each
    for each in (LastQuery(), Proportional(), TruncatedProportional(), DensestWindow(), Prior())
}
STRONGEST = TruncatedProportional.name
"""Against a learner, which can lead the others astray with decoys or with its open queries."""


def load_adversary(adversary: object, also: tuple[str, ...] = ()) -> Adversary:
    """An adversary from its name, a `module:function` string, a function of the queries, or itself.

    `also` are the other names that the caller takes, for the error message.
    """
    if isinstance(adversary, Adversary):
        return adversary
    if callable(adversary):
        return FunctionAdversary(adversary, str(getattr(adversary, "__name__", adversary)))
    if isinstance(adversary, str) and ":" in adversary:
        return FunctionAdversary(import_function(adversary), adversary)
    if isinstance(adversary, str) and adversary in ADVERSARIES:
        return ADVERSARIES[adversary]
    if isinstance(adversary, str) and (
        adversary == "exact" or re.search(r"^learned|\.safetensors$", adversary)
    ):
        raise PrivgymError(
            f"the adversary {adversary!r} must be given as an object from privgym.agents: an ExactAdversary "
            "or a PolicyAdversary, whose callback() goes to learn(), or load_learned(file)"
        )
    names = ", ".join([*also, *ADVERSARIES])
    raise PrivgymError(f"unknown adversary {adversary!r}: choose from {names}, or give 'module:function'")
