"""The audit in several dimensions."""

import math
from fractions import Fraction

from privgym.auditing.auditor import Auditor
from privgym.auditing.certificate import Certificate, certify
from privgym.search.product import Product
from privgym.search.public_strategy import CachedStrategy


class ProductAuditor(Auditor):
    """A strategy that searches one axis after another is certified by multiplying its axes' certificates."""

    def _certificate(self, most_states: int) -> Certificate | None:
        if not isinstance(self.strategy, Product):
            return None
        factors = self.strategy.factors
        proofs = [proof for factor in factors if (proof := certify(CachedStrategy(factor), most_states))]
        if len(proofs) < len(factors):
            return None
        queries, accuracies, leaks, _, leaves, states, roundings, _, paths = zip(*proofs, strict=True)
        accuracy = Fraction(math.prod(accuracies))
        leak = Fraction(math.prod(leaks))
        passed = accuracy == 1 and leak * self.problem.level <= 1
        return Certificate(
            queries=sum(queries),
            accuracy=accuracy,
            leak=leak,
            passed=passed,
            leaves=math.prod(leaves),
            states=sum(states),
            rounding=sum(roundings),
            coin_paths=math.prod(paths),
        )
