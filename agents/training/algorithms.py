"""Building a Stable-Baselines3 model from hyperparameters, for `privgym train` and the benchmark alike."""

import math
from typing import Any

import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from privgym.agents.training.lean_policy import LeanPolicy
from privgym.core.importing import import_function
from privgym.envs.hyperparameters import ALGORITHMS, Hyperparameters, default_algorithm
from privgym.envs.single import BatchEnv

_OWN = (
    *("algorithm", "copies", "layers", "log_std_init", "rollout_steps", "minibatches"),
    *("last_learning_rate", "normalize_rewards"),
    # A trainer reads these.
    *("cycle_steps", "entropy_bonus", "softening", "attempt_cycles", "patience"),
    *("sharpness", "adversary_updates", "reward_offsets", "reward_scale"),
)
"""privgym's own hyperparameters. Any other goes to the algorithm's class."""


def use_one_thread() -> None:
    """Keep torch to one thread. These networks are small, and results then do not depend on the cores."""
    torch.set_num_threads(1)


def _classes(chosen: Hyperparameters, env: BatchEnv[Any], lean: bool) -> tuple[Any, Any]:
    """The class of the model, and that of its policy."""
    algorithm: Any = import_function(ALGORITHMS[chosen.get("algorithm", default_algorithm(env))]["class"])
    return algorithm, LeanPolicy if lean and algorithm is MaskablePPO else algorithm.policy_aliases[
        "MlpPolicy"
    ]


def _network(chosen: Hyperparameters) -> dict[str, Any]:
    spread = {"log_std_init": chosen["log_std_init"]} if "log_std_init" in chosen else {}
    return {"net_arch": chosen["layers"], "activation_fn": torch.nn.ReLU, **spread}


def rollout_steps(chosen: Hyperparameters, env: Any) -> int:
    """The steps of each copy between two updates. By default, those of one search."""
    return int(chosen.get("rollout_steps") or env.queries)


def fresh_policy(chosen: Hyperparameters, env: BatchEnv[Any]) -> Any:
    """A policy of the shape that these hyperparameters give, with new weights."""
    with torch.random.fork_rng([]):
        policy = _classes(chosen, env, lean=True)[1]
        return policy(env.observation_space, env.action_space, lambda _: 0.0, **_network(chosen))


def build_model(chosen: Hyperparameters, env: BatchEnv[Any], copies: VecEnv, seed: int) -> Any:
    """A new model that logs nothing.

    Args:
        chosen: its hyperparameters. Tuned ones name no algorithm, and get the environment's default with a
            leaner policy and optimiser. Any that is named is Stable-Baselines3's as it comes.
        env: one copy of the environment.
        copies: the copies that it trains on.
        seed: of its weights, and of the global generators.
    """
    lean = "algorithm" not in chosen
    algorithm, policy = _classes(chosen, env, lean)
    arguments = {"gamma": 1.0} | {name: value for name, value in chosen.items() if name not in _OWN}
    steps = rollout_steps(chosen, env)
    arguments["train_freq" if issubclass(algorithm, OffPolicyAlgorithm) else "n_steps"] = steps
    if "minibatches" in chosen:
        arguments["batch_size"] = math.ceil(copies.num_envs * steps / chosen["minibatches"])
    if "last_learning_rate" in chosen:
        arguments["learning_rate"] = LinearSchedule(chosen["learning_rate"], chosen["last_learning_rate"], 1)
    if chosen.get("normalize_rewards"):
        copies = VecNormalize(copies, norm_obs=False, gamma=arguments["gamma"])
    network = _network(chosen) | ({"optimizer_kwargs": {"eps": 1e-5, "fused": True}} if lean else {})
    model = algorithm(policy, copies, policy_kwargs=network, seed=seed, device="cpu", **arguments)
    model.set_logger(Logger(None, []))
    return model
