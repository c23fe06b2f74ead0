"""Bounds on the least number of queries that an accurate and private strategy needs.

Each is a function of a `Problem`, and gives None outside the regime in which it is proved. Logarithms are
base 2. Xu is Xu (2018), and XXY is Xu, Xu and Yang (2021). docs/theory.md has the formulas, and the proofs of
the bounds that are our own. The formulas are for [0, 1), so ε and δ count as shares of the range. All but
`support_lower` and those on the cover assume a uniform prior.
"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import wraps
from itertools import count
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar, cast

from privgym.core.errors import PrivgymError
from privgym.core.numbers import MOST_ROUNDING, ceil_log2, floor_log2
from privgym.search.problem import Problem

P = ParamSpec("P")
T = TypeVar("T")


def _for_uniform_prior(
    bound: Callable[Concatenate[Problem, P], T],
) -> Callable[Concatenate[Problem, P], T | None]:
    """Make a formula for [0, 1) serve any range, and give None under a prior."""

    @wraps(bound)
    def on_any_range(problem: Problem, *arguments: P.args, **options: P.kwargs) -> T | None:
        return None if problem.prior else bound(problem.unit, *arguments, **options)

    return cast(Callable[Concatenate[Problem, P], T | None], on_any_range)


def _ratio(problem: Problem) -> Fraction:
    return problem.delta / problem.epsilon


def _in_xu_regime(problem: Problem) -> bool:
    return _ratio(problem) >= 4 and problem.delta * problem.level < 1


def _has_nested_cells(problem: Problem) -> bool:
    return (1 / problem.delta).denominator == _ratio(problem).denominator == 1


def binary_entropy(probability: float) -> float:
    """h(p), in bits."""
    if not 0 <= probability <= 1:
        raise PrivgymError(f"a probability must be between 0 and 1, not {probability!r}")
    return -sum(p * math.log2(p) for p in (probability, 1 - probability) if p)


@_for_uniform_prior
def leading_term(problem: Problem) -> float:
    """L·log(1/ε), Xu's Corollary 2.2. An asymptote as ε → 0, and no bound at a fixed ε."""
    return problem.level * math.log2(1 / problem.epsilon)


@_for_uniform_prior
def xu_upper(problem: Problem) -> float | None:
    """Xu's Theorem 2.1 as printed, without ceilings."""
    if not _in_xu_regime(problem):
        return None
    return problem.level * (math.log2(1 / problem.epsilon) - math.log2(problem.level) + 1) - 1


@_for_uniform_prior
def xu_lower(problem: Problem) -> float | None:
    """Xu's Theorem 2.1. It is negative, and so says nothing, until δ/ε is about 3,100."""
    if not _in_xu_regime(problem):
        return None
    loss = math.log2(2 / problem.delta) + 3 * math.log2(math.log2(_ratio(problem)))
    return problem.level * (math.log2(1 / problem.epsilon) - loss)


@_for_uniform_prior
def xu_localized(problem: Problem, error_rate: float = 0.0) -> float | None:
    """Xu's Lemma 5.4: a lower bound on the mean number of queries in the target's own δ-cell."""
    if not (problem.model == "basic" and _has_nested_cells(problem)) or _ratio(problem) == 1:
        return None
    return (1 - error_rate) * math.log2(_ratio(problem)) - binary_entropy(error_rate)


@_for_uniform_prior
def xu_discrete(problem: Problem, error_rate: float = 0.0) -> float | None:
    """Xu's Proposition 5.3: a lower bound for a learner that errs at the given rate."""
    localized = xu_localized(problem, error_rate)
    return None if localized is None or problem.delta * problem.level == 1 else problem.level * localized


@_for_uniform_prior
def xxy_lower(problem: Problem) -> float | None:
    """XXY's lower bound. In several dimensions it is for learners that treat the axes separately."""
    whole, dimensions = problem.axis_level, problem.dimensions
    if _ratio(problem) < 2:
        return None
    level = whole if whole**dimensions == problem.level else problem.level ** (1 / dimensions)
    open_rounds = floor_log2(1 / (Fraction(level) * problem.delta))
    return dimensions * (open_rounds + level * (math.log2(_ratio(problem)) - 2) - 1)


@_for_uniform_prior
def xxy_upper(problem: Problem) -> float | None:
    """XXY's upper bound."""
    if _ratio(problem) < 2:
        return None
    return problem.dimensions * (
        problem.open_rounds + problem.axis_level * (ceil_log2(_ratio(problem)) + 2) - 1
    )


@_for_uniform_prior
def xxy_cover_lower(problem: Problem) -> int | None:
    """XXY's Theorem 2: a lower bound on the queries for a cover of L, which is privacy in the worst case."""
    if _ratio(problem) < 2:
        return None
    level = problem.level
    return max(problem.bisections + max(level - 8, 0), ceil_log2(_ratio(problem)) + 2 * level - 4)


@_for_uniform_prior
def xxy_cover_upper(problem: Problem) -> int | None:
    """The upper bound of XXY's Theorem 2, which `guessing-bisection` meets."""
    if _ratio(problem) < 2:
        return None
    return max(problem.bisections + problem.level, ceil_log2(_ratio(problem)) + 2 * problem.level)


def near_queries(ratio: Fraction) -> Fraction:
    """ρ: the least of j + ratio/2ʲ over whole j. At a power of two it is log(ratio) + 1.

    With the ratio δ/ε, an accurate search averages about this many queries within δ/2 of the target.
    """
    halvings = floor_log2(ratio)
    return halvings + ratio / Fraction(2) ** halvings


def _late_near_queries(problem: Problem) -> Iterator[tuple[int, Fraction]]:
    """For each k, how many queries after the first k must on average be within δ/2 of the target, if any."""
    for skipped in count():
        if (near := near_queries(_ratio(problem)) - problem.delta * 2**skipped) <= 0:
            return
        yield skipped, near


@_for_uniform_prior
def sharper_lower(problem: Problem) -> int:
    """Our own lower bound, not refereed. It is exact where δ/ε and 1/(Lδ) are powers of two.

    An adversary who skips the first k queries and guesses one of the others at random succeeds as often as
    those are near the target. So only one in L of them may be.
    """
    needed = (skipped + problem.level * near for skipped, near in _late_near_queries(problem))
    return math.ceil(max(needed, default=0))


def leak_lower(problem: Problem, queries: int) -> float:
    """A lower bound on the leak of any accurate strategy with so many queries, by the same argument."""
    problem = problem.unit
    if problem.prior:
        raise PrivgymError(f"leak_lower holds for a uniform prior, not for {problem}")
    problem.check_queries(queries)
    shares = (
        near / (queries - skipped) for skipped, near in _late_near_queries(problem) if skipped < queries
    )
    return float(max([problem.delta, *shares]))


def support_lower(problem: Problem) -> int:
    """⌈log(s/ε)⌉, where s is the length on which the prior has mass. It holds with or without privacy.

    n queries lead to at most 2ⁿ estimates, each of which serves a length ε.
    """
    if problem.prior is None:
        return problem.bisections
    cells = problem.prior.sure_room() / problem.unit.epsilon
    return ceil_log2(Fraction(max(cells - MOST_ROUNDING, 1)))


def _noisy_constants(problem: Problem) -> tuple[float, float, float, float]:
    """XXY's c₁ to c₄. The second is the capacity of one response, in bits."""
    noise = float(problem.noise)
    return (
        (1 - 2 * noise) * math.log2((1 - noise) / noise),
        1 - binary_entropy(noise),
        (0.5 - noise) ** 2 * math.log2(math.e),
        -math.log2(4 * noise * (1 - noise)) / 2,
    )


def _in_noisy_regime(problem: Problem) -> bool:
    return problem.noise > 0 and _ratio(problem) >= 4


def xxy_noisy_lower(problem: Problem) -> float | None:
    """XXY's Theorem 3(1), for a learner whose mean error is at most ε/2."""
    if not _in_noisy_regime(problem):
        return None
    _, capacity, _, _ = _noisy_constants(problem)
    bits = max(problem.level * math.log2(_ratio(problem) / 16), math.log2(1 / (8 * problem.epsilon)))
    return bits / (2 * capacity)


def xxy_noisy_upper(problem: Problem) -> float | None:
    """The upper bound of XXY's Theorem 3(1)."""
    if not _in_noisy_regime(problem):
        return None
    _, _, c3, c4 = _noisy_constants(problem)
    bits = math.log2(1 / problem.epsilon) + problem.level * math.log2(64 * _ratio(problem))
    return (14 / c3 + 7 / c4) * bits


def xxy_miss_lower(problem: Problem) -> float | None:
    """XXY's Theorem 3(2), for a learner that misses with probability at most 1/M = 1 − accuracy."""
    if not _in_noisy_regime(problem):
        return None
    c1, capacity, _, _ = _noisy_constants(problem)
    bits = max(problem.level * math.log2(_ratio(problem) / 8), math.log2(1 / (4 * problem.epsilon)))
    odds = 1 / (1 - problem.accuracy)
    return max(bits / (2 * capacity), problem.level * math.log2(odds / 8) / (2 * c1))


def xxy_miss_upper(problem: Problem) -> float | None:
    """The upper bound of XXY's Theorem 3(2)."""
    if not _in_noisy_regime(problem):
        return None
    _, _, c3, c4 = _noisy_constants(problem)
    odds = 1 / (1 - problem.accuracy)
    bits = math.log2(1 / problem.epsilon) + problem.level * math.log2(12 * odds * _ratio(problem))
    return (8 / c3 + 7 / c4) * bits


@_for_uniform_prior
def fano_lower(problem: Problem) -> float:
    """Fano's inequality over the capacity of a noisy response. It holds with or without privacy."""
    bits = float(problem.accuracy) * math.log2(1 / problem.epsilon) - binary_entropy(float(problem.accuracy))
    return bits / (1 - binary_entropy(float(problem.noise)))


@_for_uniform_prior
def watched_lower(problem: Problem) -> int | None:
    """Our own lower bound under partial watching, not refereed."""
    if not _has_nested_cells(problem):
        return None
    needed = problem.level * math.log2(_ratio(problem))
    return next(n for n in count(1) if n >= needed * (1 - float(1 - problem.watched) ** n))


class Bound(NamedTuple):
    """A bound as tables and figures show it."""

    title: str
    kind: str
    """Either "lower", "upper", "asymptote", "cover" for one on privacy in the worst case, or "other" for any
    other that does not bind the strategies here."""
    regime: str
    """Where it holds, in words."""
    value: Callable[[Problem], float | None]


_XU, _XXY, _NESTED = "ε ≤ δ/4 and δ < 1/L", "2ε ≤ δ", "1/δ and δ/ε are whole"
BASIC = {
    "sharper_lower": Bound("sharper lower", "lower", "", sharper_lower),
    "xu_discrete": Bound("Xu discrete lower", "lower", f"ε < δ < 1/L, and {_NESTED}", xu_discrete),
    "xxy_lower": Bound("XXY lower", "lower", _XXY, xxy_lower),
    "xu_lower": Bound("Xu lower", "lower", _XU, xu_lower),
    "xxy_upper": Bound("XXY upper", "upper", _XXY, xxy_upper),
    "xu_upper": Bound("Xu upper", "upper", _XU, xu_upper),
    "leading_term": Bound("L·log(1/ε)", "asymptote", "", leading_term),
    "xxy_cover_lower": Bound("XXY cover lower", "cover", _XXY, xxy_cover_lower),
    "xxy_cover_upper": Bound("XXY cover upper", "cover", _XXY, xxy_cover_upper),
}
_BISECTIONS = Bound("d·⌈log(1/ε)⌉", "lower", "", lambda problem: problem.bisections)
NOISY = {
    "fano_lower": Bound("Fano lower", "lower", "", fano_lower),
    "xxy_miss_lower": Bound("XXY lower", "lower", "4ε ≤ δ", xxy_miss_lower),
    "xxy_miss_upper": Bound("XXY upper", "upper", "4ε ≤ δ", xxy_miss_upper),
    "xxy_noisy_lower": Bound("XXY lower *", "other", "4ε ≤ δ", xxy_noisy_lower),
    "xxy_noisy_upper": Bound("XXY upper *", "upper", "4ε ≤ δ", xxy_noisy_upper),
}
UNDER_PRIOR = {"support_lower": Bound("⌈log(support/ε)⌉", "lower", "", support_lower)}
WATCHED = {
    "bisections": _BISECTIONS._replace(title="⌈log(1/ε)⌉"),
    "watched_lower": Bound("watched lower", "lower", _NESTED, watched_lower),
}
SEVERAL_DIMENSIONS = {
    "bisections": _BISECTIONS,
    "xxy_lower": Bound("XXY lower *", "other", _XXY, xxy_lower),
    "xxy_upper": BASIC["xxy_upper"],
}
