"""Training under noise."""

from typing import Any

from privgym.agents.greedy import GreedyPolicy, greedy_endings
from privgym.agents.history import QueriesProgress
from privgym.agents.settings import Settings
from privgym.agents.trainer import Trainer
from privgym.core.audit import audit
from privgym.core.noisy_public import NoisyAgent
from privgym.core.verdict import score_of
from privgym.envs.noisy import NoisySearch

_VALIDATION_EPISODES = 1000


class NoisyTrainer(Trainer[QueriesProgress]):
    """The audit is slow here, so it waits for a policy with room to spare in the environment's figures.

    In the learner's own view those figures bound nothing, and training runs to its last step.
    """

    entry = QueriesProgress

    def __init__(self, settings: Settings) -> None:
        adversary: dict[str, Any] = {"adversary": settings.adversary} if settings.adversary else {}
        self._single = NoisySearch(**settings.arguments | adversary)
        self._build(settings, self._single.rules.queries, **adversary)
        self._validation = self._single.batch(_VALIDATION_EPISODES)

    def _judge(self, history: list[QueriesProgress], steps: int) -> QueriesProgress:
        problem, queries = self._single.problem, self._single.rules.queries
        accuracy, leak = (
            float(each.mean()) for each in greedy_endings(self.model.policy, self._validation)[1:3]
        )
        score, passed = score_of(accuracy, leak, problem), False
        promising = 1 - accuracy <= 0.6 * (1 - problem.accuracy) and problem.level * leak <= 0.994
        if self._single.view == "public" and promising:
            found = audit(NoisyAgent("agent", problem, queries, GreedyPolicy(self.model.policy)))
            accuracy, leak, passed = found.accuracy, found.leak, found.passed
        return QueriesProgress(steps, 0, score, passed, accuracy, leak, queries)
