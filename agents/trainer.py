"""PPO, built from a run's settings and advanced one rollout at a time."""

import math
import time
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic

import gymnasium as gym
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import ActorCriticPolicy

from privgym.agents import storage
from privgym.agents.history import P
from privgym.agents.lean_policy import LeanPolicy
from privgym.agents.settings import Settings
from privgym.agents.vec_env import NativeVecEnv
from privgym.core.streams import stream


def use_one_thread() -> None:
    """Keep torch to one thread. These networks are small, and results then do not depend on the cores."""
    torch.set_num_threads(1)


def _algorithm(actions: gym.Space[Any]) -> tuple[Any, Any]:
    """The class of the model, and that of its policy."""
    return (MaskablePPO, LeanPolicy) if isinstance(actions, gym.spaces.Discrete) else (PPO, ActorCriticPolicy)


def _network(settings: Settings) -> dict[str, Any]:
    chosen = settings.hyperparameters
    spread = {"log_std_init": chosen["log_std_init"]} if "log_std_init" in chosen else {}
    return {"net_arch": chosen["layers"], "activation_fn": torch.nn.ReLU, **spread}


def fresh_policy(settings: Settings, env: gym.Env[Any, Any]) -> Any:
    """A policy of the run's shape, with new weights."""
    with torch.random.fork_rng([]):
        make = _algorithm(env.action_space)[1]
        return make(env.observation_space, env.action_space, lambda _: 0.0, **_network(settings))


class Trainer(ABC, Generic[P]):
    """A rollout starts every copy afresh, with seeds of its own, so no generator need be saved."""

    entry: type[P]
    """What its history holds."""

    _callback: BaseCallback | None = None

    @abstractmethod
    def __init__(self, settings: Settings) -> None: ...

    def _build(self, settings: Settings, rollout_steps: int, **arguments: Any) -> None:
        self._settings, chosen = settings, settings.hyperparameters
        self.env = NativeVecEnv(settings.env_id, chosen["copies"], **settings.arguments | arguments)
        algorithm, policy = _algorithm(self.env.action_space)
        self.model: PPO | MaskablePPO = algorithm(
            policy,
            self._wrap(self.env),
            n_steps=rollout_steps,
            batch_size=math.ceil(chosen["copies"] * rollout_steps / chosen["minibatches"]),
            n_epochs=chosen["n_epochs"],
            learning_rate=chosen["learning_rate"],
            gamma=1.0,
            gae_lambda=chosen["gae_lambda"],
            policy_kwargs=_network(settings) | {"optimizer_kwargs": {"eps": 1e-5, "fused": True}},
            seed=self._seed("weights", 0),
            device="cpu",
        )
        self.model.set_logger(Logger(None, []))

    def _wrap(self, env: NativeVecEnv) -> Any:
        return env

    def _seed(self, purpose: str, index: int) -> int:
        return int(stream(purpose, self._settings.seed, index).integers(2**32))

    def rollout(self, history: list[P]) -> P:
        """Collect, update, and judge the policy."""
        started, model = time.monotonic(), self.model
        steps, seconds = (history[-1].steps, history[-1].seconds) if history else (0, 0.0)
        model.set_random_seed(self._seed("rollout", len(history)))
        self._prepare(history, steps)
        model.learn(1, callback=self._callback)
        entry = self._judge(history, steps + model.num_timesteps)
        return replace(entry, seconds=seconds + time.monotonic() - started)

    def _prepare(self, history: list[P], steps: int) -> None:
        """Lower the entropy bonus through each cycle, and soften the policy when a new cycle starts.

        A lone deviation from a private pattern gives the target away, so a policy that has settled on a
        pattern with a hole in it does not leave it. Scaling the logits down keeps the greedy policy as it is,
        and makes deviations common enough to be tried.
        """
        chosen = self._settings.hyperparameters
        cycle, into = divmod(steps, chosen["cycle_steps"])
        first, last = chosen["entropy_bonus"]
        self.model.ent_coef = first + (last - first) * into / chosen["cycle_steps"]
        if "last_learning_rate" in chosen:
            rate = chosen["learning_rate"]
            rate += (chosen["last_learning_rate"] - rate) * into / chosen["cycle_steps"]
            self.model.lr_schedule = lambda _: rate
        if cycle and into < self.model.n_steps * self.model.n_envs:
            self._start_cycle(cycle)

    def _start_cycle(self, cycle: int) -> None:
        for weights in self.model.policy.action_net.parameters():
            weights.data *= self._settings.hyperparameters["softening"]

    @abstractmethod
    def _judge(self, history: list[P], steps: int) -> P:
        """The entry for the policy as it is now, but for its seconds."""

    def finished(self, history: list[P]) -> bool:
        """Whether more steps would be of no use."""
        return history[-1].passed

    def state(self) -> tuple[storage.Tensors, dict[str, Any]]:
        """The weights and optimisers."""
        return storage.training_state(self.model.policy, self.model.policy.optimizer, "learner"), {}

    def restore(self, tensors: storage.Tensors, record: dict[str, Any]) -> None:
        storage.restore_training(self.model.policy, self.model.policy.optimizer, "learner", tensors)

    def save_others(self, folder: Path) -> None:
        """Write what the run folder keeps beside the policy and the checkpoint."""
