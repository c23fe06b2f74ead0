"""The fewest queries of the accurate and private strategies that are known to fit a set of actions.

Training cannot find what the actions cannot express. These counts let `privgym train` say so beforehand. They
are upper bounds: a strategy that nobody has written down may need fewer.
"""

import math
from fractions import Fraction

from privgym.baselines.search.models import STRATEGIES
from privgym.core.errors import PrivgymError
from privgym.core.numbers import ceil_log2
from privgym.envs.search.rules import GridRules, Rules
from privgym.search.strategy import Strategy

_PRIVATE = ("planned", "two-phase", "replicated-bisection")
_TARGETS = (0.0, 0.309, 0.618, 0.927)  # A strategy fits if its runs on these do.


def _fits(strategy: Strategy, rules: Rules) -> bool:
    try:
        for target in _TARGETS:
            for query in strategy.run(target.__ge__).queries:
                rules.action_for(query)
    except PrivgymError:
        return False
    return True


def fewest_scripted(rules: Rules) -> float:
    """The queries of the best private scripted strategy that fits these rules, or infinity if none does."""
    strategies = (STRATEGIES[name](rules.problem) for name in _PRIVATE)
    return min((each.planned_queries or 0 for each in strategies if _fits(each, rules)), default=math.inf)


def fewest_on_grid(rules: GridRules) -> float:
    """The same on a grid, where two more strategies always fit the midpoints.

    One asks every point. The other halves in the open, and then replicates in a power of two of parts that
    are whole cells, and at least δ wide.
    """
    problem = rules.problem
    counts: list[float] = [rules.cells - 1]
    hidden = ceil_log2(Fraction(problem.level))
    for halvings in range(hidden, problem.bisections + 1):
        if rules.cells >> halvings >= problem.delta * rules.cells:
            rounds = ceil_log2(Fraction(rules.cells, 2**halvings))
            counts.append(halvings - hidden + 2**hidden * (1 + rounds) - 1)
    return min(*counts, fewest_scripted(rules) if rules.mask == "all" else math.inf)
