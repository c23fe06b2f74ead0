"""The settings of either budget game, and its episodes."""

from privgym.core.numbers import Floats
from privgym.envs.budget.episodes import BudgetEpisodes
from privgym.envs.budget.rules import Allocations, Market
from privgym.envs.budget.workload_rules import Workloads
from privgym.envs.budget.workloads import Workload

AnyMarket = Market | Workload


def batch_of(market: AnyMarket, count: int) -> BudgetEpisodes:
    """So many episodes, yet to be started."""
    return Allocations(market, count) if isinstance(market, Market) else Workloads(market, count)


def started(market: AnyMarket, scenarios: Floats) -> BudgetEpisodes:
    """Episodes that have started, one for each number in [0, 1)."""
    episodes = batch_of(market, len(scenarios))
    episodes.start(scenarios)
    return episodes
