"""Training on any search environment, against its adversary if it has one."""

from pathlib import Path
from typing import Any, cast

import torch
from stable_baselines3.common.callbacks import BaseCallback

from privgym.agents import tensor_files
from privgym.agents.adversaries.by_name import LEARNED, fixed_adversary
from privgym.agents.adversaries.exact import SHARPNESS, ExactAdversary
from privgym.agents.adversaries.learned import LearnedAdversary
from privgym.agents.policies.actor import Actor, Network
from privgym.agents.policies.strategies import BracketAgent, as_strategy, bracket_rules
from privgym.agents.training import run_folder
from privgym.agents.training.callback import SuccessCallback, quick_audit
from privgym.agents.training.history import AuditProgress
from privgym.agents.training.settings import Settings
from privgym.agents.training.trainer import Trainer
from privgym.baselines.search.counting import CountingAdversary
from privgym.envs import AuditedEnv
from privgym.envs.search.env import scripted_in_place_of_default
from privgym.search.adversary import Adversary


class SearchTrainer(Trainer[AuditProgress]):
    """Audits the greedy policy after each rollout, and stops at the first that passes.

    A learned adversary trains beside the policy, and is part of the checkpoint.
    """

    progress_type = AuditProgress
    whole_episodes = True

    def __init__(self, settings: Settings, **changes: Any) -> None:
        hyperparameters = settings.hyperparameters
        name = settings.adversary
        env = cast(AuditedEnv[Any], settings.make_env(**changes))
        problem = env.problem
        sharpness = hyperparameters.get("sharpness", SHARPNESS)
        self._learned: LearnedAdversary | None = None
        self._counting: CountingAdversary | None = None
        self._successes = SuccessCallback()
        callbacks: list[BaseCallback] = [self._successes]
        adversary: Adversary | None
        if name == ExactAdversary.name:
            adversary = exact = ExactAdversary(sharpness)
            callbacks.append(exact.callback())
        elif name in LEARNED:
            adversary = self._learned = LEARNED[name](problem, settings.seed, sharpness)
            updates = hyperparameters.get("adversary_updates", 16)
            callbacks.append(self._learned.callback(hyperparameters["copies"], updates))
        elif name == CountingAdversary.name:  # As an object, it outlasts the seed of each rollout.
            adversary = self._counting = CountingAdversary()
        else:
            adversary = fixed_adversary(name, problem) if name else None
        changes |= {"adversary": adversary} if adversary else scripted_in_place_of_default(env)
        super().__init__(settings, **changes)
        self.callbacks = callbacks

    def _evaluate(self, steps: int) -> AuditProgress:
        rules = bracket_rules(self.env)
        policy = self.model.policy
        strategy = (
            BracketAgent("agent", Actor(Network(policy), rules)) if rules else as_strategy(policy, self.env)
        )
        return AuditProgress.of(quick_audit(strategy), steps, 0, self._successes.take_mean())

    def state(self) -> tuple[tensor_files.Tensors, dict[str, Any]]:
        learner_tensors, _ = super().state()
        tensors, record = self._learned.state() if self._learned else ({}, None)
        if self._counting:
            arrays, record = self._counting.state()
            tensors = {f"counts.{name}": torch.from_numpy(array) for name, array in arrays.items()}
        return learner_tensors | tensors, {"adversary": record}

    def restore(self, tensors: tensor_files.Tensors, record: dict[str, Any]) -> None:
        super().restore(tensors, record)
        if self._learned:
            self._learned.restore(tensors, record["adversary"])
        if self._counting:
            arrays = {name.removeprefix("counts."): tensor.numpy() for name, tensor in tensors.items()}
            self._counting.restore(arrays, record["adversary"])

    def save_others(self, folder: Path) -> None:
        if self._learned:
            self._learned.save(folder / run_folder.ADVERSARY)
