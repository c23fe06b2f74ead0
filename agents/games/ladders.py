"""Ladders: the problems that an agent learns on, where those are not the run's own.

A ladder is a function of the run's environment, its adversary's name and its seed, and returns rungs. Every
rung has the run's observation and action spaces. The agent is always evaluated on the run's own problem.
"""

from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

from privgym.baselines.search.adversaries import ADVERSARIES, DEFAULT
from privgym.baselines.search.models import two_phase_queries
from privgym.baselines.search.reference import HELD_OUT, at_fine_epsilon
from privgym.core.streams import stream
from privgym.envs import RelativeSearch
from privgym.envs.relative.rules import RelativeRules
from privgym.search.problem import MOST_CELLS, MOST_QUERIES, Problem

NETWORKS = ("learned-policy", "learned-sequence")
"""The adversaries that are neural networks."""

SMALL_LEVEL = 16
"""Up to this L, the relative game is learned at its own level from the start."""

_COARSE_ROUNDS = 2
_LOWER_LEVELS = {4: 0.0, 8: 0.2, 16: 0.4}  # Each with the share of a cycle after which it joins.
_OWN_LEVEL_JOINS = 0.6


class Rung(NamedTuple):
    """One problem of a ladder."""

    changes: dict[str, Any]
    """To the arguments of the run's environment."""
    joins: float = 0.0
    """The share of a cycle of training after which it is played. The first rung is played from the start."""


def own_problem(env: Any, adversary: str | None, seed: int) -> list[Rung]:
    """The run's own problem alone."""
    return [Rung({})]


def one_region(rules: RelativeRules, rounds: int) -> RelativeRules:
    """The relative game on one region, with so many halvings of each part and as many queries to spare."""
    layout = rules.layout._replace(forced=0, rounds=rounds)
    delta = rules.problem.delta * 2**rules.layout.forced
    problem = Problem(min(Fraction(1, layout.cells), delta), delta, layout.level)
    spare = rules.queries - rules.layout.replication_queries()
    queries = max(int(layout.replication_queries() + spare), problem.bisections)
    return RelativeRules(problem, min(queries, MOST_QUERIES), layout)


def coarser(rules: RelativeRules, most_rounds: int) -> RelativeRules:
    """The same relative game under the same prior, with at most so many halvings of each part."""
    if rules.layout.rounds <= most_rounds:
        return rules
    layout = rules.layout._replace(rounds=most_rounds)
    spare = rules.queries - rules.layout.replication_queries()
    problem = replace(rules.problem, epsilon=Fraction(1, layout.cells))
    return RelativeRules(problem, max(int(layout.replication_queries() + spare), problem.bisections), layout)


def can_rescale(env: RelativeSearch) -> bool:
    """Whether the same game exists at other ε: a region holds a group, and its arguments are privgym's."""
    return env.rules.layout.parts >= env.rules.layout.level and not env.has_own_arguments()


def coarse_relative(env: RelativeSearch, adversary: str | None, seed: int) -> list[Rung]:
    """The relative game with two halvings of each part.

    No observation depends on ε, or on the forced halvings. So one region teaches all that a policy needs, in
    episodes that are many times shorter. Under a prior the regions differ, so all are kept.

    A wasted query costs 1/L of a halving, which at a large L is lost in the noise. There the agent starts at
    lower levels on the same parts. Its observations are relative to L, so what it learns carries over.

    A saved adversary and a user's function are made for the run's problem, so the agent learns on that one
    against them. So it does against a network that can resolve that ε, whose file is then for that problem.
    """
    rules = env.rules
    if adversary in NETWORKS:
        is_coarse = rules.problem.epsilon < Fraction(1, MOST_CELLS)
    else:
        is_coarse = adversary in ("exact", DEFAULT, *ADVERSARIES)
    if not (is_coarse and can_rescale(env)):
        return [Rung({})]
    coarse = (coarser if rules.problem.prior else one_region)(rules, _COARSE_ROUNDS)
    if rules.problem.level <= SMALL_LEVEL or adversary in NETWORKS:
        return [_rung_of(coarse, 0.0)]
    lower = [_rung_of(_at_level(rules, level), joins) for level, joins in _LOWER_LEVELS.items()]
    return [*lower, _rung_of(coarse, _OWN_LEVEL_JOINS)]


def _at_level(rules: RelativeRules, level: int) -> RelativeRules:
    """The coarse game on as many parts, with a lower L and replication's queries."""
    layout = rules.layout._replace(forced=0, rounds=_COARSE_ROUNDS, level=level)
    problem = Problem(Fraction(1, layout.cells), Fraction(1, layout.parts), level)
    return RelativeRules(problem, int(layout.replication_queries()), layout)


def _rung_of(rules: RelativeRules, joins: float) -> Rung:
    names = ("epsilon", "delta", "level", "low", "high", "prior")
    return Rung({name: getattr(rules.problem, name) for name in names} | {"queries": rules.queries}, joins)


def many_problems(env: Any, adversary: str | None, seed: int) -> list[Rung]:
    """The public game, with a random problem in each episode."""
    return [Rung({"problems": random_problems("training", seed, 20_000)})]


def random_problems(purpose: str, seed: int, count: int) -> list[dict[str, Any]]:
    """Random problems with L from 2 to 8. About half allow two-phase's queries, and the rest up to L fewer.

    The held-out reference problems are never among them, at their own ε or at 2⁻³².

    Args:
        purpose: names the random stream, which keeps training and validation apart.
        seed: of that stream.
        count: how many to draw.

    Returns:
        The argument `problems` of the public environment.
    """
    random = stream(purpose, seed)
    problems: list[dict[str, Any]] = []
    held_out = {*HELD_OUT, *map(at_fine_epsilon, HELD_OUT)}
    while len(problems) < count:
        level = int(random.integers(2, 9))
        most_doublings = 7 if random.random() < 0.1 else 3.6
        windows = int(level * 2 ** random.uniform(0, most_doublings))  # 1/δ.
        candidates = (  # For 1/ε: a multiple of 1/δ, a power of two just above it, or one up to 2⁴⁰.
            windows * int(2 ** random.uniform(0, 5.5)),
            2 ** int(windows.bit_length() + random.integers(5)),
            2 ** int(random.integers(windows.bit_length(), 41)),
        )
        cells = candidates[random.choice(3, p=(0.6, 0.3, 0.1))]
        problem = Problem(Fraction(1, cells), Fraction(1, windows), level)
        saving = int(random.random() < 0.5) * int(1 + level * random.random() ** 3)
        queries = two_phase_queries(problem) - saving
        if problem not in held_out and queries >= problem.bisections:
            problems.append({**problem.to_json(), "queries": queries})
    return problems
