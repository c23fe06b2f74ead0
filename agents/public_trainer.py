"""Training on the public environment: on one problem with a search for the least queries, or across many."""

from fractions import Fraction
from typing import Any

import numpy as np

from privgym.agents.greedy import greedy_endings
from privgym.agents.history import Progress, QueriesProgress, best_of
from privgym.agents.public_agents import attempt
from privgym.agents.settings import Settings
from privgym.agents.trainer import Trainer
from privgym.baselines import bounds
from privgym.baselines.catalogue import two_phase_queries
from privgym.baselines.reference import HELD_OUT, refined
from privgym.core.problem import Problem
from privgym.core.streams import stream
from privgym.core.verdict import score_of
from privgym.envs.public import PublicSearch


class PublicTrainer(Trainer[QueriesProgress]):
    """Each time that the certificate passes the policy, the budget falls to one query below what it used.

    With `queries` among the settings there is no such search.
    """

    entry = QueriesProgress

    def __init__(self, settings: Settings) -> None:
        self._build(settings, settings.hyperparameters["rollout_steps"])
        env = PublicSearch(**settings.arguments)
        self._problem, self._budget = env.problem, env.budgets[0]
        self._least = self._budget if "queries" in settings.arguments else bounds.least_queries(env.problem)

    def _prepare(self, history: list[QueriesProgress], steps: int) -> None:
        super()._prepare(history, steps)
        if history and (best := best_of(history)).passed and best.queries <= self._budget:
            self._budget = best.queries - 1
            env = PublicSearch(queries=self._budget, **self._settings.arguments)
            self.env.batch = env.batch(self.env.num_envs)

    def _judge(self, history: list[QueriesProgress], steps: int) -> QueriesProgress:
        accuracy, leak = (
            float(each.mean()) for each in greedy_endings(self.model.policy, self.env.batch)[1:3]
        )
        proof = attempt(self.model.policy, self._problem, self._budget) if accuracy == 1 else None
        if proof is not None:
            accuracy, leak = float(proof.accuracy), float(proof.leak)
        score = score_of(accuracy, leak, self._problem)
        return QueriesProgress(steps, 0, score, bool(proof and proof.passed), accuracy, leak, self._budget)

    def finished(self, history: list[QueriesProgress]) -> bool:
        best, patience = best_of(history), self._settings.hyperparameters["patience"]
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
        chosen = settings.hyperparameters
        self._build(
            settings, chosen["rollout_steps"], problems=random_problems("training", settings.seed, 20_000)
        )
        env = PublicSearch(problems=random_problems("validation", settings.seed, 2000))
        self._validation = env.batch(4000)
        self._easy = np.array(env.budgets) >= [two_phase_queries(each) for each in env.problems]

    def _judge(self, history: list[Progress], steps: int) -> Progress:
        perfect = greedy_endings(self.model.policy, self._validation)[-1] > 0.5
        easy = self._easy[(self._validation.latest_secrets[1] * len(self._easy)).astype(np.int64)]
        return Progress(steps, 0, float(np.mean(perfect - 100 * (easy & ~perfect))), False)
