"""Allocators beside the hindsight oracle, on paired episodes."""

import os
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats, read_whole
from privgym.envs import make_bare

if TYPE_CHECKING:
    from privgym.envs.budget_rendering import Decisions

EPISODES = 500


@dataclass(frozen=True)
class AllocatorRow:
    """Shares are of the oracle's total value. Intervals are at 95%."""

    strategy: str
    value: float
    """The mean value earned in an episode."""
    share_of_oracle: float
    interval: tuple[float, float]
    lead: float
    """Its share, minus that of the best scripted allocator on the same episodes."""
    lead_interval: tuple[float, float]
    parameters: dict[str, float]


@dataclass(frozen=True)
class AllocatorComparison:
    arguments: dict[str, Any]
    episodes: int
    best_scripted: str
    rows: tuple[AllocatorRow, ...]
    example: "Decisions" = field(repr=False)
    """The first row's first episode."""

    def to_json(self) -> dict[str, Any]:
        rows = [asdict(row) for row in self.rows]
        bounds = {"oracle": self.rows[-1].value}
        return {
            "arguments": self.arguments,
            "episodes": self.episodes,
            "best_scripted": self.best_scripted,
            "bounds": bounds,
            "rows": rows,
        }


def _share(earned: Floats, oracle: Floats) -> tuple[float, tuple[float, float]]:
    """A ratio of totals, and its interval by the delta method."""
    share = float(earned.sum() / oracle.sum())
    error = float(1.96 * (earned - share * oracle).std(ddof=1) / oracle.mean() / len(oracle) ** 0.5)
    return share, (share - error, share + error)


def _agent(source: Any) -> tuple[str, Any]:
    from privgym.agents import load_budget_policy
    from privgym.agents.allocating import as_allocator

    if not isinstance(source, str | os.PathLike):
        return getattr(source, "__name__", type(source).__name__), as_allocator(source)
    return str(source), as_allocator(load_budget_policy(os.fspath(source)))


def compare_allocators(
    *sources: Any, episodes: int = EPISODES, seed: int = 0, **arguments: Any
) -> AllocatorComparison:
    """Play the given agents, the scripted allocators and the oracle on the same fresh episodes.

    An agent is "pretrained", a run folder, a model, or a function of a batch of observations. `arguments` are
    the environment's. Each scripted allocator is first tuned for that environment, on other episodes.
    """
    from privgym.baselines.allocators import ALLOCATORS, earnings, scenarios
    from privgym.baselines.oracle import oracle_value
    from privgym.envs.budget_rendering import Decisions

    named = [source for source in sources if not (isinstance(source, str) and source in ALLOCATORS)]
    for source in named:
        if isinstance(source, str) and source != "pretrained" and not os.path.isdir(source):
            raise PrivgymError(
                f"unknown allocator {source!r}: choose from pretrained, {', '.join(ALLOCATORS)}, or give a "
                "run folder"
            )
    agents = [_agent(source) for source in named]
    market = make_bare("budget", **arguments).episode.market
    chosen = scenarios("comparison", seed, read_whole("episodes", episodes, least=2))
    oracle = np.array([oracle_value(market, scenario) for scenario in chosen])
    if not oracle.any():
        raise PrivgymError("these budgets answer no question, so there is nothing to compare")
    tuned = {name: script.tune(market, seed) for name, script in ALLOCATORS.items()}
    players = agents + [
        (name, script.allocator([*tuned[name].values()])) for name, script in ALLOCATORS.items()
    ]
    earned = [(name, earnings(allocator, market, chosen)) for name, allocator in players]
    best, bar = max(earned[len(agents) :], key=lambda each: each[1].sum())
    rows = tuple(
        AllocatorRow(
            name,
            float(values.mean()),
            *_share(values, oracle),
            *_share(values - bar, oracle),
            tuned.get(name, {}),
        )
        for name, values in [*earned, ("oracle", oracle)]
    )
    example = Decisions.played(market, chosen[0], players[0][1])
    return AllocatorComparison(
        {key: str(value) for key, value in arguments.items()}, len(chosen), best, rows, example
    )
