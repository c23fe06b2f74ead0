"""Building a Stable-Baselines3 model from hyperparameters, for `privgym train` and the benchmark alike."""

import math
from typing import Any

import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from privgym.agents.games.hyperparameters import ALGORITHMS, Hyperparameters, default_algorithm
from privgym.agents.games.table import game_of
from privgym.agents.training.lean_policy import LeanPolicy
from privgym.agents.training.parts_policy import PartsPolicy
from privgym.core.errors import PrivgymError, reporting
from privgym.core.importing import import_function
from privgym.envs.single import BatchEnv

_OWN_HYPERPARAMETERS = (
    *("algorithm", "copies", "layers", "part_units", "log_std_init", "rollout_steps", "minibatches"),
    *("last_learning_rate", "normalize_rewards", "policy_kwargs"),
    # The training loop reads these.
    *("cycle_steps", "entropy_bonus", "softening", "attempt_cycles", "attempt_growth", "patience"),
    *("evaluate_every", "queries_patience"),
    *("sharpness", "adversary_updates", "reward_offsets", "reward_scale"),
)
"""privgym's own hyperparameters. Any other goes to the algorithm's class."""


def use_one_thread() -> None:
    """Keep torch to one thread. These networks are small, and results then do not depend on the cores."""
    torch.set_num_threads(1)


def finish_importing_torch() -> None:
    """Make an optimiser, since the first one imports torch's compiler, which takes a second."""
    torch.optim.Adam([torch.zeros(1)])


def _classes(hyperparameters: Hyperparameters, env: BatchEnv[Any], lean: bool) -> tuple[Any, Any]:
    """The class of the model, and that of its policy. With `lean`, MaskablePPO gets LeanPolicy.

    The hyperparameters may come from a stored folder, which must run no code, so they name no class.
    """
    game = game_of(type(env))
    named = hyperparameters.get("algorithm")
    usual = ALGORITHMS[named or default_algorithm(env)]["class"]
    algorithm: Any = import_function(usual if named else game.algorithm or usual)
    if game.policy and not named:
        return algorithm, import_function(game.policy)
    if "part_units" in hyperparameters:
        return algorithm, PartsPolicy
    if lean and algorithm is MaskablePPO:
        return algorithm, LeanPolicy
    return algorithm, algorithm.policy_aliases["MlpPolicy"]


def _network_arguments(hyperparameters: Hyperparameters) -> dict[str, Any]:
    arguments = {"net_arch": hyperparameters["layers"], "activation_fn": torch.nn.ReLU}
    arguments |= {
        name: hyperparameters[name] for name in ("log_std_init", "part_units") if name in hyperparameters
    }
    return arguments | dict(hyperparameters.get("policy_kwargs", {}))


def rollout_steps(hyperparameters: Hyperparameters, env: Any) -> int:
    """The steps of each copy between two updates. By default, those of one search."""
    return int(hyperparameters.get("rollout_steps") or env.queries)


class _NoOptimizer:
    """Takes an optimiser's place, since torch spends over a second on imports to make its first one."""

    def __init__(self, parameters: Any, **defaults: Any) -> None:
        self.defaults = defaults


def fresh_policy(hyperparameters: Hyperparameters, env: BatchEnv[Any]) -> Any:
    """A policy of the shape that these hyperparameters give, which can play but has no optimiser.

    Torch's global generator is left as it was.
    """
    arguments = _network_arguments(hyperparameters) | {"optimizer_class": _NoOptimizer}
    with torch.random.fork_rng([]):
        _, policy = _classes(hyperparameters, env, lean=True)
        return policy(env.observation_space, env.action_space, lambda _: 0.0, **arguments)


def build_model(hyperparameters: Hyperparameters, env: BatchEnv[Any], vec_env: VecEnv, seed: int) -> Any:
    """Build a new model that logs nothing.

    Args:
        hyperparameters: in the format of docs/training.md. An environment's tuned ones name no algorithm, and
            get its default one, with a faster policy and a fused optimiser. An algorithm that is named is
            Stable-Baselines3's, unmodified.
        env: one copy of the environment.
        vec_env: the copies that it trains on.
        seed: of its weights, and of the global generators.

    Returns:
        The untrained Stable-Baselines3 model, on the CPU.
    """
    lean = "algorithm" not in hyperparameters
    algorithm, policy = _classes(hyperparameters, env, lean)
    arguments = {"gamma": 1.0} | {
        name: value for name, value in hyperparameters.items() if name not in _OWN_HYPERPARAMETERS
    }
    steps = rollout_steps(hyperparameters, env)
    arguments["train_freq" if issubclass(algorithm, OffPolicyAlgorithm) else "n_steps"] = steps
    if "minibatches" in hyperparameters:
        arguments["batch_size"] = math.ceil(vec_env.num_envs * steps / hyperparameters["minibatches"])
    if "last_learning_rate" in hyperparameters:
        first = hyperparameters["learning_rate"]
        arguments["learning_rate"] = LinearSchedule(first, hyperparameters["last_learning_rate"], 1)
    if hyperparameters.get("normalize_rewards"):
        vec_env = VecNormalize(vec_env, norm_obs=False, gamma=arguments["gamma"])
    network = _network_arguments(hyperparameters)
    if lean:
        network["optimizer_kwargs"] = {"eps": 1e-5, "fused": True}
    with reporting(PrivgymError, "the algorithm does not take these hyperparameters", TypeError):
        model = algorithm(policy, vec_env, policy_kwargs=network, seed=seed, device="cpu", **arguments)
    model.set_logger(Logger(None, []))
    return model
