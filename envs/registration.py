"""The environments' ids. Importing this registers them."""

from typing import Any

import gymnasium as gym

from privgym.core.errors import PrivgymError
from privgym.envs.search import SearchEnv
from privgym.envs.single import BatchEnv

_CLASSES = {
    "discrete": "search:DiscreteSearch",
    "continuous": "search:ContinuousSearch",
    "public": "public:PublicSearch",
    "noisy": "noisy:NoisySearch",
    "multi": "search:MultiSearch",
    "budget": "budget:BudgetAllocation",
}
IDS = {name: f"privgym/{place.partition(':')[2]}-v0" for name, place in _CLASSES.items()}

for _name, _place in _CLASSES.items():
    gym.register(IDS[_name], f"privgym.envs.{_place}", vector_entry_point=f"privgym.envs.vector:{_name}")


def check_name(env: str) -> None:
    """Fail unless `env` is an environment's short name."""
    if env not in IDS:
        raise PrivgymError(f"unknown environment {env!r}: choose from {', '.join(IDS)}")


def make_bare(env: str, **arguments: Any) -> BatchEnv[Any]:
    """An environment without wrappers, from its id or its short name."""
    env_id = IDS.get(env, env.removeprefix("privgym:"))
    if env_id not in IDS.values():
        check_name(env)
    made = gym.make(env_id, **arguments).unwrapped
    assert isinstance(made, BatchEnv)
    return made


def make_search(env: str, **arguments: Any) -> SearchEnv:
    """The same, for an environment that has an adversary."""
    made = make_bare(env, **arguments)
    if not isinstance(made, SearchEnv):
        raise PrivgymError(
            f"the environment {env!r} has no adversary: choose discrete, continuous, noisy or multi"
        )
    return made
