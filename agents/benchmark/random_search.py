"""Random search: the benchmark's control, which learns nothing. A problem that it passes is trivial.

It draws networks with one hidden layer and normal weights, plays each greedily for a few episodes, and keeps
the one with the best mean return. A round plays many networks side by side, and all its steps count.
"""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete
from stable_baselines3.common.vec_env import VecEnv

from privgym.agents.benchmark.task import Task
from privgym.agents.games.hyperparameters import default_algorithm
from privgym.agents.training.algorithms import build_model
from privgym.core.numbers import Floats
from privgym.envs import make_unwrapped
from privgym.envs.search.env import scripted_in_place_of_default


def search(task: Task) -> None:
    """Keep the best of many random networks. `task.settings` has their `units`, `copies` and `episodes`."""
    env = make_unwrapped(task.env, **task.arguments)
    settings = task.settings
    # Returns from different rounds compare only if the adversary stays the same.
    fixed = {} if "adversary" in task.arguments else scripted_in_place_of_default(env)
    vec_env = task.make_vec_env(settings["copies"], **fixed)
    # The model is never trained. It holds the best weights, in a form that the audit can read quickly.
    shape = {"algorithm": default_algorithm(env), "layers": [settings["units"]], "rollout_steps": 1}
    model = build_model(shape | {"minibatches": 1}, env, vec_env, task.seed)
    task.watch(model)
    hidden = model.policy.mlp_extractor.policy_net[0]
    output = model.policy.action_net
    kept = hidden.weight, hidden.bias, output.weight, output.bias
    networks = settings["copies"] // settings["episodes"]
    best = -np.inf
    while True:
        drawn = [torch.randn(networks, *each.shape) / each.shape[-1] ** 0.5 for each in kept]
        returns = _returns(drawn, vec_env, hasattr(env, "action_masks")).reshape(networks, -1).mean(axis=1)
        if returns.max() > best:
            best = returns.max()
            for weights, candidates in zip(kept, drawn, strict=True):
                weights.data.copy_(candidates[returns.argmax()])


def _returns(drawn: list[torch.Tensor], vec_env: VecEnv, masked: bool) -> Floats:
    """The return of one episode in each copy. Each network plays an equal share of the copies, in order."""
    hidden_weights, hidden_biases, output_weights, output_biases = drawn
    networks, _, inputs = hidden_weights.shape
    observations: Any = vec_env.reset()
    returns = np.zeros(vec_env.num_envs)
    playing = np.ones(vec_env.num_envs, np.bool_)
    while playing.any():
        seen = torch.as_tensor(observations, dtype=torch.float32).reshape(networks, -1, inputs)
        hidden = torch.baddbmm(hidden_biases[:, None], seen, hidden_weights.mT).relu_()
        outputs = torch.baddbmm(output_biases[:, None], hidden, output_weights.mT).flatten(0, 1).numpy()
        if masked:
            outputs = np.where(np.stack(vec_env.env_method("action_masks")), outputs, -np.inf)
        actions = (
            outputs.argmax(axis=1) if isinstance(vec_env.action_space, Discrete) else outputs.clip(-1, 1)
        )
        observations, rewards, ended, _ = vec_env.step(actions)
        returns += rewards * playing
        playing &= ~ended
    return returns
