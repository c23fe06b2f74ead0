"""Strategies in several dimensions that search one axis after another."""

import math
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
    """One public strategy for each axis, in turn. Its leak and its accuracy are the products of theirs.

    `factors` holds those strategies, in the order of the axes. The other arguments are a Strategy's.
    """

    def __init__(
        self, name: str, problem: Problem, factors: Sequence[PublicStrategy], description: str = ""
    ) -> None:
        super().__init__(name, problem, description)
        self.factors = factors
        self.planned_queries = sum(each.planned_queries or 0 for each in factors)

    def play(self, ask: Ask, coins: Coins) -> tuple[float, ...]:
        return tuple(each.play(partial(ask, axis=axis), coins) for axis, each in enumerate(self.factors))

    def posterior(self, queries: tuple[float, ...]) -> list[Piece] | None:
        """The product of the axes' posteriors."""
        sent = list(zip(queries[::2], queries[1::2], strict=True))  # Each axis, with its query.
        sides = [
            factor.posterior(tuple(query for asked_axis, query in sent if asked_axis == axis)) or []
            for axis, factor in enumerate(self.factors)
        ]
        boxes = (tuple(zip(*pieces, strict=True)) for pieces in product(*sides))
        return [Piece(low, high, math.prod(densities)) for low, high, densities in boxes] or None
