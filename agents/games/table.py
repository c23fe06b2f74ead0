"""The table of games: all that training and the benchmark need to know of each environment.

An environment knows nothing of training. To train on a new one, add a row to `GAMES`. A subclass has the row
of its nearest parent that has one.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from privgym import envs
from privgym.agents.games import ladders, piece_ladder
from privgym.baselines.search.adversaries import DEFAULT
from privgym.baselines.search.planner import planned
from privgym.core.errors import PrivgymError
from privgym.core.importing import import_function
from privgym.envs.relative.layout import Layout, cheapest_layout
from privgym.search.problem import MOST_QUERIES, Problem

Arguments = dict[str, Any]
Kind = type[envs.BatchEnv[Any]]

ACROSS_PROBLEMS = "general"
"""The variant in which one agent learns many problems at once."""

HELP = {
    "little": "each action is one query, and nothing in the game says to replicate a search",
    "some": "the range comes cut into equal parts, shown so plainly that a one-line rule passes",
    "much": "the learner acts on public state and sees its own leak, so that even a random network can pass",
}
"""How much of the solution a game of search gives away, from the least to the most."""

_HERE = Path(__file__).parent
_LOW_LEVEL = 4  # Above it, the piece game needs longer attempts.
_SMALL_GRID = 1 / 64  # Down to this ε, bolder hyperparameters are faster. Below it, they pass less often.


def later(reference: str) -> Callable[..., Any]:
    """The function at "module:function". It is imported when it is first called, since it needs torch."""
    return lambda *arguments: import_function(reference)(*arguments)


_AUDITED = later("privgym.agents.training.evaluators:audited")


@dataclass(frozen=True)
class Game:
    """A row of the table. The defaults serve any game of search.

    Attributes:
        training: its TOML file of hyperparameters. Without one, it gets each algorithm's usual ones.
        group: the benchmark averages scores within a group. The same algorithms fit all of its problems.
        help: takes the environment's arguments, and gives its key in `HELP`, or None if it is not ranked.
        defaults: takes the environment's class, the run's problem, and the arguments that the user chose, the
            adversary's name among them. It returns them with the defaults of training filled in.
        variant: takes the class and those arguments, and names the variant in `training` that applies.
        evaluate: takes the policy, the run's environment and its seed after each rollout, and returns a
            `Progress`. By default it audits the greedy policy.
        ladder: gives the problems that the agent learns on, as `ladders.py` describes.
        algorithm: the "module:Class" that takes the tuned hyperparameters, if that is not PPO or MaskablePPO.
        policy: the same for its policy, if that is not a plain network.
        schedule: takes the model and the share of the cycle that has passed, before each update.
        rewards: takes the vector environment and the hyperparameters, and returns it with shaped rewards.
        whole_episodes: whether a rollout has as many updates as it takes to finish a search. The history then
            has the adversary's success.
        continues_episodes: whether episodes go on from one rollout to the next, and do not start afresh.
        lowers_queries: whether a run that is given no `queries` searches for the least that pass.
        keeps_latest: whether a run keeps its latest policy, and not its best.
    """

    training: Path | None = None
    group: str = "search, discrete actions"
    help: Callable[[Arguments], str | None] = lambda arguments: None
    defaults: Callable[[Kind, Problem | None, Arguments], Arguments] = lambda kind, problem, chosen: chosen
    variant: Callable[[Kind, Arguments], str | None] = lambda kind, arguments: None
    evaluate: Callable[..., Any] = _AUDITED
    ladder: Callable[[Any, str | None, int], list[ladders.Rung]] = ladders.own_problem
    algorithm: str | None = None
    policy: str | None = None
    schedule: Callable[[Any, float], None] = lambda model, share: None
    rewards: Callable[[Any, dict[str, Any]], Any] = lambda vec_env, hyperparameters: vec_env
    whole_episodes: bool = True
    continues_episodes: bool = False
    lowers_queries: bool = False
    keeps_latest: bool = False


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


def _coins_if_needed(kind: Kind, problem: Problem | None, chosen: Arguments) -> Arguments:
    """The same. With too few queries for any known deterministic strategy, keep the sampled mode accurate."""
    chosen = _exact_adversary(kind, problem, chosen)
    is_basic = problem and problem.model == "basic" and not kind.has_own_arguments()
    if problem and is_basic and "queries" in chosen and chosen["queries"] < planned(problem).planned_queries:
        return {"mask": "accurate"} | chosen
    return chosen


def _public_view(kind: Kind, problem: Problem | None, chosen: Arguments) -> Arguments:
    """Train in the public view, or in the learner's own if the user chose an adversary."""
    if chosen.get("adversary") in ("exact", *ladders.NETWORKS):
        raise PrivgymError("the noisy environment takes only learned-counts or a scripted adversary")
    return {"view": "own" if "adversary" in chosen else "public"} | chosen


def _mixed_demand(kind: Kind, problem: Problem | None, chosen: Arguments) -> Arguments:
    """Train on mixed demand. A user's own questions have no demand to choose."""
    return chosen if kind.has_own_arguments() or "workload" in chosen else {"demand": "mixed"} | chosen


def _by_adversary_or_level(kind: Kind, arguments: Arguments) -> str | None:
    if arguments.get("adversary") in ladders.NETWORKS:
        return "learned"
    return "large level" if arguments.get("level", 0) > ladders.SMALL_LEVEL else None


def _by_adversary_or_grid(kind: Kind, arguments: Arguments) -> str | None:
    if arguments.get("adversary") in (*ladders.NETWORKS, DEFAULT):
        return "learned"
    widths = {name: arguments[name] for name in ("epsilon", "low", "high") if name in arguments}
    is_small = Problem(delta="1 of the range", level=1, **widths).unit.epsilon >= _SMALL_GRID
    return "small grid" if is_small else None


def _by_mask_adversary_or_level(kind: Kind, arguments: Arguments) -> str | None:
    if arguments.get("mask") == "accurate":
        return "coins"
    if arguments.get("adversary") in (*ladders.NETWORKS, DEFAULT):
        return "learned"
    return "high level" if arguments.get("level", 0) > _LOW_LEVEL else None


def _by_problems(kind: Kind, arguments: Arguments) -> str:
    return "one problem" if "epsilon" in arguments or kind.has_own_arguments() else ACROSS_PROBLEMS


_POINTS = Game(help=lambda arguments: "little", defaults=_exact_adversary, variant=_by_adversary_or_grid)
_ALLOCATION = Game(
    group="allocation",
    defaults=_mixed_demand,
    evaluate=later("privgym.agents.training.evaluators:earnings"),
    whole_episodes=False,
)

GAMES: dict[type, Game] = {
    envs.BatchEnv: Game(),
    envs.SearchEnv: replace(_POINTS, help=Game.help),
    envs.DiscreteSearch: replace(_POINTS, training=_HERE / "discrete.toml"),
    envs.ContinuousSearch: replace(_POINTS, training=_HERE / "continuous.toml", group="search, real actions"),
    envs.MultiSearch: replace(_POINTS, training=_HERE / "multi.toml"),
    envs.PieceSearch: Game(
        _HERE / "pieces.toml",
        help=lambda arguments: "little",
        defaults=_coins_if_needed,
        variant=_by_mask_adversary_or_level,
        evaluate=later("privgym.agents.training.evaluators:pieces"),
        ladder=piece_ladder.ladder,
        algorithm="privgym.agents.training.every_target:EveryTarget",
        policy="privgym.agents.training.pieces_policy:PiecesPolicy",
        schedule=lambda model, share: setattr(model, "share", share),
    ),
    envs.RelativeSearch: Game(
        _HERE / "relative.toml",
        help=lambda arguments: "some",
        defaults=_cheapest_parts,
        variant=_by_adversary_or_level,
        evaluate=later("privgym.agents.training.evaluators:relative"),
        ladder=ladders.coarse_relative,
    ),
    envs.PublicSearch: Game(
        _HERE / "public.toml",
        help=lambda arguments: "much",
        variant=_by_problems,
        evaluate=later("privgym.agents.training.evaluators:public"),
        policy="privgym.agents.training.lean_policy:DistinctRowsPolicy",
        whole_episodes=False,
        lowers_queries=True,
    ),
    envs.NoisySearch: Game(
        _HERE / "noisy.toml",
        help=lambda arguments: "much" if arguments.get("view") == "public" else "little",
        defaults=_public_view,
        evaluate=later("privgym.agents.training.evaluators:noisy"),
        whole_episodes=False,
    ),
    envs.BudgetAllocation: replace(
        _ALLOCATION,
        training=_HERE / "budget.toml",
        rewards=later("privgym.agents.training.shaping:offset_rewards"),
    ),
    envs.BudgetWorkload: replace(
        _ALLOCATION,
        training=_HERE / "workload.toml",
        rewards=later("privgym.agents.training.shaping:priced_rewards"),
        keeps_latest=True,  # Late policies differ by less than the validation's noise.
    ),
}


def game_of(kind: Kind, variant: str | None = None) -> Game:
    """The row of an environment's class, for one variant of training.

    A subclass's own `training` and `group` replace those of its parent's row. If it changes the rules of a
    search, its parent's help, evaluator and ladder no longer hold, so it is audited as it plays.
    """
    row = next(GAMES[parent] for parent in kind.__mro__ if parent in GAMES)
    row = replace(row, **{name: getattr(kind, name) for name in ("training", "group") if hasattr(kind, name)})
    if variant == ACROSS_PROBLEMS:
        evaluate = later("privgym.agents.training.evaluators:across_problems")
        return replace(row, evaluate=evaluate, ladder=ladders.many_problems, lowers_queries=False)
    if kind not in GAMES and issubclass(kind, envs.AuditedEnv) and not kind.has_valid_shortcuts():
        return replace(
            row,
            help=Game.help,
            evaluate=_AUDITED,
            ladder=ladders.own_problem,
            whole_episodes=True,
            lowers_queries=False,
        )
    return row
