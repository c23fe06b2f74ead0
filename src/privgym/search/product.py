"""Strategies in several dimensions that search one axis after another."""

from collections.abc import Sequence
from functools import partial
from itertools import product

from privgym.search.coins import Coins
from privgym.search.oracles import Ask
from privgym.search.problem import Problem
from privgym.search.public_strategy import PublicStrategy
from privgym.search.strategy import Strategy
from privgym.search.windows import Piece


class Product(Strategy):
    """One public strategy for each axis, in turn. Its leak and its accuracy are the products of theirs."""

    def __init__(
        self, name: str, problem: Problem, factors: Sequence[PublicStrategy], description: str = ""
    ) -> None:
        super().__init__(name, problem, description)
        self.factors, self.planned_queries = factors, sum(each.planned_queries or 0 for each in factors)

    def play(self, ask: Ask, coins: Coins) -> tuple[float, ...]:
        return tuple(each.play(partial(ask, axis=axis), coins) for axis, each in enumerate(self.factors))

    def posterior(self, queries: tuple[float, ...]) -> list[Piece] | None:
        sides = []
        for axis, factor in enumerate(self.factors):
            own = tuple(
                query for asked, query in zip(queries[::2], queries[1::2], strict=True) if asked == axis
            )
            sides.append(factor.posterior(own) or [])
        boxes = (tuple(zip(*pieces, strict=True)) for pieces in product(*sides))
        return [Piece(low, high, 1.0) for low, high, _ in boxes] or None
