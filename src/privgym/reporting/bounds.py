"""The bounds that a report lists for a problem, each with its meaning in words."""

import math
from typing import NamedTuple

from privgym.baselines.bounds import support_lower
from privgym.baselines.search.models import least_queries, model_of
from privgym.search.problem import Problem

_CLAIMS = {
    "lower": "No accurate and private strategy needs fewer.",
    "upper": "So many are enough.",
    "asymptote": "What the fewest queries grow like as ε → 0. It is no bound at this ε.",
    "other": "A lower bound that does not bind the strategies here.",
    "cover": "It is on the queries for a cover of L, which is privacy in the worst case.",
}
_XXY = "Xu, Xu and Yang (2021)"
_OWN = "privgym's own bound, not refereed"
_COUNTING = "The halvings that accuracy takes even with no privacy."
_SOURCES = {
    "sharper_lower": f"This is {_OWN}: only one late query in L may be near the target.",
    "xu_discrete": "Proposition 5.3 of Xu (2018): L times the halvings from δ down to ε.",
    "xu_lower": "Theorem 2.1 of Xu (2018).",
    "xu_upper": "Theorem 2.1 of Xu (2018), by Replicated Bisection, before any rounding up.",
    "leading_term": "Corollary 2.2 of Xu (2018).",
    "xxy_lower": f"From {_XXY}. In several dimensions, it is for learners that treat the axes separately.",
    "xxy_upper": f"From {_XXY}, who bisect in the open and then replicate.",
    "xxy_cover_lower": f"Theorem 2 of {_XXY}: no accurate strategy needs fewer.",
    "xxy_cover_upper": f"Theorem 2 of {_XXY}: guessing-bisection needs no more.",
    "fano_lower": "Fano's inequality: the bits to learn, over those that one noisy answer can carry.",
    "xxy_miss_lower": f"Theorem 3(2) of {_XXY}, for a learner that seldom misses by more than ε/2.",
    "xxy_miss_upper": f"Theorem 3(2) of {_XXY}, for a learner that seldom misses by more than ε/2.",
    "xxy_noisy_lower": f"Theorem 3(1) of {_XXY}, for a learner whose mean error is at most ε/2.",
    "xxy_noisy_upper": f"Theorem 3(1) of {_XXY}, for a learner whose mean error is at most ε/2.",
    "watched_lower": f"This is {_OWN}, for an adversary that sees only some queries.",
    "support_lower": _COUNTING,
    "bisections": _COUNTING,
}


class ExplainedBound(NamedTuple):
    """One row of a report's table of bounds."""

    title: str
    queries: float
    meaning: str


def explained_bounds(problem: Problem) -> list[ExplainedBound]:
    """The problem's bounds that say something.

    One says nothing outside its regime, or if it is below the queries that a search with no privacy needs.
    """
    trivial = min(support_lower(problem), least_queries(problem))
    rows = []
    for name, bound in model_of(problem).bounds.items():
        queries = bound.value(problem)
        if queries is not None and math.ceil(queries) >= trivial:
            meaning = f"{_CLAIMS[bound.kind]} {_SOURCES.get(name, '')}".strip()
            rows.append(ExplainedBound(bound.title, queries, meaning))
    return rows
