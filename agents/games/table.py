"""The table of games: all that training and the benchmark need to know of each environment.

An environment knows nothing of training. To train on a new one, add a row to `GAMES`. A subclass has the row
of its nearest parent that has one.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from privgym import envs
from privgym.baselines.search.adversaries import DEFAULT
from privgym.core.errors import PrivgymError
from privgym.envs.relative.layout import Layout, cheapest_layout
from privgym.search.problem import MOST_QUERIES, Problem

Arguments = dict[str, Any]
Kind = type[envs.BatchEnv[Any]]

ACROSS_PROBLEMS = "general"
"""The variant in which one agent learns many problems at once."""

_HERE = Path(__file__).parent
_NETWORKS = ("learned-policy", "learned-sequence")
_SMALL_GRID = 1 / 64  # Down to this ε, bolder hyperparameters are faster. Below it, they pass less often.


@dataclass(frozen=True)
class Game:
    """A row of the table.

    Attributes:
        training: its TOML file of hyperparameters. Without one, it gets each algorithm's usual ones.
        group: the benchmark averages scores within a group. The same algorithms fit all of its problems.
        defaults: takes the environment's class, the run's problem, and the arguments that the user chose, the
            adversary's name among them. It returns them with the defaults of training filled in.
        variant: takes the class and those arguments, and names the variant in `training` that applies.
    """

    training: Path | None = None
    group: str = "search, discrete actions"
    defaults: Callable[[Kind, Problem | None, Arguments], Arguments] = lambda kind, problem, chosen: chosen
    variant: Callable[[Kind, Arguments], str | None] = lambda kind, arguments: None


def _exact_adversary(kind: Kind, problem: Problem | None, chosen: Arguments) -> Arguments:
    """Train against the exact adversary, or a learned one if that cannot read the policy."""
    if "adversary" not in kind.parameters():
        return chosen
    return {"adversary": "exact" if kind.has_valid_shortcuts() else "learned-policy"} | chosen


def _cheapest_parts(kind: Kind, problem: Problem | None, chosen: Arguments) -> Arguments:
    """The same, on the parts that need the fewest queries, and with just that many."""
    chosen = _exact_adversary(kind, problem, chosen)
    if problem is None or kind.has_own_arguments():
        return chosen
    layout = Layout.of(problem.unit, chosen.get("parts"))
    if "parts" not in chosen and chosen.get("queries", 0) < layout.replication_queries():
        layout = cheapest_layout(problem.unit)
    needed = layout.replication_queries()
    return {"parts": layout.parts} | ({"queries": int(needed)} if needed <= MOST_QUERIES else {}) | chosen


def _public_view(kind: Kind, problem: Problem | None, chosen: Arguments) -> Arguments:
    """Train in the public view, or in the learner's own if the user chose an adversary."""
    if chosen.get("adversary") in ("exact", *_NETWORKS):
        raise PrivgymError("the noisy environment takes only learned-counts or a scripted adversary")
    return {"view": "own" if "adversary" in chosen else "public"} | chosen


def _mixed_demand(kind: Kind, problem: Problem | None, chosen: Arguments) -> Arguments:
    """Train on mixed demand. A user's own questions have no demand to choose."""
    return chosen if kind.has_own_arguments() or "workload" in chosen else {"demand": "mixed"} | chosen


def _by_adversary(kind: Kind, arguments: Arguments) -> str | None:
    return "learned" if arguments.get("adversary") in _NETWORKS else None


def _by_adversary_or_grid(kind: Kind, arguments: Arguments) -> str | None:
    if arguments.get("adversary") in (*_NETWORKS, DEFAULT):
        return "learned"
    widths = {name: arguments[name] for name in ("epsilon", "low", "high") if name in arguments}
    is_small = Problem(delta="1 of the range", level=1, **widths).unit.epsilon >= _SMALL_GRID
    return "small grid" if is_small else None


def _by_problems(kind: Kind, arguments: Arguments) -> str:
    return "one problem" if "epsilon" in arguments or kind.has_own_arguments() else ACROSS_PROBLEMS


_POINTS = Game(defaults=_exact_adversary, variant=_by_adversary_or_grid)
_ALLOCATION = Game(group="allocation", defaults=_mixed_demand)

GAMES: dict[type, Game] = {
    envs.BatchEnv: Game(),
    envs.SearchEnv: _POINTS,
    envs.DiscreteSearch: replace(_POINTS, training=_HERE / "discrete.toml"),
    envs.ContinuousSearch: replace(_POINTS, training=_HERE / "continuous.toml", group="search, real actions"),
    envs.MultiSearch: replace(_POINTS, training=_HERE / "multi.toml"),
    envs.RelativeSearch: Game(_HERE / "relative.toml", defaults=_cheapest_parts, variant=_by_adversary),
    envs.PublicSearch: Game(_HERE / "public.toml", variant=_by_problems),
    envs.NoisySearch: Game(_HERE / "noisy.toml", defaults=_public_view),
    envs.BudgetAllocation: replace(_ALLOCATION, training=_HERE / "budget.toml"),
    envs.BudgetWorkload: replace(_ALLOCATION, training=_HERE / "workload.toml"),
}


def game_of(kind: Kind) -> Game:
    """The row of an environment's class. A class's own `training` and `group` replace the row's."""
    row = next(GAMES[parent] for parent in kind.__mro__ if parent in GAMES)
    own = {name: getattr(kind, name) for name in ("training", "group") if hasattr(kind, name)}
    return replace(row, **own)
