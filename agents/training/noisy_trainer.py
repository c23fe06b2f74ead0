"""Training under noise."""

from privgym.agents.policies.greedy import GreedyPolicy, greedy_endings
from privgym.agents.training.history import QueriesProgress
from privgym.agents.training.settings import Settings
from privgym.agents.training.trainer import Trainer
from privgym.auditing.verdict import score_of
from privgym.baselines.search.models import model_of
from privgym.envs.noisy.env import NoisySearch

_VALIDATION_EPISODES = 1000


class NoisyTrainer(Trainer[QueriesProgress]):
    """The audit is slow here, so it waits for a policy with room to spare in the environment's figures.

    In the learner's own view those figures bound nothing, and training runs to its last step.
    """

    entry = QueriesProgress
    judges_by_batch = True
    env: NoisySearch

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, **({"adversary": settings.adversary} if settings.adversary else {}))
        self._validation = self.env.batch(_VALIDATION_EPISODES)

    def _judge(self, history: list[QueriesProgress], steps: int) -> QueriesProgress:
        problem, queries = self.env.problem, self.env.queries
        accuracy, leak = (
            float(each.mean()) for each in greedy_endings(self.model.policy, self._validation)[1:3]
        )
        score, passed = score_of(accuracy, leak, problem), False
        promising = 1 - accuracy <= 0.6 * (1 - problem.accuracy) and problem.level * leak <= 0.994
        if promising and (agent := self.env.as_strategy("agent", GreedyPolicy(self.model.policy))):
            found = model_of(problem).auditor(agent).audit()
            accuracy, leak, passed = found.accuracy, found.leak, found.passed
        return QueriesProgress(steps, 0, score, passed, accuracy, leak, queries)
