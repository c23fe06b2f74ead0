"""The ladder of the piece game: short problems first, and the run's own last.

    share of an attempt   0        0.2   0.3   0.4   0.5
    L ≤ 4 and δ = 1/L     |---------------------------------->   with 2 halvings, and with 3
    0 and 1 halvings      |---------------------------------->   these and the rest have the run's δ and L
    2 halvings                     |------------------------->
    3 halvings                           |------------------->
    the run's own                              |------------->
    8 halvings                                       |------->   so that it carries over to any ε

The halvings are those that two-phase makes of each of its parts. Each rung has the finest ε that two-phase
reaches with its queries, so there is little room to waste any. That is an aid, though no rung shows a move.
Where the parts are much wider than δ, the shortest problems have answers that mislead, and are left out.
"""

from dataclasses import replace
from fractions import Fraction
from typing import Any

from privgym.agents.games.ladders import Rung
from privgym.baselines.search.adversaries import ADVERSARIES, DEFAULT
from privgym.baselines.search.models import two_phase_queries
from privgym.envs import PieceSearch
from privgym.search.problem import Problem

_JOINS = {0: 0.0, 1: 0.0, 2: 0.2, 3: 0.3, 8: 0.5}  # By the number of halvings.
_JOINS_IF_WIDE = {2: 0.0, 3: 0.1, 8: 0.5}
_WIDE_PART = 1.5  # Times δ.
_OWN_JOINS = 0.4
_SMALL_HALVINGS = (2, 3)
_MOST_HALVINGS = 6  # A finer problem teaches nothing more, so the run's own is played with so many.


def _rung(problem: Problem, spare: int, joins: float, penalty: float) -> Rung:
    queries = max(two_phase_queries(problem) + spare, problem.bisections)
    changes: dict[str, Any] = {name: getattr(problem, name) for name in ("epsilon", "delta", "level")}
    return Rung(changes | {"queries": queries, "penalty": penalty}, joins)


def ladder(env: PieceSearch, adversary: str | None, seed: int) -> list[Rung]:
    """The rungs above. Only the run's own problem serves other adversaries, or a learner with coins."""
    if (
        env.rules.mask == "accurate"
        or adversary not in ("exact", "learned-policy", DEFAULT, *ADVERSARIES)
        or env.has_own_arguments()
    ):
        return [Rung({})]
    problem, penalty = env.problem, env.game.penalty
    spare = env.queries - two_phase_queries(problem)
    level = min(2 ** (problem.level.bit_length() - 1), 4)
    rungs = [
        _rung(
            Problem(Fraction(1, level << halvings), Fraction(1, level), level),
            0,
            0.0,
            penalty * level / problem.level,
        )
        for halvings in _SMALL_HALVINGS
    ]
    part = Fraction(1, problem.level << problem.open_rounds)
    for halvings, joins in (_JOINS if part < _WIDE_PART * problem.delta else _JOINS_IF_WIDE).items():
        epsilon = part / 2**halvings
        if epsilon <= problem.delta:
            rungs.append(_rung(replace(problem, epsilon=epsilon), max(spare, 0), joins, penalty))
    too_fine = max(problem.rounds - problem.open_rounds - _MOST_HALVINGS, 0)
    own = _rung(replace(problem, epsilon=problem.epsilon * 2**too_fine), spare, _OWN_JOINS, penalty)
    return rungs if own.changes in [rung.changes for rung in rungs] else [*rungs, own]
