"""The benchmark's own algorithms: Stable-Baselines3 as it comes, with the settings of algorithms.toml."""

from typing import Any

import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

from privgym.agents.exact_adversary import ExactAdversary
from privgym.agents.task import Task

_CLASSES: dict[str, Any] = {each.__name__: each for each in (PPO, MaskablePPO, DQN, SAC)}


def train(task: Task) -> None:
    """What is left of the settings after those that are read here goes to the algorithm's class."""
    chosen = dict(task.settings)
    make, copies = _CLASSES[chosen.pop("class")], chosen.pop("copies")
    adversary = ExactAdversary() if chosen.pop("exact_adversary", False) else None
    env = task.make_vec_env(copies, **({"adversary": adversary} if adversary else {}))
    if chosen.pop("normalize_rewards", False):
        env = VecNormalize(env, norm_obs=False, gamma=chosen["gamma"])
    if "last_learning_rate" in chosen:
        chosen["learning_rate"] = LinearSchedule(chosen["learning_rate"], chosen.pop("last_learning_rate"), 1)
    chosen = {
        name: env.get_attr("rules")[0].queries if value == "episode" else value
        for name, value in chosen.items()
    }
    if "minibatches" in chosen:
        chosen["batch_size"] = -(-copies * chosen["n_steps"] // chosen.pop("minibatches"))
    network = {"net_arch": chosen.pop("layers"), "activation_fn": torch.nn.ReLU} | chosen.pop("policy", {})
    model = make("MlpPolicy", env, policy_kwargs=network, seed=task.seed, device="cpu", **chosen)
    model.set_logger(Logger(None, []))
    task.watch(model)
    model.learn(task.steps, callback=adversary and adversary.callback())
