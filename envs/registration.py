"""The environments' ids. Importing this registers them."""

from typing import Any

import gymnasium as gym

from privgym.core.errors import PrivgymError
from privgym.envs.search import SearchEnv

IDS = {"discrete": "privgym/DiscreteSearch-v0", "continuous": "privgym/ContinuousSearch-v0"}

gym.register(IDS["discrete"], "privgym.envs.search:DiscreteSearch")
gym.register(IDS["continuous"], "privgym.envs.search:ContinuousSearch")


def make_bare(env: str, **arguments: Any) -> SearchEnv:
    """A search environment without wrappers, from its id or its short name."""
    env_id = IDS.get(env, env.removeprefix("privgym:"))
    if env_id not in IDS.values():
        raise PrivgymError(f"unknown environment {env!r}: choose from {', '.join(IDS)}")
    made = gym.make(env_id, **arguments).unwrapped
    assert isinstance(made, SearchEnv)
    return made
