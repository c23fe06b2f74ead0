"""The base of the trainers: a model, built from a run's settings and advanced one rollout at a time.

Private search is full of local optima. A lone deviation from a private pattern of queries gives the target
away, so a policy that has settled on a flawed pattern is punished for every small step out of it. Where the
hyperparameters ask for it, training therefore runs in cycles, and cycles make up attempts:

    entropy bonus   |-.    |-.    |-.    |-.    |-.    |-.
                    |  `-. |  `-. |  `-. |  `-. |  `-. |  `-.
    cycle           0      1      2      3      4      5
    attempt         |--- first ---|------ second ------|--- third ...

- Within a cycle, the entropy bonus and the model's schedules move from their first values to their last.
- A new cycle scales the logits down by `softening`. That keeps the greedy policy as it is, and makes
  deviations common enough to be tried again.
- Scaling the logits down may not escape a local optimum, so a new attempt starts from new weights. The first
  has `attempt_cycles` cycles, 2 in the picture, and each later one has one more.

An on-policy rollout starts every copy of the environment afresh, with seeds that depend on its number. So a
checkpoint needs only the weights and the optimiser, and no state of a generator or an environment.
"""

import math
import time
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, Generic, cast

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

_OFF_POLICY_STEPS = 32  # The fewest steps in each copy between two evaluations of an off-policy algorithm.


class Trainer(ABC, Generic[P]):
    """Trains a model by rollouts, and evaluates it after each. An environment's `training` file names one.

    A subclass sets `progress_type`, and implements `_evaluate`.

    Args:
        settings: the run's.
        changes: to the environment's arguments, such as an adversary object.
    """

    progress_type: type[P]
    """The class of its history's entries."""

    trusts_batch = False
    """Whether it evaluates on the environment's batch, which is wrong if a subclass has changed the rules."""

    whole_episodes = False
    """Whether a rollout has as many updates as it takes to finish a search, and not just one."""

    def __init__(self, settings: Settings, **changes: Any) -> None:
        self.settings = settings
        self.hyperparameters = settings.hyperparameters
        self.env = settings.make_env(**changes)
        self.callbacks: list[BaseCallback] = []
        copies = self.hyperparameters["copies"]
        self.vec_env: Any
        if self.env.is_batched():
            self.vec_env = NativeVecEnv(settings.env_id, copies, **settings.arguments | changes)
        else:
            self.vec_env = make_vec_env(partial(settings.make_env, **changes), copies)
        seed = self._seed("weights", 0)
        self.model = build_model(self.hyperparameters, self.env, self._wrap(self.vec_env), seed)
        self._cycle_steps = self.hyperparameters.get("cycle_steps") or settings.table["steps"]
        if isinstance(self.model, OffPolicyAlgorithm):
            steps_per_copy = max(rollout_steps(self.hyperparameters, self.env), _OFF_POLICY_STEPS)
        else:
            steps_per_copy = self.model.n_steps
        if self.whole_episodes:
            steps_per_copy *= math.ceil(cast(Any, self.env).queries / steps_per_copy)
        self._rollout_size = self.vec_env.num_envs * steps_per_copy
        self._schedules = {
            name: getattr(self.model, name)
            for name in ("lr_schedule", "exploration_schedule")
            if hasattr(self.model, name)
        }

    def _wrap(self, vec_env: VecEnv) -> VecEnv:
        """The vector environment as the model sees it. A subclass may shape the rewards here."""
        return vec_env

    def _seed(self, purpose: str, index: int) -> int:
        return int(stream(purpose, self.settings.seed, index).integers(2**32))

    def rollout(self, history: list[P]) -> P:
        """Collect one rollout, update the model, and evaluate its greedy policy.

        Args:
            history: an entry for each earlier rollout.

        Returns:
            The next entry. Its steps and seconds count from the start of the run.
        """
        started = time.monotonic()
        model = self.model
        steps = history[-1].steps if history else 0
        seconds = history[-1].seconds if history else 0.0
        model.set_random_seed(self._seed("rollout", len(history)))
        self._restarted = False
        self._prepare(history, steps)
        off_policy = isinstance(model, OffPolicyAlgorithm)
        counted_before = model.num_timesteps if off_policy else 0
        model.learn(self._rollout_size, callback=self.callbacks, reset_num_timesteps=not off_policy)
        progress = self._evaluate(steps + model.num_timesteps - counted_before)
        return replace(progress, seconds=seconds + time.monotonic() - started, restarted=self._restarted)

    def _prepare(self, history: list[P], steps: int) -> None:
        """Set the schedules and the entropy bonus for the next rollout, and start a cycle if one is due."""
        cycle, into_cycle = divmod(steps, self._cycle_steps)
        # Each `learn` would run a schedule from its start to its end, so the model gets a constant.
        for name, schedule in self._schedules.items():
            setattr(self.model, name, ConstantSchedule(schedule(1 - into_cycle / self._cycle_steps)))
        if "entropy_bonus" in self.hyperparameters:
            first, last = self.hyperparameters["entropy_bonus"]
            self.model.ent_coef = first + (last - first) * into_cycle / self._cycle_steps
        if cycle and into_cycle < self._rollout_size and "softening" in self.hyperparameters:
            self._start_cycle(cycle)

    def _start_cycle(self, cycle: int) -> None:
        """Scale the logits down or, if a new attempt starts here, take new weights."""
        policy = self.model.policy
        for weights in policy.action_net.parameters():
            weights.data *= self.hyperparameters["softening"]
        first_length = self.hyperparameters.get("attempt_cycles", math.inf)
        attempt_starts = accumulate(first_length + attempt for attempt in range(cycle))
        if cycle in attempt_starts:
            policy.load_state_dict(fresh_policy(self.hyperparameters, self.env).state_dict())
            policy.optimizer.state.clear()
            self._restarted = True

    @abstractmethod
    def _evaluate(self, steps: int) -> P:
        """The history's entry for the policy as it is now, after `steps`. `rollout` fills in the seconds."""

    def finished(self, history: list[P]) -> bool:
        """Whether the run has reached its aim. By default, that is when the latest policy passed."""
        return history[-1].passed

    def state(self) -> tuple[tensor_files.Tensors, dict[str, Any]]:
        """What a checkpoint holds: the weights and the optimiser as tensors, and a JSON record."""
        policy = self.model.policy
        return tensor_files.training_state(policy, getattr(policy, "optimizer", None), "learner"), {}

    def restore(self, tensors: tensor_files.Tensors, record: dict[str, Any]) -> None:
        """Load what `state` gave."""
        policy = self.model.policy
        tensor_files.restore_training(policy, getattr(policy, "optimizer", None), "learner", tensors)

    def save_others(self, folder: Path) -> None:
        """Write any files that the run folder keeps besides the policy and the checkpoint."""
