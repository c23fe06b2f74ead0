"""Training under noise."""

from privgym.agents.policies.greedy import GreedyPolicy, mean_accuracy_and_leak
from privgym.agents.training.history import QueriesProgress
from privgym.agents.training.settings import Settings
from privgym.agents.training.trainer import Trainer
from privgym.auditing.verdict import score_of
from privgym.baselines.search.models import model_of
from privgym.envs.noisy.env import NoisySearch

_VALIDATION_EPISODES = 1000
# A policy is audited once its validation figures are within these shares of the problem's limits.
_ERROR_SHARE = 0.6
_LEAK_SHARE = 0.994


class NoisyTrainer(Trainer[QueriesProgress]):
    """Scores the greedy policy on validation episodes, and audits it only once it looks sure to pass.

    The audit samples under noise, so it is slow, and it cannot confirm a policy that is right at a limit. In
    the public view the environment's leak bounds the true one. In the learner's own view it bounds nothing,
    so there is no audit, and training runs to its last step.
    """

    progress_type = QueriesProgress
    trusts_batch = True
    env: NoisySearch

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, **({"adversary": settings.adversary} if settings.adversary else {}))
        self._validation = self.env.batch(_VALIDATION_EPISODES)

    def _evaluate(self, steps: int) -> QueriesProgress:
        problem = self.env.problem
        accuracy, leak = mean_accuracy_and_leak(self.model.policy, self._validation)
        score = score_of(accuracy, leak, problem)
        passed = False
        promising = (
            1 - accuracy <= _ERROR_SHARE * (1 - problem.accuracy) and problem.level * leak <= _LEAK_SHARE
        )
        if promising and (agent := self.env.as_strategy("agent", GreedyPolicy(self.model.policy))):
            audit = model_of(problem).auditor(agent).audit()
            accuracy = audit.accuracy
            leak = audit.leak
            passed = audit.passed
        return QueriesProgress(steps, 0, score, passed, accuracy, leak, self.env.queries)
