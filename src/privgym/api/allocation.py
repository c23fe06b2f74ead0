"""Comparing budget allocators with the hindsight oracle, which knows every question in advance.

All of them play the same episodes, so a difference between two has far less variance than either's own value.
An episode is fixed by its scenario, a number in [0, 1).
"""

import os
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from privgym.baselines.allocation.allocators import ALLOCATORS, Allocator, check_is_known, earnings, scenarios
from privgym.baselines.allocation.oracle import oracle_value
from privgym.baselines.allocation.workload_oracle import workload_oracle_value
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats, read_whole
from privgym.envs import make_unwrapped
from privgym.envs.budget.markets import AnyMarket
from privgym.envs.budget.rendering import Decisions
from privgym.envs.budget.workloads import Workload

if TYPE_CHECKING:
    from privgym.agents.policies.allocators import AllocatorPolicy

EPISODES = 500


@dataclass(frozen=True)
class AllocatorRow:
    """How one allocator did.

    Attributes:
        strategy: its name.
        value: the mean value that it earned in an episode.
        share_of_oracle: its total value over the oracle's.
        interval: a 95% confidence interval on that share.
        lead: its share, minus that of the best scripted allocator on the same episodes.
        lead_interval: a 95% confidence interval on the lead.
        parameters: the tuned parameters of a scripted allocator. It is empty for any other.
    """

    strategy: str
    value: float
    share_of_oracle: float
    interval: tuple[float, float]
    lead: float
    lead_interval: tuple[float, float]
    parameters: dict[str, float]


@dataclass(frozen=True)
class AllocatorComparison:
    """The result of `compare_allocators`.

    Attributes:
        arguments: those that were given for the environment, as text.
        episodes: how many each allocator played.
        best_scripted: the name of the scripted allocator that earned most.
        rows: the given agents, then the scripted allocators, and last the oracle.
        example: the first row's first episode.
        scripted_example: the same episode, as the best scripted allocator plays it.
    """

    arguments: dict[str, Any]
    episodes: int
    best_scripted: str
    rows: tuple[AllocatorRow, ...]
    example: Decisions = field(repr=False)
    scripted_example: Decisions = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        """What `privgym compare --env budget --json` prints, except for the pictures."""
        about = {"arguments": self.arguments, "episodes": self.episodes, "best_scripted": self.best_scripted}
        return about | {"bounds": {"oracle": self.rows[-1].value}, "rows": list(map(asdict, self.rows))}


def in_words(arguments: dict[str, Any]) -> str:
    """The arguments of a budget environment as a phrase, such as "demand steady, questions 60"."""
    usual = {} if "workload" in arguments else {"demand": "steady"}
    return ", ".join(f"{name} {value}" for name, value in (usual | arguments).items())


@dataclass(frozen=True)
class OracleEpisodes:
    """The episodes that allocators are compared on: their scenarios, and what the oracle earns in each."""

    scenarios: Floats
    oracle: Floats

    @classmethod
    def of(cls, market: AnyMarket, episodes: int, seed: int) -> "OracleEpisodes":
        """Draw scenarios, and solve each for the oracle.

        Raises:
            PrivgymError: if there are fewer than 2 episodes, or the oracle earns nothing in any.
        """

        drawn = scenarios("comparison", seed, read_whole("episodes", episodes, least=2))
        solve: Any = workload_oracle_value if isinstance(market, Workload) else oracle_value
        oracle = np.array([solve(market, scenario) for scenario in drawn])
        if not oracle.any():
            raise PrivgymError("these budgets answer no question, so there is nothing to compare")
        return cls(drawn, oracle)

    def share(self, earned: Floats) -> tuple[float, tuple[float, float]]:
        """The total of `earned` over the oracle's, and its 95% confidence interval by the delta method."""
        oracle = self.oracle
        share = float(earned.sum() / oracle.sum())
        error = float(1.96 * (earned - share * oracle).std(ddof=1) / oracle.mean() / len(oracle) ** 0.5)
        return share, (share - error, share + error)


class _Batched(NamedTuple):
    """An allocator that plays many episodes at once. It has the methods of `AllocatorPolicy`."""

    allocator: Allocator
    market: AnyMarket

    def earnings(self, scenarios: Floats) -> Floats:

        return earnings(self.allocator, self.market, scenarios)

    def decisions(self, scenario: float) -> Decisions:

        return Decisions.played(self.market, scenario, self.allocator)


def _agent(source: Any, env: Any) -> tuple[str, "_Batched | AllocatorPolicy"]:
    """The name of an agent, and something that plays it on the environment."""
    from privgym.agents import load_budget_policy
    from privgym.agents.policies.allocators import AllocatorPolicy, as_allocator
    from privgym.agents.policies.player import name_of

    if isinstance(source, str | os.PathLike):
        return str(source), AllocatorPolicy(load_budget_policy(os.fspath(source), env.spec.id), env)
    if hasattr(source, "get_env"):  # Its wrappers are part of the policy.
        return name_of(source), AllocatorPolicy(source, None, env.market)
    return name_of(source), _Batched(as_allocator(source), env.market)


def compare_allocators(
    *sources: Any, episodes: int = EPISODES, seed: int = 0, env: str = "budget", **arguments: Any
) -> AllocatorComparison:
    """Play the given agents, the scripted allocators and the oracle on the same fresh episodes.

    Each scripted allocator is first tuned for this very environment, on other episodes. In a workload, it has
    the parameters that `privgym mine` uses.

    Args:
        sources: the agents. Each is "pretrained", a run folder, a Stable-Baselines3 model, or a function of a
            batch of observations. A scripted allocator's name adds nothing, since all are played.
        episodes: how many each plays, at least 2.
        seed: of the episodes and the tuning.
        env: "budget", "workload", or a registered subclass of either.
        arguments: that environment's, such as `demand`.

    Returns:
        A row for each agent, for each scripted allocator and for the oracle.

    Raises:
        PrivgymError: if a source is unknown or is a search agent, an argument is out of range, or the budgets
            are too small to answer any question.
    """

    given = [source for source in sources if not (isinstance(source, str) and source in ALLOCATORS)]
    for source in given:
        check_is_known(source)
    made = make_unwrapped(env, **arguments)
    market = made.episode.market
    agents = [_agent(source, made) for source in given]
    yardstick = OracleEpisodes.of(market, episodes, seed)
    tuned = {name: script.parameters_for(market, seed) for name, script in ALLOCATORS.items()}
    players = agents + [
        (name, _Batched(script.allocator([*tuned[name].values()]), market))
        for name, script in ALLOCATORS.items()
    ]
    earned = [(name, player.earnings(yardstick.scenarios)) for name, player in players]
    best_scripted, best_values = max(earned[len(agents) :], key=lambda each: each[1].sum())
    rows = []
    for name, values in [*earned, ("oracle", yardstick.oracle)]:
        share, interval = yardstick.share(values)
        lead, lead_interval = yardstick.share(values - best_values)
        parameters = tuned.get(name, {})
        rows.append(
            AllocatorRow(name, float(values.mean()), share, interval, lead, lead_interval, parameters)
        )
    _, first_player = players[0]
    example = first_player.decisions(yardstick.scenarios[0])
    scripted_example = dict(players)[best_scripted].decisions(yardstick.scenarios[0])
    as_text = {key: str(value) for key, value in arguments.items()}
    return AllocatorComparison(
        as_text, len(yardstick.scenarios), best_scripted, tuple(rows), example, scripted_example
    )
