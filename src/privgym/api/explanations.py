"""An audit in plain words: what failed, where, and what is known to work."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from privgym.api.comparison_rows import standing_in_words
from privgym.auditing import causes
from privgym.auditing.auditor import Auditor
from privgym.auditing.floats import FLOATS_ADVICE, floats_matter
from privgym.auditing.sampling import Sampler
from privgym.auditing.verdict import Audit
from privgym.baselines.search.models import least_queries, model_of, strategies_for
from privgym.core.errors import PrivgymError
from privgym.core.numbers import share
from privgym.core.printing import listed
from privgym.envs.relative.baseline import one_line_rule
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy, mode_of

_MOST_LEAVES = 20_000  # A larger tree is not kept, and random runs take its place.
_EFFORT = 200_000  # The work that a set of random runs aims at, in queries of a plain function.
_FEWEST_RUNS, _MOST_RUNS = 16, 400
_NARROW = 1 + 1e-6  # A bracket of ε, but for rounding.
_CLEAR_DIFFERENCE = 0.1  # Between the leaks of two modes, one of which is sampled.


class Explanation:
    """The paragraphs of `Audit.explain`. Nothing is worked out until they are first asked for.

    Args:
        audit: what is explained.
        strategy: what was audited.
        auditor: the one that did it, with the leaves that it found.
    """

    def __init__(self, audit: Audit, strategy: Strategy, auditor: Auditor) -> None:
        self._audit = audit
        self._problem = audit.problem
        self._strategy = strategy
        self._played = auditor.sampler.strategy
        tree = auditor.tree
        self._tree = tree if tree and not audit.passed and len(tree[0]) <= _MOST_LEAVES else None

    def __iter__(self) -> Iterator[str]:
        return iter(self._paragraphs)

    @cached_property
    def _paragraphs(self) -> list[str]:
        parts = {
            "Accuracy": self._accuracy(),
            "Privacy": self._privacy(),
            "Modes": self._modes(),
            "Queries" if self._audit.passed else "What to try": self._advice(),
        }
        texts = {title: " ".join(" ".join(sentences).split()) for title, sentences in parts.items()}
        return [f"{title}: {text}" for title, text in texts.items() if text]

    def _point(self, point: Any) -> str:
        """A point of [0, 1) in the problem's units, with the digits that tell ε apart."""
        problem = self._problem
        digits = max(4, 3 + math.ceil(math.log10(max(map(abs, problem.range)) / problem.epsilon)))
        numbers = [f"{problem.from_unit(each):.{digits}g}" for each in np.ravel(point).tolist()]
        return numbers[0] if len(numbers) == 1 else f"({', '.join(numbers)})"

    def _runs(self, strategy: Strategy) -> int:
        """How many random runs of a strategy are quick."""
        return min(
            max(_EFFORT // ((self._audit.queries + 1) * strategy.query_cost), _FEWEST_RUNS), _MOST_RUNS
        )

    @cached_property
    def _misses(self) -> causes.Misses | None:
        if self._audit.accurate is not False:
            return None
        if self._tree:
            return causes.find_misses(*self._tree)
        sampler = Sampler(self._played, 0, "explanation")
        leaves = [sampler.run().leaf for _ in range(self._runs(self._played))]
        return causes.find_misses(leaves, self._played.problem)

    def _accuracy(self) -> Iterator[str]:
        audit, problem = self._audit, self._problem
        chance = f"It misses by more than ε/2 with a chance of {1 - audit.accuracy:.3g}"
        if problem.accuracy < 1:
            yield f"{chance}, where {float(1 - problem.accuracy):.3g} is allowed."
            if audit.accurate is None:
                yield "That is too close for the samples to decide."
        elif audit.accurate is False:
            yield f"{chance}, and no miss is allowed."
        elif audit.miss_bound is None:
            yield "It misses no target."
        else:
            yield f"No sampled run missed, which bounds the chance of a miss by {audit.miss_bound:.3g}."
        if misses := self._misses:
            if problem.dimensions == 1 and not problem.noise:
                yield self._missed_ranges(misses)
            yield f"For the target {self._point(misses.target)} it can answer {self._point(misses.estimate)}."
            if misses.widest > _NARROW and not problem.noise:
                yield f"Its responses leave a bracket up to {misses.widest:.3g} times as wide as ε."
        elif audit.accurate is False and self._tree:
            yield "Each miss is by no more than a few floats."
        elif audit.accurate is False:
            yield f"The misses are too rare to locate in {self._runs(self._played)} random runs."

    def _missed_ranges(self, misses: causes.Misses) -> str:
        ranges = listed([f"[{self._point(start)}, {self._point(end)})" for start, end in misses.ranges])
        if not self._tree:
            return (
                f"The misses that {self._runs(self._played)} random runs showed are scattered over {ranges}."
            )
        verb = "are those in" if misses.fill_ranges else "are scattered over"
        return f"The targets that it misses {verb} {ranges}."

    def _privacy(self) -> Iterator[str]:
        audit, limit = self._audit, f"1/{self._problem.level}"
        low, high = audit.leak_interval
        leak = f"{audit.leak:.6g}" if low == high else f"between {low:.4g} and {high:.4g}"
        side = {True: "within", False: "above", None: "which may be either side of"}[audit.private]
        yield f"The best adversary's chance of guessing within δ/2 is {leak}, {side} the limit of {limit}."
        if audit.private is not False:
            return
        yield self._jump()
        if audit.adversaries:
            name, success = max(audit.adversaries.items(), key=lambda each: each[1])
            yield f"Of the weaker adversaries, {name} does best, with {success:.3f}."

    def _jump(self) -> str:
        if self._tree and self._problem.model != "watched":  # Its leaves hold every query, seen or not.
            if (jump := causes.jump_in_tree(*self._tree)) is None:
                return "It passes the limit only at the end, and by very little."
        else:
            jump, runs = causes.jump_in_runs(self._strategy, self._audit.queries)
            if not runs:
                return "Its belief after each query is too much work to follow."
            if jump is None:
                return f"It ended within the limit in {runs} random run{'s' * (runs > 1)}, so others leak."
        if not jump.step:
            return f"Its chance is {jump.after:.3g} before any query."
        rise = f"from {jump.before:.4g} to {jump.after:.4g}"
        if jump.target is None:
            return f"Its belief jumps past the limit at query {jump.step}, {rise} on average."
        return (
            f"In a run for the target {self._point(jump.target)}, its belief jumps past the limit at query "
            f"{jump.step}, which asks {self._point(jump.query)}, {rise}."
        )

    @property
    def _is_sampled(self) -> bool:
        return mode_of(self._strategy) == "sampled"

    @cached_property
    def _other_mode(self) -> Audit | None:
        """A quick audit of the policy's other mode, if it has one."""
        if self._strategy.other_mode is None:
            return None
        try:
            other = self._strategy.other_mode()
            auditor = model_of(self._problem).auditor(other, effort=10 * _EFFORT, samples=_FEWEST_RUNS)
            return auditor.measure() if self._is_sampled else auditor.glance()
        except PrivgymError:  # Such as for a function that returns actions, and not their probabilities.
            return None

    def _modes(self) -> Iterator[str]:
        if (other := self._other_mode) is None:
            return
        audit = self._audit
        own_name, other_name = ("sampled", "greedy") if self._is_sampled else ("greedy", "sampled")
        figure = share if other.exact else "about {:.2f}".format
        yield f"This is the policy's {own_name} mode. Its {other_name} mode's accuracy is"
        yield f"{figure(other.accuracy)}, against {share(audit.accuracy)} here."
        if other.leak_is_bound:
            yield "That mode's leak takes an audit of its own."
            return
        yield f"Its leak is {figure(other.leak)}, against {share(audit.leak)}."
        greedy, sampled = (other.leak, audit.leak) if self._is_sampled else (audit.leak, other.leak)
        if greedy > max(1 / self._problem.level, sampled + _CLEAR_DIFFERENCE):
            yield "So it hides in its own randomness, which the greedy mode lacks."

    def _advice(self) -> Iterator[str]:
        audit, problem = self._audit, self._problem
        script = _passing_script(problem)
        least = least_queries(problem)
        if audit.passed:
            standing = standing_in_words(problem, audit.queries, audit.exact)
            yield f"No accurate and private strategy needs fewer than {least}, so it is {standing}."
            if script and script[1] < audit.queries:
                yield f"The strategy '{script[0]}' passes with {script[1]}."
            return
        if floats_matter(problem):
            yield FLOATS_ADVICE
        if False not in (audit.accurate, audit.private):
            if audit.statistical:
                yield (
                    "Raise `effort` until the audit can walk the whole tree, or raise `samples`. Samples "
                    "cannot pass a leak of exactly 1/L, or a strategy without coins where no miss is allowed."
                )
        elif audit.queries < least:
            yield f"Use more queries: no accurate and private strategy has fewer than {least}."
        if (misses := self._misses) and not problem.noise and misses.widest <= _NARROW:
            yield "Answer with the middle of the bracket, which is narrow enough wherever it misses."
        if self._strategy.other_mode:
            yield from self._training_advice()
        if script:
            yield f"With no training, the strategy '{script[0]}' passes with {script[1]} queries."

    def _training_advice(self) -> Iterator[str]:
        audit, other = self._audit, self._other_mode
        if other and other.passed:
            yield f"Use the {'greedy' if self._is_sampled else 'sampled'} mode, which passes."
            return
        best_scripted = max(audit.adversaries.values(), default=1)
        if audit.private is False and best_scripted < (audit.leak + 1 / self._problem.level) / 2:
            yield "Train against the exact adversary, since the scripted ones overlook most of this leak."
        with suppress(PrivgymError):  # Raised if the relative game cannot play this problem.
            queries = one_line_rule(self._problem).planned_queries
            yield (
                "The command 'privgym train --env relative' is known to pass at its defaults, here with "
                f"{queries} queries. It uses PPO with PartsPolicy, the exact adversary and fresh starts."
            )


@lru_cache(maxsize=64)
def _passing_script(problem: Problem) -> tuple[str, int] | None:
    """The name and the queries of a scripted strategy that the audit passes on this problem."""
    for name in ("planned",) if problem.prior else ("two-phase", "replicated-bisection"):
        with suppress(PrivgymError):
            auditor = model_of(problem).auditor(strategies_for(problem)[name](problem), samples=1)
            if (found := auditor.measure()).passed:
                return name, found.queries
    return None
