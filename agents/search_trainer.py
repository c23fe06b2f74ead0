"""Training a learner against an adversary."""

import math
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from privgym.agents import runs, storage
from privgym.agents.actor import Actor
from privgym.agents.auditing import quick_audit
from privgym.agents.exact_adversary import ExactAdversary
from privgym.agents.history import AuditProgress
from privgym.agents.learned import LearnedAdversary
from privgym.agents.opponents import LEARNED, fixed_adversary
from privgym.agents.policies import Agent
from privgym.agents.settings import Settings
from privgym.agents.trainer import Trainer, fresh_policy
from privgym.core.adversary import Adversary
from privgym.envs import make_search


class SearchTrainer(Trainer[AuditProgress]):
    """A rollout is one whole episode in each copy, and an audit follows it."""

    entry = AuditProgress

    def __init__(self, settings: Settings) -> None:
        rules, chosen = make_search(settings.env_id, **settings.arguments).rules, settings.hyperparameters
        self._learned: LearnedAdversary | None = None
        adversary: Adversary
        if settings.adversary == ExactAdversary.name:
            adversary = exact = ExactAdversary(chosen["sharpness"])
            self._callback = exact.callback()
        elif settings.adversary in LEARNED:
            adversary = self._learned = LEARNED[settings.adversary](
                rules.problem, settings.seed, chosen["sharpness"]
            )
            self._callback = self._learned.callback(chosen["copies"], chosen["adversary_updates"])
        else:
            adversary = fixed_adversary(str(settings.adversary), rules.problem)
        self._build(settings, rules.queries, adversary=adversary)
        self._agent = Agent("agent", Actor(self.model.policy, rules))

    def _start_cycle(self, cycle: int) -> None:
        """Start again from new weights when an attempt is over, since softening does not close every hole.

        Each attempt is a cycle longer than the last.
        """
        super()._start_cycle(cycle)
        first = self._settings.hyperparameters.get("attempt_cycles", math.inf)
        if cycle in accumulate(first + attempt for attempt in range(cycle)):
            self.model.policy.load_state_dict(fresh_policy(self._settings, self.env.env).state_dict())
            self.model.policy.optimizer.state.clear()

    def _judge(self, history: list[AuditProgress], steps: int) -> AuditProgress:
        success = float(np.mean(self.env.endings["adversary_success"]))
        return AuditProgress.of(quick_audit(self._agent), steps, 0, success)

    def state(self) -> tuple[storage.Tensors, dict[str, Any]]:
        tensors, record = self._learned.state() if self._learned else ({}, None)
        return super().state()[0] | tensors, {"adversary": record}

    def restore(self, tensors: storage.Tensors, record: dict[str, Any]) -> None:
        super().restore(tensors, record)
        if self._learned:
            self._learned.restore(tensors, record["adversary"])

    def save_others(self, folder: Path) -> None:
        if self._learned:
            self._learned.save(folder / runs.ADVERSARY)
