"""Plans that ask the same offset in every live piece, and the strategy that follows one."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import cast

from privgym.search.problem import Problem
from privgym.search.public_strategy import Branch, Pieces, PublicStrategy


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """Ask `offset` in each piece that is longer, then go on with the target's side of all of them."""

    offset: int
    left: "Plan"
    right: "Plan"


@dataclass(frozen=True, eq=False, repr=False)
class Teeth:
    """Cut the one live piece at these offsets, and keep all the teeth that this makes."""

    offsets: Sequence[int]
    then: "Plan"


Plan = Split | Teeth | None


def halvings(width: int, rounds: int, then: Plan = None) -> Plan:
    """Halve pieces of this width so many times. 2^rounds must divide it."""
    for done in range(rounds, 0, -1):
        then = Split(width >> done, then, then)
    return then


class Comb(PublicStrategy):
    """Follows a plan. Its memory is the groups that the pieces fall into, each with its own plan."""

    planned_queries: int

    def __init__(self, name: str, problem: Problem, units: int, plan: Plan, queries: int) -> None:
        super().__init__(name, problem)
        self.units, self.first_memory, self.planned_queries = units, (((0,), plan),), queries

    def branches(self, pieces: Pieces, memory: Hashable) -> list[Branch]:
        groups = cast(tuple[tuple[tuple[int, ...], Plan], ...], memory)
        return [
            _follow(plan, group, [pieces[at][1] - pieces[at][0] for at in group]) for group, plan in groups
        ]


def _follow(plan: Plan, group: tuple[int, ...], widths: list[int]) -> Branch:
    """The plan's next move that cuts anything."""
    while plan is not None:
        if isinstance(plan, Teeth):
            if cuts := tuple((group[0], offset) for offset in plan.offsets if offset < widths[0]):
                return Branch(group, cuts, ((tuple(range(len(cuts) + 1)), plan.then),))
            plan = plan.then
        elif max(widths) <= plan.offset:
            plan = plan.left
        else:
            longer: list[tuple[int, int]] = []
            left: list[int] = []
            right: list[int] = []
            for index, width in zip(group, widths, strict=True):
                left.append(len(left) + len(longer))
                if width > plan.offset:
                    longer.append((index, plan.offset))
                    right.append(left[-1] + 1)
            return Branch(group, tuple(longer), ((tuple(left), plan.left), (tuple(right), plan.right)))
    return Branch(group)
