"""Playing a strategy through an environment."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Actions
from privgym.envs.public import PublicSearch
from privgym.envs.public.playing import moves_asking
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
        env: a search environment, but not the public view of a noisy one. It may have wrappers that leave
            its actions as they are, such as a recorder or Minari's collector.
        seed: seeds both the environment and the strategy's coins.
        target: fixes the target, which is otherwise drawn. In several dimensions it is a tuple.

    Returns:
        The strategy's `run`, the environment's `rewards`, and its last `info`.

    Raises:
        PrivgymError: if the environment is of another kind or for another problem, if it allows too few
            queries, or if its actions cannot express the strategy.
    """
    base = env.unwrapped
    if not (isinstance(base, PublicSearch) or (isinstance(base, SearchEnv) and base.actions_are_queries)):
        raise PrivgymError(f"{env} is not a search environment whose actions are queries")
    if strategy.problem != base.problem:
        raise PrivgymError(
            f"{strategy.name} is for {strategy.problem}, but the environment has {base.problem}"
        )
    _, info = env.reset(seed=seed, options={} if target is None else {"target": target})
    if isinstance(base, PublicSearch):
        return _play_public(strategy, env, base, seed)
    rewards: list[float] = []
    latest: Any = None  # The last action taken.

    def step(action: Any) -> None:
        nonlocal info, latest
        if len(rewards) == base.rules.queries:
            needed = strategy.planned_queries or "more"
            raise PrivgymError(
                f"too few queries: the environment allows {len(rewards)}, and {strategy.name} needs {needed}"
            )
        _, reward, _, _, info = env.step(action if action.dtype.kind == "i" else _boxed(action, base))
        rewards.append(float(reward))
        latest = action

    def ask(query: float, axis: int = 0) -> bool:
        steps_before = len(rewards)
        position = base.problem.to_unit(query)
        for action in base.actions_for(position, axis):
            step(action)
        is_known = len(rewards) == steps_before  # It was asked on the way to an earlier query.
        is_above = position <= base.episode.low[0] + base.problem.slack
        return bool(is_above if is_known else base.episode.responses[-1][0])

    run = strategy.run(ask, seed)
    if latest is None:
        ask(base.problem.range[0])
    while len(rewards) < base.rules.queries:
        step(base.idle_action(latest))
    return Playthrough(run, tuple(rewards), info)


def _boxed(action: Any, base: SearchEnv) -> Actions:
    """A real action in single precision, as its space has it, unless that would ask another query."""
    exact: Actions = action.reshape(1)
    single = exact.astype(np.float32)
    return single if base.rules.to_queries(single, 1) == base.rules.to_queries(exact, 1) else exact


def _play_public(
    strategy: Strategy, env: gym.Env[Any, Any], base: PublicSearch, seed: int | None
) -> Playthrough:
    """Run the strategy on the episode's target, and then make the moves that ask the same."""
    base.check_auditable()
    run = strategy.run(float(base.episode.targets[0]).__ge__, seed)
    if len(run.queries) > base.queries:
        raise PrivgymError(
            f"too few queries: the environment allows {base.queries}, and {strategy.name} needs "
            f"{len(run.queries)}"
        )
    if (moves := moves_asking(base.episode, run.queries)) is None:
        raise PrivgymError(f"the moves of the public environment cannot express {strategy.name}")
    steps = [env.step(np.int64(move)) for move in moves]
    return Playthrough(run, tuple(float(step[1]) for step in steps), steps[-1][4])
