"""Training on any search environment, against its adversary if it has one."""

from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from privgym.agents import tensor_files
from privgym.agents.adversaries.by_name import LEARNED, fixed_adversary
from privgym.agents.adversaries.exact import SHARPNESS, ExactAdversary
from privgym.agents.adversaries.learned import LearnedAdversary
from privgym.agents.policies.actor import Actor
from privgym.agents.policies.strategies import Agent, as_strategy, bracket_rules
from privgym.agents.training import run_folder
from privgym.agents.training.callback import Successes, quick_audit
from privgym.agents.training.history import AuditProgress
from privgym.agents.training.settings import Settings
from privgym.agents.training.trainer import Trainer
from privgym.search.adversary import Adversary


class SearchTrainer(Trainer[AuditProgress]):
    """An audit of the greedy policy follows each rollout."""

    entry = AuditProgress

    def __init__(self, settings: Settings) -> None:
        chosen, name, problem = settings.hyperparameters, settings.adversary, settings.problem
        assert problem
        sharpness = chosen.get("sharpness", SHARPNESS)
        self._learned: LearnedAdversary | None = None
        self._successes = Successes()
        callbacks: list[BaseCallback] = [self._successes]
        adversary: Adversary | None
        if name == ExactAdversary.name:
            adversary = exact = ExactAdversary(sharpness)
            callbacks.append(exact.callback())
        elif name in LEARNED:
            adversary = self._learned = LEARNED[name](problem, settings.seed, sharpness)
            callbacks.append(self._learned.callback(chosen["copies"], chosen.get("adversary_updates", 16)))
        else:
            adversary = fixed_adversary(name, problem) if name else None
        super().__init__(settings, **({"adversary": adversary} if adversary else {}))
        self.callbacks = callbacks

    def _judge(self, history: list[AuditProgress], steps: int) -> AuditProgress:
        rules = bracket_rules(self.env)
        policy = self.model.policy
        strategy = Agent("agent", Actor(policy, rules)) if rules else as_strategy(policy, self.env)
        return AuditProgress.of(quick_audit(strategy), steps, 0, self._successes.take_mean())

    def state(self) -> tuple[tensor_files.Tensors, dict[str, Any]]:
        tensors, record = self._learned.state() if self._learned else ({}, None)
        return super().state()[0] | tensors, {"adversary": record}

    def restore(self, tensors: tensor_files.Tensors, record: dict[str, Any]) -> None:
        super().restore(tensors, record)
        if self._learned:
            self._learned.restore(tensors, record["adversary"])

    def save_others(self, folder: Path) -> None:
        if self._learned:
            self._learned.save(folder / run_folder.ADVERSARY)
