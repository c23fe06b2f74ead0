"""Training on the public environment: on one problem with a search for the least queries, or across many."""

import copy
from fractions import Fraction
from typing import Any

import numpy as np

from privgym.agents.policies.greedy import greedy_endings
from privgym.agents.policies.public_agents import attempt
from privgym.agents.training.history import Progress, QueriesProgress, best_of
from privgym.agents.training.settings import Settings
from privgym.agents.training.trainer import Trainer
from privgym.auditing.verdict import score_of
from privgym.baselines.search.models import least_queries, two_phase_queries
from privgym.baselines.search.reference import HELD_OUT, refined
from privgym.core.streams import stream
from privgym.envs.public.env import PublicSearch
from privgym.search.problem import Problem

_PATIENCE = 600_000  # The steps without a new success, after which the search for fewer queries ends.


class PublicTrainer(Trainer[QueriesProgress]):
    """Each time that the certificate passes the policy, the budget falls to one query below what it used.

    With `queries` among the settings there is no such search.
    """

    entry = QueriesProgress
    judges_by_batch = True
    env: PublicSearch

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._problem = self.env.problem
        self._budget = self.env.queries
        is_fixed = "queries" in settings.arguments or self.env.has_own_arguments()
        self._least = self._budget if is_fixed else least_queries(self._problem)

    def _prepare(self, history: list[QueriesProgress], steps: int) -> None:
        super()._prepare(history, steps)
        if history and (best := best_of(history)).passed and best.queries <= self._budget:
            self._budget = best.queries - 1
            self.copies.batch = self.settings.make_env(queries=self._budget).batch(self.copies.num_envs)

    def _judge(self, history: list[QueriesProgress], steps: int) -> QueriesProgress:
        accuracy, leak = (
            float(each.mean())
            for each in greedy_endings(self.model.policy, copy.deepcopy(self.copies.batch))[1:3]
        )
        proof = attempt(self.model.policy, self._problem, self._budget) if accuracy == 1 else None
        if proof is not None:
            accuracy, leak = float(proof.accuracy), float(proof.leak)
        score = score_of(accuracy, leak, self._problem)
        return QueriesProgress(steps, 0, score, bool(proof and proof.passed), accuracy, leak, self._budget)

    def finished(self, history: list[QueriesProgress]) -> bool:
        best, patience = best_of(history), self.chosen.get("patience", _PATIENCE)
        return best.passed and (best.queries <= self._least or history[-1].steps >= best.steps + patience)


def random_problems(purpose: str, seed: int, count: int) -> list[dict[str, Any]]:
    """Problems with L from 2 to 8, of which half allow two-phase's queries, and half up to L fewer.

    The held-out reference problems are never among them, at their own ε or at 2⁻³².
    """
    random = stream(purpose, seed)
    problems: list[dict[str, Any]] = []
    held_out = {*HELD_OUT, *map(refined, HELD_OUT)}
    while len(problems) < count:
        level = int(random.integers(2, 9))
        windows = int(level * 2 ** random.uniform(0, 7 if random.random() < 0.1 else 3.6))
        cells = (
            windows * int(2 ** random.uniform(0, 5.5)),
            2 ** int(windows.bit_length() + random.integers(5)),
            2 ** int(random.integers(windows.bit_length(), 41)),
        )[random.choice(3, p=(0.6, 0.3, 0.1))]
        problem = Problem(Fraction(1, cells), Fraction(1, windows), level)
        saving = int(random.random() < 0.5) * int(1 + level * random.random() ** 3)
        queries = two_phase_queries(problem) - saving
        if problem not in held_out and queries >= problem.bisections:
            problems.append({**problem.to_json(), "queries": queries})
    return problems


class GeneralTrainer(Trainer[Progress]):
    """One agent for all problems. Its score is its share of perfect episodes, on validation problems.

    A failure where two-phase would have succeeded counts as a hundred.
    """

    entry = Progress

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, problems=random_problems("training", settings.seed, 20_000))
        env = PublicSearch(problems=random_problems("validation", settings.seed, 2000))
        self._validation = env.batch(4000)
        self._easy = np.array(env.budgets) >= [two_phase_queries(each) for each in env.problems]

    def _judge(self, history: list[Progress], steps: int) -> Progress:
        perfect = greedy_endings(self.model.policy, self._validation)[-1] > 0.5
        easy = self._easy[(self._validation.latest_secrets[1] * len(self._easy)).astype(np.int64)]
        return Progress(steps, 0, float(np.mean(perfect - 100 * (easy & ~perfect))), False)
