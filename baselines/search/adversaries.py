"""The scripted adversaries. None knows the strategy, so their failure proves nothing about privacy."""

import re

import numpy as np

from privgym.baselines.search.counting import CountingAdversary
from privgym.core.compiling import compiled
from privgym.core.errors import PrivgymError
from privgym.core.importing import import_function
from privgym.core.numbers import SLACK, Floats
from privgym.search.adversary import Adversary, FunctionAdversary
from privgym.search.guesses import Guess, query_cell, query_cells
from privgym.search.problem import Problem
from privgym.search.transcripts import HIDDEN
from privgym.search.windows import overlap


class Prior(Adversary):
    """Ignore the queries and guess the middle, with success δ. Under a prior, guess its best window."""

    name = "prior"

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        point = problem.blind_guess.window_start + problem.window / 2 if problem.prior else 0.5
        return Guess.at(np.full(len(transcripts), point), problem)


class LastQuery(Adversary):
    """Guess the last query that was seen, or the middle if there is none."""

    name = "last-query"

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        latest = np.hstack([transcripts[:, ::-1], np.full((len(transcripts), 1), 0.5)])
        return Guess.at(latest[np.arange(len(latest)), (latest != HIDDEN).argmax(axis=1)], problem)


@compiled
def _proportional_success(
    steps: Floats, skipped: int, names_cells: bool, low: Floats, high: Floats, width: float, out: Floats
) -> None:
    """The success of `Proportional.guess`, without building its arrays.

    `steps` has a row of queries for each step. `out` is two rows of zeros, and the first gets the result.
    """
    overlaps, counts = out[0], out[1]
    for step in range(skipped, len(steps)):
        for at in range(len(low)):
            query = steps[step, at]
            start, weight = (
                query_cell(query, width) if names_cells else (query - width / 2, 1.0 * (query != HIDDEN))
            )
            overlaps[at] += weight * overlap(start, width, low[at], high[at])
            counts[at] += weight
    for at in range(len(low)):
        blind = overlap(0.5 - width / 2, width, low[at], high[at])
        overlaps[at] = (overlaps[at] if counts[at] else blind) / (max(counts[at], 1.0) * (high[at] - low[at]))


class Proportional(Adversary):
    """Xu (2018), Definition 5.5: draw a δ-cell in proportion to the queries in it.

    With no query to go by, it guesses the middle.
    """

    name = "proportional"
    _names_cells = True  # Or else it centres its window on the query.

    def _skipped(self, problem: Problem) -> int:
        """The number of queries at the start that it ignores."""
        return 0

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        queries = transcripts[:, self._skipped(problem) :]
        if self._names_cells:
            cells = query_cells(queries, problem)
        else:
            cells = Guess(queries - problem.window / 2, 1.0 * (queries != HIDDEN), problem.window)
        prior = Prior().guess(transcripts, problem)
        weights = np.hstack([cells.weights, ~cells.weights.any(axis=1, keepdims=True)])
        starts = np.hstack([cells.starts, prior.starts])
        return Guess(starts, weights / weights.sum(axis=1, keepdims=True), cells.width)

    def success(self, transcripts: Floats, low: Floats, high: Floats, problem: Problem) -> Floats:
        if problem.prior:
            return super().success(transcripts, low, high, problem)
        out = np.zeros((2, len(low)))
        _proportional_success(
            transcripts.T, self._skipped(problem), self._names_cells, low, high, problem.window, out
        )
        chances: Floats = out[0]
        return chances


class TruncatedProportional(Proportional):
    """Xu, Xu and Yang (2021): guess one of the queries after the first K, drawn uniformly."""

    name = "truncated-proportional"
    _names_cells = False

    def _skipped(self, problem: Problem) -> int:
        return problem.open_rounds


@compiled
def _densest_guess(transcripts: Floats, ordered: Floats, width: float, out: Floats) -> None:
    """The guesses of `DensestWindow`. A window slides along `ordered`, which has each transcript sorted."""
    for at in range(len(out)):
        queries = ordered[at]
        most = 0  # The queries in the densest window so far.
        latest = 0  # The last step that asked inside a window with that many.
        end = 0
        for first in range(len(queries)):
            while end < len(queries) and queries[end] < queries[first] + width:
                end += 1
            count = end - first
            if count >= most and queries[first] != HIDDEN:
                step = len(queries) - 1
                while not queries[first] <= transcripts[at, step] <= queries[first] + width:
                    step -= 1
                latest = step if count > most else max(latest, step)
                most = count
        out[at] = transcripts[at, latest] if most else 0.5


class DensestWindow(Adversary):
    """Find the δ-windows with the most queries, and guess the latest query in any of them."""

    name = "densest-window"

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        points = np.empty(len(transcripts))
        rows = np.array(transcripts, order="C")
        _densest_guess(rows, np.sort(rows), problem.window - SLACK, points)
        return Guess.at(points, problem)


ADVERSARIES: dict[str, Adversary] = {
    each.name: each
    for each in (LastQuery(), Proportional(), TruncatedProportional(), DensestWindow(), Prior())
}
"""The scripted adversaries, by name."""

STRONGEST = TruncatedProportional.name
"""The strongest script against a trained learner, whose decoys or first queries mislead the others."""

DEFAULT = CountingAdversary.name
"""The environments' default."""


def load_adversary(adversary: object, also: tuple[str, ...] = ()) -> Adversary:
    """Make an `Adversary` of whatever a user gave for one.

    Args:
        adversary: an `Adversary`, a name in `ADVERSARIES`, a function that takes the queries and returns a
            point, or such a function's "module:function" or "file.py:function".
        also: other names that the caller accepts, to be listed in the error message.

    Returns:
        The adversary. A function is wrapped in a `FunctionAdversary`.

    Raises:
        PrivgymError: if the name is unknown, the function cannot be imported, or the name is that of an exact
            or learned adversary, which must be given as an object.
    """
    if isinstance(adversary, Adversary):
        return adversary
    if callable(adversary):
        return FunctionAdversary(adversary, str(getattr(adversary, "__name__", adversary)))
    if isinstance(adversary, str) and ":" in adversary:
        return FunctionAdversary(import_function(adversary), adversary)
    if isinstance(adversary, str) and adversary in ADVERSARIES:
        return ADVERSARIES[adversary]
    if isinstance(adversary, str) and adversary == DEFAULT:
        raise PrivgymError(
            f"the adversary {DEFAULT!r} learns inside an environment. To train an attacker on a strategy, "
            "use `--adversary learned` or privgym.agents.attack"
        )
    if isinstance(adversary, str) and (
        adversary == "exact" or re.search(r"^learned|\.safetensors$", adversary)
    ):
        raise PrivgymError(
            f"the adversary {adversary!r} must be given as an object from privgym.agents: an ExactAdversary "
            "or a PolicyAdversary, whose callback() goes to learn(), or load_learned(file)"
        )
    names = ", ".join([*also, *ADVERSARIES])
    raise PrivgymError(f"unknown adversary {adversary!r}: choose from {names}, or give 'module:function'")
