"""Allocators beside the hindsight oracle, on paired episodes."""

import os
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats, read_whole
from privgym.envs import make_bare

if TYPE_CHECKING:
    from privgym.agents.policies.allocators import Played
    from privgym.baselines.allocation.allocators import Allocator
    from privgym.envs.budget.rendering import Decisions
    from privgym.envs.budget.rules import Market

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


def in_words(arguments: dict[str, Any]) -> str:
    """The arguments of a budget environment."""
    return ", ".join(f"{name} {value}" for name, value in ({"demand": "steady"} | arguments).items())


@dataclass(frozen=True)
class Yardstick:
    """Fresh episodes, and what the oracle earns in each."""

    scenarios: Floats
    oracle: Floats

    @classmethod
    def of(cls, market: "Market", episodes: int, seed: int) -> "Yardstick":
        from privgym.baselines.allocation.allocators import scenarios
        from privgym.baselines.allocation.oracle import oracle_value

        chosen = scenarios("comparison", seed, read_whole("episodes", episodes, least=2))
        oracle = np.array([oracle_value(market, scenario) for scenario in chosen])
        if not oracle.any():
            raise PrivgymError("these budgets answer no question, so there is nothing to compare")
        return cls(chosen, oracle)

    def share(self, earned: Floats) -> tuple[float, tuple[float, float]]:
        """A ratio of totals, and its interval by the delta method."""
        oracle = self.oracle
        share = float(earned.sum() / oracle.sum())
        error = float(1.96 * (earned - share * oracle).std(ddof=1) / oracle.mean() / len(oracle) ** 0.5)
        return share, (share - error, share + error)


class _Batched(NamedTuple):
    """An allocator that plays many episodes at once."""

    allocator: "Allocator"
    market: "Market"

    def earnings(self, chosen: Floats) -> Floats:
        from privgym.baselines.allocation.allocators import earnings

        return earnings(self.allocator, self.market, chosen)

    def decisions(self, scenario: float) -> "Decisions":
        from privgym.envs.budget.rendering import Decisions

        return Decisions.played(self.market, scenario, self.allocator)


def _agent(source: Any, env: Any) -> tuple[str, "_Batched | Played"]:
    from privgym.agents import load_budget_policy
    from privgym.agents.policies.allocators import Played, as_allocator
    from privgym.agents.policies.strategies import name_of

    if isinstance(source, str | os.PathLike):
        return str(source), Played(load_budget_policy(os.fspath(source)), env)
    if hasattr(source, "get_env"):  # Its wrappers are part of the policy.
        return name_of(source), Played(source, None, env.market)
    return name_of(source), _Batched(as_allocator(source), env.market)


def compare_allocators(
    *sources: Any, episodes: int = EPISODES, seed: int = 0, env: str = "budget", **arguments: Any
) -> AllocatorComparison:
    """Play the given agents, the scripted allocators and the oracle on the same fresh episodes.

    An agent is "pretrained", a run folder, a model, or a function of a batch of observations. `arguments` are
    those of `env`, which may be a subclass. Each scripted allocator is first tuned for it, on other episodes.
    """
    from privgym.baselines.allocation.allocators import ALLOCATORS

    named = [source for source in sources if not (isinstance(source, str) and source in ALLOCATORS)]
    for source in named:
        if isinstance(source, str) and source != "pretrained" and not os.path.isdir(source):
            raise PrivgymError(
                f"unknown allocator {source!r}: choose from pretrained, {', '.join(ALLOCATORS)}, or give a "
                "run folder"
            )
    made = make_bare(env, **arguments)
    market = made.episode.market
    agents = [_agent(source, made) for source in named]
    yardstick = Yardstick.of(market, episodes, seed)
    chosen, oracle = yardstick.scenarios, yardstick.oracle
    tuned = {name: script.tune(market, seed) for name, script in ALLOCATORS.items()}
    players = agents + [
        (name, _Batched(script.allocator([*tuned[name].values()]), market))
        for name, script in ALLOCATORS.items()
    ]
    earned = [(name, player.earnings(chosen)) for name, player in players]
    best, bar = max(earned[len(agents) :], key=lambda each: each[1].sum())
    rows = tuple(
        AllocatorRow(
            name,
            float(values.mean()),
            *yardstick.share(values),
            *yardstick.share(values - bar),
            tuned.get(name, {}),
        )
        for name, values in [*earned, ("oracle", oracle)]
    )
    example = players[0][1].decisions(chosen[0])
    return AllocatorComparison(
        {key: str(value) for key, value in arguments.items()}, len(chosen), best, rows, example
    )
