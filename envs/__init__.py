"""Gymnasium environments. Importing this registers their ids."""

import gymnasium as gym

from privgym.envs.playing import play
from privgym.envs.search import ContinuousSearch, DiscreteSearch, SearchEnv

IDS = {"discrete": "privgym/DiscreteSearch-v0", "continuous": "privgym/ContinuousSearch-v0"}

gym.register(IDS["discrete"], "privgym.envs.search:DiscreteSearch")
gym.register(IDS["continuous"], "privgym.envs.search:ContinuousSearch")

__all__ = ["IDS", "ContinuousSearch", "DiscreteSearch", "SearchEnv", "play"]
