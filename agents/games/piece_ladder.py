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
from privgym.core.numbers import floor_log2
from privgym.envs import PieceSearch
from privgym.search.problem import Problem

_JOINS = {0: 0.0, 1: 0.0, 2: 0.2, 3: 0.3, 8: 0.5}  # By the number of halvings.
_JOINS_IF_WIDE = {2: 0.0, 3: 0.1, 8: 0.5}
_WIDE_PART = 1.5  # Times δ.
_OWN_JOINS = 0.4
_SMALL_HALVINGS = (2, 3)
_MOST_SMALL_LEVEL = 4
_MOST_HALVINGS = 6  # A finer problem teaches nothing more, so the run's own is played with so many.


def _rung(problem: Problem, *, spare: int, joins: float, penalty: float) -> Rung:
    """A rung with two-phase's queries and so many to spare, which joins at that share of an attempt."""
    queries = max(two_phase_queries(problem) + spare, problem.bisections)
    changes: dict[str, Any] = {name: getattr(problem, name) for name in ("epsilon", "delta", "level")}
    return Rung(changes | {"queries": queries, "penalty": penalty}, joins)


def _small_rungs(level: int, penalty: float) -> list[Rung]:
    """The top line above, for a run with this L and this penalty.

    Their L is the run's, rounded down to a power of two so that even cuts alone make the parts, and at most
    4. The penalty shrinks with L, so that a leak of 1/L costs the same as in the run's own problem.
    """
    small = min(2 ** floor_log2(Fraction(level)), _MOST_SMALL_LEVEL)
    part = Fraction(1, small)
    problems = (Problem(part / 2**halvings, delta=part, level=small) for halvings in _SMALL_HALVINGS)
    return [_rung(each, spare=0, joins=0.0, penalty=penalty * small / level) for each in problems]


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
    rungs = _small_rungs(problem.level, penalty)
    part = Fraction(1, problem.level << problem.open_rounds)
    for halvings, joins in (_JOINS if part < _WIDE_PART * problem.delta else _JOINS_IF_WIDE).items():
        epsilon = part / 2**halvings
        if epsilon <= problem.delta:
            coarse = replace(problem, epsilon=epsilon)
            rungs.append(_rung(coarse, spare=max(spare, 0), joins=joins, penalty=penalty))
    too_fine = max(problem.rounds - problem.open_rounds - _MOST_HALVINGS, 0)
    played = replace(problem, epsilon=problem.epsilon * 2**too_fine)
    own = _rung(played, spare=spare, joins=_OWN_JOINS, penalty=penalty)
    return rungs if own.changes in [rung.changes for rung in rungs] else [*rungs, own]
