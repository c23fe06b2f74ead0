"""PPO and its adversary, built from a run's settings and advanced one rollout at a time."""

import math
import time
from typing import Any

import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

from privgym.agents import storage
from privgym.agents.actor import Actor
from privgym.agents.auditing import quick_audit
from privgym.agents.exact_adversary import ExactAdversary
from privgym.agents.history import Progress
from privgym.agents.learned import LearnedAdversary
from privgym.agents.opponents import LEARNED, fixed_adversary
from privgym.agents.policies import Agent
from privgym.agents.settings import Settings
from privgym.agents.vec_env import SearchVecEnv
from privgym.core.adversary import Adversary
from privgym.core.streams import stream
from privgym.envs import IDS


def use_one_thread() -> None:
    """Keep torch to one thread. These networks are small, and results then do not depend on the cores."""
    torch.set_num_threads(1)


def _algorithm(settings: Settings) -> type[PPO] | type[MaskablePPO]:
    return MaskablePPO if settings.env_id == IDS["discrete"] else PPO


def _network(settings: Settings) -> dict[str, Any]:
    chosen = settings.hyperparameters
    spread = {"log_std_init": chosen["log_std_init"]} if "log_std_init" in chosen else {}
    return {"net_arch": chosen["layers"], "activation_fn": torch.nn.ReLU, **spread}


def rebuild_actor(settings: Settings, weights: storage.Tensors) -> Actor:
    """A run's policy with the given weights."""
    env = settings.make_env()
    with torch.random.fork_rng([]):
        policy = _algorithm(settings).policy_aliases["MlpPolicy"](
            env.observation_space, env.action_space, lambda _: 0.0, **_network(settings)
        )
    policy.load_state_dict(weights)
    return Actor(policy, env.rules)


class Trainer:
    """A rollout is one whole episode in each copy, with seeds of its own, so no generator need be saved."""

    def __init__(self, settings: Settings) -> None:
        self._settings, chosen = settings, settings.hyperparameters
        self.learned: LearnedAdversary | None = None
        self._callback: BaseCallback | None = None
        adversary = self._make_adversary()
        self._env = SearchVecEnv(settings.env_id, chosen["copies"], adversary=adversary, **settings.arguments)
        rules = self._env.game.rules
        self.model = _algorithm(settings)(
            "MlpPolicy",
            self._env,
            n_steps=rules.queries,
            batch_size=math.ceil(chosen["copies"] * rules.queries / chosen["minibatches"]),
            n_epochs=chosen["n_epochs"],
            learning_rate=chosen["learning_rate"],
            gamma=1.0,
            gae_lambda=chosen["gae_lambda"],
            policy_kwargs=_network(settings),
            seed=self._seed("weights", 0),
            device="cpu",
        )
        self.model.set_logger(Logger(None, []))
        self._agent = Agent("agent", Actor(self.model.policy, rules))

    def _make_adversary(self) -> Adversary:
        settings, chosen = self._settings, self._settings.hyperparameters
        problem = settings.make_env().problem
        if settings.adversary == ExactAdversary.name:
            exact = ExactAdversary(chosen["sharpness"])
            self._callback = exact.callback()
            return exact
        if settings.adversary in LEARNED:
            self.learned = LEARNED[settings.adversary](problem, settings.seed, chosen["sharpness"])
            self._callback = self.learned.callback(chosen["copies"], chosen["adversary_updates"])
            return self.learned
        return fixed_adversary(settings.adversary, problem)

    def _seed(self, purpose: str, index: int) -> int:
        return int(stream(purpose, self._settings.seed, index).integers(2**32))

    def rollout(self, history: list[Progress]) -> Progress:
        """Collect, update both sides, and audit."""
        started, model = time.monotonic(), self.model
        steps, seconds = (history[-1].steps, history[-1].seconds) if history else (0, 0.0)
        model.set_random_seed(self._seed("rollout", len(history)))
        self._anneal(steps)
        model.learn(1, callback=self._callback)
        found, success = quick_audit(self._agent), float(self._env.finished.success.mean())
        return Progress.of(found, steps + model.num_timesteps, seconds + time.monotonic() - started, success)

    def _anneal(self, steps: int) -> None:
        """Lower the entropy bonus through each cycle, and soften the policy when a new cycle starts.

        A lone deviation from a private pattern gives the target away, so a policy that has settled on a
        pattern with a hole in it does not leave it. Scaling the logits down keeps the greedy policy as it is,
        and makes deviations common enough to be tried.
        """
        chosen, policy = self._settings.hyperparameters, self.model.policy
        cycle, into = divmod(steps, chosen["cycle_steps"])
        first, last = chosen["entropy_bonus"]
        self.model.ent_coef = first + (last - first) * into / chosen["cycle_steps"]
        if cycle and into < self.model.n_steps * self.model.n_envs:
            for weights in policy.action_net.parameters():
                weights.data *= chosen["softening"]

    def state(self) -> tuple[storage.Tensors, dict[str, Any]]:
        """Both sides' weights and optimisers."""
        policy = self.model.policy
        tensors, record = self.learned.state() if self.learned else ({}, None)
        return storage.training_state(policy, policy.optimizer, "learner") | tensors, {"adversary": record}

    def restore(self, tensors: storage.Tensors, record: dict[str, Any]) -> None:
        storage.restore_training(self.model.policy, self.model.policy.optimizer, "learner", tensors)
        if self.learned:
            self.learned.restore(tensors, record["adversary"])
