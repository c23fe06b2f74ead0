"""Plans that ask the same offsets in several pieces, and the strategy that follows one.

A piece is an interval between queries that the adversary has not ruled out. A comb cuts one piece into
several, its teeth, and then asks the same offset in each tooth. The responses decide which offset comes next,
so the adversary learns where in a tooth the target lies, but not in which tooth. strategies.py draws that.

A plan is a tree of two kinds of step, with None where the search stops. Positions are whole numbers of units.

    one piece          [=======================)
    Teeth((8, 16))     [=======|=======|=======)    all three teeth stay
    Split(4)           [===|===|===|===|===|===)
      then its left    [===)   [===)   [===)
      or its right         [===)   [===)   [===)

A Split of a lone piece is an ordinary query in the open, so plain bisection is a plan too. A lone piece may
also go on with a Round, which uses coins: see coin_combs.py.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import cast

from privgym.search.coin_rounds import Round
from privgym.search.problem import Problem
from privgym.search.public_strategy import Branch, Pieces, PublicStrategy


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """Ask `offset` in each piece that is longer, then go on with the target's side of all of them.

    A piece that is too short to be asked counts as a left side.
    """

    offset: int
    left: "Plan"
    right: "Plan"


@dataclass(frozen=True, eq=False, repr=False)
class Teeth:
    """Cut the only piece at these offsets, and keep all the teeth that this makes."""

    offsets: Sequence[int]
    then: "Plan"


Plan = Split | Teeth | Round | None


def halvings(width: int, rounds: int, then: Plan = None) -> Plan:
    """The plan that halves pieces `rounds` times, then follows `then`. 2^rounds must divide their `width`."""
    for done in range(rounds, 0, -1):
        then = Split(width >> done, then, then)
    return then


class Comb(PublicStrategy):
    """The strategy that follows a plan.

    Its memory is a tuple of groups, each with the indices of its pieces and the plan for them.

    Args:
        name: its name in results.
        problem: the problem that it is for.
        units: the length of [0, 1) in the plan's units.
        plan: what to ask.
        queries: the most queries that the plan asks.
    """

    planned_queries: int

    def __init__(self, name: str, problem: Problem, units: int, plan: Plan, queries: int) -> None:
        super().__init__(name, problem)
        self.units = units
        self.planned_queries = queries
        only_group = (0,)
        self.first_memory = ((only_group, plan),)

    def branches(self, pieces: Pieces, memory: Hashable) -> list[Branch]:
        groups = cast(tuple[tuple[tuple[int, ...], Plan], ...], memory)
        widths = [high - low for low, high in pieces]
        return [_follow(plan, group, [widths[index] for index in group]) for group, plan in groups]


def _follow(plan: Plan, group: tuple[int, ...], widths: list[int]) -> Branch:
    """The plan's next step that cuts any of a group's pieces, or a stop if there is none.

    The groups in the branch's memory index the pieces as they are after its cuts.
    """
    while plan is not None:
        if isinstance(plan, Round):
            return Branch(group, with_coins=plan)
        if isinstance(plan, Teeth):
            if cuts := tuple((group[0], offset) for offset in plan.offsets if offset < widths[0]):
                teeth = tuple(range(len(cuts) + 1))
                return Branch(group, cuts, memory=((teeth, plan.then),))
            plan = plan.then
        elif max(widths) <= plan.offset:
            plan = plan.left
        else:
            asked: list[tuple[int, int]] = []
            left: list[int] = []
            right: list[int] = []
            for index, width in zip(group, widths, strict=True):
                left.append(len(left) + len(right))
                if width > plan.offset:
                    asked.append((index, plan.offset))
                    right.append(left[-1] + 1)
            return Branch(group, tuple(asked), memory=((tuple(left), plan.left), (tuple(right), plan.right)))
    return Branch(group)
