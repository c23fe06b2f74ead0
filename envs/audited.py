"""What the audit needs of an environment, to treat a policy for it as a search strategy."""

from collections.abc import Callable
from typing import Any, ClassVar

from privgym.core.numbers import Masks, Observations
from privgym.envs.single import B, BatchEnv
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy

Policy = Callable[[Observations, Masks], Any]
"""Takes one observation and its mask, and returns an action."""


class AuditedEnv(BatchEnv[B]):
    """An environment of private search, whose policies are judged by the audit.

    Its batch must put each query to its `oracle` where it has one, and its last `info` must have the
    `estimate`. Any policy can then be audited by playing it. `as_strategy` and `observes_bracket` are
    quicker ways.
    """

    judge = "privgym.benchmarking.judges:SearchJudge"
    group = "search, discrete actions"

    observes_bracket: ClassVar[bool] = False
    """Whether its `rules` give the observation from the transcript and the bracket alone. If so, a network's
    tree can be walked in batches, and the exact adversary can read it."""

    problem: Problem
    queries: int
    """The most that an episode asks."""

    def as_strategy(self, name: str, policy: Policy) -> Strategy | None:
        """A policy that has no memory, in a form that the audit can ask about any state, if there is one."""
        return None

    def describe(self, mask: str | None) -> str:
        """What results should say of a policy's moves. `mask` replaces the name of the environment's own."""
        return self.name

    def check_auditable(self) -> None:
        """Fail if a policy for this environment is no strategy for one problem."""

    def check_trainable(self) -> None:
        """Fail if `privgym train` would take too long over an episode."""

    def run_arguments(self) -> dict[str, Any]:
        """What a run folder records of its arguments, so that a later change of a default leaves it alone."""
        return self.problem.to_json()
