"""Finding environments by name.

An environment goes by its short name, by its Gymnasium id, or by either after "file.py:" or "module:". Only
`load_env` runs such a file, so a name that comes from a stored folder runs no code.
"""

from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from privgym.core.errors import PrivgymError
from privgym.core.importing import run_source
from privgym.core.printing import listed
from privgym.envs.search import SearchEnv
from privgym.envs.single import BatchEnv

IDS: dict[str, str] = {}
"""The Gymnasium id of each short name."""


def env_id_of(env: str) -> str:
    """The Gymnasium id of an environment, by any of its names. A "file.py:" before the name is ignored.

    Raises:
        PrivgymError: if it is not registered.
    """
    name = env.rpartition(":")[2]
    if (env_id := IDS.get(name, name)) not in gym.registry:
        raise PrivgymError(
            f"unknown environment {env!r}: choose from {', '.join(IDS)}. For one of your own, import the "
            f"file that registers it, or give --env FILE.py:{name}"
        )
    return env_id


def load_env(env: str, folder: Path = Path()) -> str:
    """Find an environment, and run its file or module first if it is not registered yet.

    Args:
        env: its short name or id, which may follow "file.py:" or "module:".
        folder: where a relative path starts.

    Returns:
        Its Gymnasium id.

    Raises:
        PrivgymError: if the file or the module fails to run, or the environment is still not registered.
    """
    source, _, name = env.rpartition(":")
    if source and IDS.get(name, name) not in gym.registry:
        run_source(str(folder / Path(source).expanduser()) if source.endswith(".py") else source)
    return env_id_of(env)


def env_class(env: str) -> type[BatchEnv[Any]]:
    """The class of a registered environment, by any of its names.

    Raises:
        PrivgymError: if it is not registered, or is not a `BatchEnv`.
    """
    entry_point = gym.spec(env_id_of(env)).entry_point
    kind = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    if not (isinstance(kind, type) and issubclass(kind, BatchEnv)):
        raise PrivgymError(f"{env} is no privgym environment: its entry point must be a subclass of BatchEnv")
    return kind


def make_unwrapped(env: str, **arguments: Any) -> BatchEnv[Any]:
    """Make a registered environment, without the wrappers that `gym.make` adds.

    Args:
        env: its short name or id.
        **arguments: its arguments.

    Returns:
        The unwrapped environment.

    Raises:
        PrivgymError: if it is not a registered `BatchEnv`, or it refuses the value of an argument.
    """
    env_class(env)  # For its checks.
    made: Any = gym.make(env_id_of(env), **arguments).unwrapped
    return made  # type: ignore[no-any-return]


def make_search(env: str, **arguments: Any) -> SearchEnv:
    """`make_unwrapped`, for an environment that has an adversary.

    Raises:
        PrivgymError: as `make_unwrapped` does, or if the environment is not a `SearchEnv`.
    """
    if not isinstance(made := make_unwrapped(env, **arguments), SearchEnv):
        raise PrivgymError(
            f"the environment {env!r} has no adversary: choose {envs_taking('adversary', 'or')}"
        )
    return made


def envs_taking(argument: str, conjunction: str) -> str:
    """The environments that take an argument, listed for a message, such as "discrete, noisy or multi"."""
    takers = [name for name in IDS if argument in env_class(name).parameters()]
    return listed(takers or ["other"], conjunction)
