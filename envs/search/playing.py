"""Playing a strategy through an environment."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from privgym.core.errors import PrivgymError
from privgym.core.numbers import SLACK
from privgym.envs.search.env import SearchEnv
from privgym.search.leaves import Point
from privgym.search.strategy import Run, Strategy


@dataclass(frozen=True)
class Playthrough:
    """A strategy's run, and the environment's rewards and last `info`."""

    run: Run
    rewards: tuple[float, ...]
    info: dict[str, Any]


def play(
    strategy: Strategy, env: gym.Env[Any, Any], seed: int | None = None, target: Point | None = None
) -> Playthrough:
    """Reset `env` and play one episode. A strategy that finishes early repeats its last query.

    Args:
        strategy: a strategy for the environment's problem.
        env: a search environment whose actions are queries. It may be wrapped.
        seed: seeds both the environment and the strategy's coins.
        target: fixes the target, which is otherwise drawn. In several dimensions it is a tuple.

    Returns:
        The strategy's `run`, the environment's `rewards`, and its last `info`.

    Raises:
        PrivgymError: if the environment is of another kind or for another problem, if it allows too few
            queries, or if a query does not fit its grid or resolution.
    """
    base = env.unwrapped
    if not (isinstance(base, SearchEnv) and base.actions_are_queries):
        raise PrivgymError(f"{env} is not a search environment whose actions are queries")
    if strategy.problem != base.problem:
        raise PrivgymError(
            f"{strategy.name} is for {strategy.problem}, but the environment has {base.problem}"
        )
    _, info = env.reset(seed=seed, options={} if target is None else {"target": target})
    rewards: list[float] = []
    latest: Any = None  # The last action taken.

    def step(action: Any) -> None:
        nonlocal info, latest
        if len(rewards) == base.rules.queries:
            needed = strategy.planned_queries or "more"
            raise PrivgymError(
                f"too few queries: the environment allows {len(rewards)}, and {strategy.name} needs {needed}"
            )
        _, reward, _, _, info = env.step(action if action.dtype.kind == "i" else action.reshape(1))
        rewards.append(float(reward))
        latest = action

    def ask(query: float, axis: int = 0) -> bool:
        steps_before = len(rewards)
        for action in base.actions_for(query, axis):
            step(action)
        is_known = len(rewards) == steps_before  # It was asked on the way to an earlier query.
        return bool(query <= base.episode.low[0] + SLACK if is_known else base.episode.responses[-1][0])

    run = strategy.run(ask, seed)
    if latest is None:
        ask(0.0)
    while len(rewards) < base.rules.queries:
        step(latest)
    return Playthrough(run, tuple(rewards), info)
