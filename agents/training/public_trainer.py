"""Training on the public environment: on one problem with a search for the least queries, or across many."""

import copy
from fractions import Fraction
from typing import Any

import numpy as np

from privgym.agents.policies.greedy import GreedyPolicy, mean_accuracy_and_leak, play_greedily
from privgym.agents.training.history import Progress, QueriesProgress, best_of
from privgym.agents.training.settings import Settings
from privgym.agents.training.trainer import Trainer
from privgym.auditing.verdict import score_of
from privgym.baselines.search.models import least_queries, two_phase_queries
from privgym.baselines.search.reference import HELD_OUT, at_fine_epsilon
from privgym.core.streams import stream
from privgym.envs.public.env import PublicSearch
from privgym.envs.public.strategy import PublicAgent
from privgym.search.problem import Problem

_PATIENCE = 600_000  # The steps without a new success, after which the search for fewer queries ends.


class PublicTrainer(Trainer[QueriesProgress]):
    """Trains on one problem, and searches for the fewest queries with which the policy passes.

    Each time that the certificate passes the policy, the budget of queries falls by one. The search ends at
    the lower bound, or after `patience` steps without a new pass. If the settings have `queries`, or a
    subclass takes the environment's arguments, the budget is fixed and the first pass ends the run.
    """

    progress_type = QueriesProgress
    trusts_batch = True
    env: PublicSearch

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._problem = self.env.problem
        self._budget = self.env.queries
        is_fixed = "queries" in settings.arguments or self.env.has_own_arguments()
        self._least_budget = self._budget if is_fixed else least_queries(self._problem)

    def _prepare(self, history: list[QueriesProgress], steps: int) -> None:
        super()._prepare(history, steps)
        if history and (best := best_of(history)).passed and best.queries <= self._budget:
            self._budget = best.queries - 1
            self.vec_env.batch = self.settings.make_env(queries=self._budget).batch(self.vec_env.num_envs)

    def _evaluate(self, steps: int) -> QueriesProgress:
        policy = self.model.policy
        accuracy, leak = mean_accuracy_and_leak(policy, copy.deepcopy(self.vec_env.batch))
        agent = PublicAgent("agent", self._problem, self._budget, GreedyPolicy(policy))
        certificate = agent.certify() if accuracy == 1 else None
        passed = False
        if certificate is not None:
            accuracy = float(certificate.accuracy)
            leak = float(certificate.leak)
            passed = bool(certificate.passed)
        score = score_of(accuracy, leak, self._problem)
        return QueriesProgress(steps, 0, score, passed, accuracy, leak, self._budget)

    def finished(self, history: list[QueriesProgress]) -> bool:
        best = best_of(history)
        patience = self.hyperparameters.get("patience", _PATIENCE)
        return best.passed and (
            best.queries <= self._least_budget or history[-1].steps >= best.steps + patience
        )


def random_problems(purpose: str, seed: int, count: int) -> list[dict[str, Any]]:
    """Random problems with L from 2 to 8. About half allow two-phase's queries, and the rest up to L fewer.

    The held-out reference problems are never among them, at their own ε or at 2⁻³².

    Args:
        purpose: names the random stream, which keeps training and validation apart.
        seed: of that stream.
        count: how many to draw.

    Returns:
        The argument `problems` of the public environment.
    """
    random = stream(purpose, seed)
    problems: list[dict[str, Any]] = []
    held_out = {*HELD_OUT, *map(at_fine_epsilon, HELD_OUT)}
    while len(problems) < count:
        level = int(random.integers(2, 9))
        most_doublings = 7 if random.random() < 0.1 else 3.6
        windows = int(level * 2 ** random.uniform(0, most_doublings))  # 1/δ.
        candidates = (  # For 1/ε: a multiple of 1/δ, a power of two just above it, or one up to 2⁴⁰.
            windows * int(2 ** random.uniform(0, 5.5)),
            2 ** int(windows.bit_length() + random.integers(5)),
            2 ** int(random.integers(windows.bit_length(), 41)),
        )
        cells = candidates[random.choice(3, p=(0.6, 0.3, 0.1))]
        problem = Problem(Fraction(1, cells), Fraction(1, windows), level)
        saving = int(random.random() < 0.5) * int(1 + level * random.random() ** 3)
        queries = two_phase_queries(problem) - saving
        if problem not in held_out and queries >= problem.bisections:
            problems.append({**problem.to_json(), "queries": queries})
    return problems


class GeneralTrainer(Trainer[Progress]):
    """Trains one agent for all problems, on a random problem in each episode.

    Its score is the mean over validation episodes of 1 for a success, −100 for a failure on a problem that
    allows two-phase's queries, and 0 for any other failure.
    """

    progress_type = Progress

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, problems=random_problems("training", settings.seed, 20_000))
        env = PublicSearch(problems=random_problems("validation", settings.seed, 2000))
        self._validation = env.batch(4000)
        self._is_easy = np.array(env.budgets) >= [two_phase_queries(each) for each in env.problems]

    def _evaluate(self, steps: int) -> Progress:
        batch = self._validation
        _, returns = play_greedily(self.model.policy, batch)
        succeeded = returns > 0.5  # An accurate and private episode returns 1, and any other at most 0.
        problem_secrets = batch.latest_secrets[batch.secrets.index("problem")]
        easy = self._is_easy[(problem_secrets * len(self._is_easy)).astype(np.int64)]
        score = float(np.mean(succeeded - 100 * (easy & ~succeeded)))
        return Progress(steps, seconds=0, score=score, passed=False)
