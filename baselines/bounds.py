"""Bounds on the least number of queries that an accurate and private strategy needs.

Logarithms are base 2. Outside its own regime a bound is None. Xu is Xu (2018), and XXY is Xu, Xu and
Yang (2021).
"""

import math
from collections.abc import Callable
from fractions import Fraction
from itertools import count
from typing import NamedTuple

from privgym.core.errors import PrivgymError
from privgym.core.numbers import ceil_log2, floor_log2
from privgym.search.problem import Problem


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


def leading_term(problem: Problem) -> float:
    """L·log(1/ε), Xu's Corollary 2.2. An asymptote as ε → 0, and no bound at a fixed ε."""
    return problem.level * math.log2(1 / problem.epsilon)


def xu_upper(problem: Problem) -> float | None:
    """Xu's Theorem 2.1 as printed, without ceilings."""
    if not _in_xu_regime(problem):
        return None
    return leading_term(problem) - problem.level * (math.log2(problem.level) - 1) - 1


def xu_lower(problem: Problem) -> float | None:
    """Xu's Theorem 2.1. It is negative, and so says nothing, until δ/ε is about 3,100."""
    if not _in_xu_regime(problem):
        return None
    loss = math.log2(2 / problem.delta) + 3 * math.log2(math.log2(_ratio(problem)))
    return leading_term(problem) - problem.level * loss


def xu_localized(problem: Problem, error_rate: float = 0.0) -> float | None:
    """Xu's Lemma 5.4: a lower bound on the mean number of queries in the target's own δ-cell."""
    if not (problem.model == "basic" and _has_nested_cells(problem)) or _ratio(problem) == 1:
        return None
    return (1 - error_rate) * math.log2(_ratio(problem)) - binary_entropy(error_rate)


def xu_discrete(problem: Problem, error_rate: float = 0.0) -> float | None:
    """Xu's Proposition 5.3: a lower bound for a learner that errs at the given rate."""
    localized = xu_localized(problem, error_rate)
    return None if localized is None or problem.delta * problem.level == 1 else problem.level * localized


def xxy_lower(problem: Problem) -> float | None:
    """XXY's lower bound. In several dimensions it is for learners that treat the axes separately."""
    whole, dimensions = problem.axis_level, problem.dimensions
    if _ratio(problem) < 2:
        return None
    level = whole if whole**dimensions == problem.level else problem.level ** (1 / dimensions)
    open_rounds = floor_log2(1 / (Fraction(level) * problem.delta))
    return dimensions * (open_rounds + level * (math.log2(_ratio(problem)) - 2) - 1)


def xxy_upper(problem: Problem) -> float | None:
    """XXY's upper bound."""
    if _ratio(problem) < 2:
        return None
    return problem.dimensions * (
        problem.open_rounds + problem.axis_level * (ceil_log2(_ratio(problem)) + 2) - 1
    )


def sharper_lower(problem: Problem) -> int | None:
    """Our own lower bound, not refereed. docs/theory.md has the proof."""
    if not _has_nested_cells(problem):
        return None
    needed = Fraction(math.log2(_ratio(problem)))
    return max(
        math.ceil(k + problem.level * (needed - problem.delta * ((1 << k) - 1)))
        for k in range(problem.bisections)
    )


def xxy_noisy_lower(problem: Problem) -> float | None:
    """XXY's lower bound on the mean number of queries under noise, for their own accuracy criterion."""
    if _ratio(problem) < 2:
        return None
    needed = max(problem.level * math.log2(_ratio(problem) / 16), math.log2(1 / problem.epsilon) - 3)
    return needed / (2 * (1 - binary_entropy(float(problem.noise))))


def xxy_noisy_upper(problem: Problem) -> float | None:
    """XXY's upper bound, likewise."""
    if _ratio(problem) < 2 or not (noise := float(problem.noise)):
        return None
    c3, c4 = (0.5 - noise) ** 2 * math.log2(math.e), -math.log2(4 * noise * (1 - noise)) / 2
    return (14 / c3 + 7 / c4) * (
        math.log2(1 / problem.epsilon) + problem.level * math.log2(64 * _ratio(problem))
    )


def fano_lower(problem: Problem) -> float:
    """Fano's inequality over the capacity of a noisy response. It holds with or without privacy."""
    bits = float(problem.accuracy) * math.log2(1 / problem.epsilon) - binary_entropy(float(problem.accuracy))
    return bits / (1 - binary_entropy(float(problem.noise)))


def watched_lower(problem: Problem) -> int | None:
    """Our own lower bound under partial watching, not refereed."""
    if not _has_nested_cells(problem):
        return None
    needed = problem.level * math.log2(_ratio(problem))
    return next(n for n in count(1) if n >= needed * (1 - float(1 - problem.watched) ** n))


class Bound(NamedTuple):
    title: str
    kind: str
    regime: str
    value: Callable[[Problem], float | None]


_XU, _XXY, _NESTED = "ε ≤ δ/4 and δ < 1/L", "2ε ≤ δ", "1/δ and δ/ε are whole"
BASIC = {
    "sharper_lower": Bound("sharper lower", "lower", _NESTED, sharper_lower),
    "xu_discrete": Bound("Xu discrete lower", "lower", f"ε < δ < 1/L, and {_NESTED}", xu_discrete),
    "xxy_lower": Bound("XXY lower", "lower", _XXY, xxy_lower),
    "xu_lower": Bound("Xu lower", "lower", _XU, xu_lower),
    "xxy_upper": Bound("XXY upper", "upper", _XXY, xxy_upper),
    "xu_upper": Bound("Xu upper", "upper", _XU, xu_upper),
    "leading_term": Bound("L·log(1/ε)", "asymptote", "", leading_term),
}
_BISECTIONS = Bound("d·⌈log(1/ε)⌉", "lower", "", lambda problem: problem.bisections)
NOISY = {
    "fano_lower": Bound("Fano lower", "lower", "", fano_lower),
    "xxy_noisy_lower": Bound("XXY lower *", "other", _XXY, xxy_noisy_lower),
    "xxy_noisy_upper": Bound("XXY upper *", "upper", _XXY, xxy_noisy_upper),
}
WATCHED = {
    "bisections": _BISECTIONS._replace(title="⌈log(1/ε)⌉"),
    "watched_lower": Bound("watched lower", "lower", _NESTED, watched_lower),
}
SEVERAL_DIMENSIONS = {
    "bisections": _BISECTIONS,
    "xxy_lower": Bound("XXY lower *", "other", _XXY, xxy_lower),
    "xxy_upper": BASIC["xxy_upper"],
}
