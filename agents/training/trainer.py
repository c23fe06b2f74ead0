"""A model, built from a run's settings and advanced one rollout at a time."""

import math
import time
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, Generic

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.utils import ConstantSchedule
from stable_baselines3.common.vec_env import VecEnv

from privgym.agents import tensor_files
from privgym.agents.policies.vec_env import NativeVecEnv
from privgym.agents.training.algorithms import build_model, fresh_policy, rollout_steps
from privgym.agents.training.history import P
from privgym.agents.training.settings import Settings
from privgym.core.streams import stream

_OFF_POLICY_STEPS = 32  # The fewest steps in each copy between two judgements of an off-policy algorithm.


class Trainer(ABC, Generic[P]):
    """Trains a model by rollouts, and judges it after each. An environment's `training` file names one.

    An on-policy rollout starts every copy afresh, with seeds of its own, so no generator need be saved.
    """

    entry: type[P]
    """What its history holds."""

    judges_by_batch = False
    """Whether it takes the environment's batch for the whole truth, as a subclass may not allow."""

    def __init__(self, settings: Settings, **changes: Any) -> None:
        """`changes` are to the environment's arguments."""
        self.settings = settings
        self.chosen = settings.hyperparameters
        self.env = settings.make_env(**changes)
        self.callbacks: list[BaseCallback] = []
        self.copies: Any
        if self.env.is_batched():
            self.copies = NativeVecEnv(settings.env_id, self.chosen["copies"], **settings.arguments | changes)
        else:
            self.copies = make_vec_env(partial(settings.make_env, **changes), self.chosen["copies"])
        self.model = build_model(self.chosen, self.env, self._wrap(self.copies), self._seed("weights", 0))
        self._cycle_steps = self.chosen.get("cycle_steps") or settings.table["steps"]
        self._rollout_size = self.copies.num_envs * self.model.n_steps
        if isinstance(self.model, OffPolicyAlgorithm):
            self._rollout_size = self.copies.num_envs * max(
                rollout_steps(self.chosen, self.env), _OFF_POLICY_STEPS
            )
        self._schedules = {
            name: getattr(self.model, name)
            for name in ("lr_schedule", "exploration_schedule")
            if hasattr(self.model, name)
        }

    def _wrap(self, copies: VecEnv) -> VecEnv:
        return copies

    def _seed(self, purpose: str, index: int) -> int:
        return int(stream(purpose, self.settings.seed, index).integers(2**32))

    def rollout(self, history: list[P]) -> P:
        """Collect, update, and judge the policy."""
        started, model = time.monotonic(), self.model
        steps, seconds = (history[-1].steps, history[-1].seconds) if history else (0, 0.0)
        model.set_random_seed(self._seed("rollout", len(history)))
        self._prepare(history, steps)
        off_policy = isinstance(model, OffPolicyAlgorithm)
        before = model.num_timesteps if off_policy else 0
        model.learn(self._rollout_size, callback=self.callbacks, reset_num_timesteps=not off_policy)
        entry = self._judge(history, steps + model.num_timesteps - before)
        return replace(entry, seconds=seconds + time.monotonic() - started)

    def _prepare(self, history: list[P], steps: int) -> None:
        """Move the schedules and the entropy bonus through each cycle, and soften the policy at its end.

        A lone deviation from a private pattern gives the target away, so a policy that has settled on a
        pattern with a hole in it does not leave it. Scaling the logits down keeps the greedy policy as it is,
        and makes deviations common enough to be tried.
        """
        cycle, into = divmod(steps, self._cycle_steps)
        for name, schedule in self._schedules.items():
            setattr(self.model, name, ConstantSchedule(schedule(1 - into / self._cycle_steps)))
        if "entropy_bonus" in self.chosen:
            first, last = self.chosen["entropy_bonus"]
            self.model.ent_coef = first + (last - first) * into / self._cycle_steps
        if cycle and into < self._rollout_size and "softening" in self.chosen:
            self._start_cycle(cycle)

    def _start_cycle(self, cycle: int) -> None:
        """Scale the logits down. That may not escape a local optimum, so each attempt ends in new weights.

        The first attempt has `attempt_cycles` cycles, and each later attempt has one more than the last.
        """
        policy = self.model.policy
        for weights in policy.action_net.parameters():
            weights.data *= self.chosen["softening"]
        first = self.chosen.get("attempt_cycles", math.inf)
        if cycle in accumulate(first + attempt for attempt in range(cycle)):
            policy.load_state_dict(fresh_policy(self.chosen, self.env).state_dict())
            policy.optimizer.state.clear()

    @abstractmethod
    def _judge(self, history: list[P], steps: int) -> P:
        """The entry for the policy as it is now, but for its seconds."""

    def finished(self, history: list[P]) -> bool:
        """Whether more steps would be of no use."""
        return history[-1].passed

    def state(self) -> tuple[tensor_files.Tensors, dict[str, Any]]:
        """The weights and optimisers."""
        return tensor_files.training_state(
            self.model.policy, getattr(self.model.policy, "optimizer", None), "learner"
        ), {}

    def restore(self, tensors: tensor_files.Tensors, record: dict[str, Any]) -> None:
        tensor_files.restore_training(
            self.model.policy, getattr(self.model.policy, "optimizer", None), "learner", tensors
        )

    def save_others(self, folder: Path) -> None:
        """Write what the run folder keeps beside the policy and the checkpoint."""
