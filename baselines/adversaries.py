"""The scripted adversaries. None knows the strategy, so their failure proves nothing about privacy."""

import re

import numpy as np

from privgym.core.adversary import Adversary, FunctionAdversary, Guess, query_cells
from privgym.core.errors import PrivgymError
from privgym.core.importing import import_function
from privgym.core.numbers import SLACK, Floats
from privgym.core.problem import Problem


class Prior(Adversary):
    """Ignore the queries and guess the middle. It succeeds with probability δ."""

    name = "prior"

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        return Guess.at(np.full(len(transcripts), 0.5), problem)


class LastQuery(Adversary):
    """Guess the last query."""

    name = "last-query"

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        if not transcripts.shape[1]:
            return Prior().guess(transcripts, problem)
        return Guess.at(transcripts[:, -1], problem)


class Proportional(Adversary):
    """Xu (2018), Definition 5.5: draw a δ-cell in proportion to the queries in it."""

    name = "proportional"

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        cells, prior = query_cells(transcripts, problem), Prior().guess(transcripts, problem)
        weights = np.hstack([cells.weights, ~cells.weights.any(axis=1, keepdims=True)])
        starts = np.hstack([cells.starts, prior.starts])
        return Guess(starts, weights / weights.sum(axis=1, keepdims=True), cells.width)


class TruncatedProportional(Proportional):
    """Xu, Xu and Yang (2021): proportional sampling without the first K queries."""

    name = "truncated-proportional"

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        return super().guess(transcripts[:, problem.open_rounds :], problem)


class DensestWindow(Adversary):
    """Find the δ-window with the most queries and guess the latest of them. Later windows win ties."""

    name = "densest-window"

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        if not transcripts.shape[1]:
            return Prior().guess(transcripts, problem)
        width = float(problem.delta) - SLACK
        points = np.empty(len(transcripts))
        for row, queries in enumerate(transcripts):
            ordered = np.sort(queries)
            counts = np.searchsorted(ordered, ordered + width) - np.arange(len(ordered))
            starts = ordered[counts == counts.max()]
            nearest = np.searchsorted(starts, queries, side="right") - 1
            points[row] = queries[(nearest >= 0) & (queries <= starts[nearest] + width)][-1]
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
