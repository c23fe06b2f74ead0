"""The relative game's untrained baseline, which shows how much of the answer its observations hold."""

import numpy as np

from privgym.core.numbers import Masks, Observations
from privgym.envs.relative.layout import cheapest_layout
from privgym.envs.relative.rules import FINEST, GROUP, PART_FEATURES, SHARED_FEATURES, RelativeRules
from privgym.envs.relative.strategy import RelativeAgent
from privgym.search.problem import Problem, read_queries
from privgym.search.units import for_any_range

NAME = "one-line-rule"


def first_lagging_part(observation: Observations, mask: Masks | None = None) -> int:
    """In the learner's smallest group of at least L parts, name the first part that is not the finest.

    A group has at least L parts where its mark, L/(L + size), is at most 1/2.
    """
    group, finest = observation[:-SHARED_FEATURES].reshape(PART_FEATURES, -1)[[GROUP, FINEST]]
    return int(np.argmax(2 * (group >= group[group <= 0.5].max()) - finest))


@for_any_range
def one_line_rule(problem: Problem) -> RelativeAgent:
    """That rule as a strategy, with the parts and the queries that `privgym train` gives an agent.

    Raises:
        PrivgymError: if the relative game cannot play the problem.
    """
    if problem.model != "prior":
        problem.check_basic(NAME)
    layout = cheapest_layout(problem)
    rules = RelativeRules(problem, read_queries(problem, int(layout.replication_queries())), layout)
    agent = RelativeAgent(NAME, rules, first_lagging_part)
    agent.description = f"untrained, {rules.description}"
    return agent
