"""The arguments that the search environments share, with their types and defaults."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any

from privgym.baselines.search.adversaries import DEFAULT
from privgym.baselines.search.models import two_phase_queries
from privgym.baselines.search.planner import planned
from privgym.core.numbers import Number
from privgym.search.problem import DEFAULT_DELTA, DEFAULT_EPSILON, Problem

Constructor = Callable[..., None]


@dataclass(frozen=True)
class SearchArguments:
    """What a user gave an environment. Its docstring describes those that it `takes`."""

    epsilon: Number = DEFAULT_EPSILON
    delta: Number = DEFAULT_DELTA
    level: int = 4
    noise: Number = 0
    watched: Number = 1
    dimensions: int = 1
    accuracy: Number | None = None
    low: Number = 0
    high: Number = 1
    prior: object = None
    queries: int | None = None
    adversary: object = DEFAULT
    penalty: float | None = None
    shaped: bool = True
    render_mode: str | None = None

    @cached_property
    def problem(self) -> Problem:
        """The problem, moved to [0, 1). It raises PrivgymError if there is no such problem."""
        return Problem(**{name: getattr(self, name) for name in inspect.signature(Problem).parameters}).unit

    @property
    def length(self) -> int:
        """An episode's `queries`: by default as many as two-phase needs, or under a prior the planner."""
        if self.queries is not None:
            return self.queries
        problem = self.problem
        return (planned(problem).planned_queries or 0) if problem.prior else two_phase_queries(problem)


def takes(names: str, **defaults: Any) -> Callable[[Constructor], Constructor]:
    """Give an environment's constructor the signature that its users call, and that `help` shows.

    The constructor is written as `__init__(self, given: SearchArguments, ...)`, with its own arguments last.

    Args:
        names: all the arguments, shared and its own, in their order and with spaces between.
        **defaults: those in which it differs from `SearchArguments`.
    """

    def decorate(constructor: Constructor) -> Constructor:
        own = inspect.signature(constructor).parameters
        known = inspect.signature(SearchArguments).parameters | own
        taken = [
            known[name].replace(default=defaults.get(name, known[name].default)) for name in names.split()
        ]
        signature = inspect.Signature([own["self"], *taken], return_annotation=None)

        @wraps(constructor)
        def construct(*positional: Any, **named: Any) -> None:
            try:
                values = defaults | signature.bind(*positional, **named).arguments
            except TypeError as error:
                raise TypeError(f"{constructor.__qualname__}() {error}") from None
            its_own = {name: values.pop(name) for name in own if name in values}
            constructor(given=SearchArguments(**values), **its_own)

        construct.__signature__ = signature  # type: ignore[attr-defined]
        return construct

    return decorate
