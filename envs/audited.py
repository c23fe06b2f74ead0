"""What the audit needs of an environment, to treat a policy for it as a search strategy."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Masks, Observations
from privgym.envs.single import B, BatchEnv
from privgym.envs.specs import StorableSpec
from privgym.search.adversary import ActionModel
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy
from privgym.search.units import Maker

Policy = Callable[[Observations, Masks | None], Any]
"""Takes one observation and its mask, if there is one, and returns an action."""


_MODEL_ARGUMENTS = {
    **dict.fromkeys(("low", "high", "prior"), "the relative and discrete ones do"),
    "watched": "the discrete, continuous and public ones do",
    "noise": "the noisy one does",
    "dimensions": "the multi one does",
}


class AuditedEnv(BatchEnv[B]):
    """An environment of private search, whose policies are judged by the audit.

    A subclass sets `problem` and `queries`. Its batch must put each query to its `oracle` when that is set,
    and the `info` of its last step must have the `estimate`. The audit can then turn any policy into a
    strategy by playing episodes with it. `as_strategy` and `observes_bracket` are optional, quicker ways.
    """

    observes_bracket: ClassVar[bool] = False
    """Whether its `rules` give the observation from the queries so far and the bracket, the interval that the
    responses leave. If so, the audit and the exact adversary can ask a network about many states at once."""

    baselines: ClassVar[dict[str, Maker]] = {}
    """By name, untrained policies for this game. Comparisons show them beside the scripted strategies."""

    spec: Any = StorableSpec()
    problem: Problem
    queries: int
    """The most that an episode asks."""

    def __new__(cls, *positional: Any, **arguments: Any) -> Self:
        """Raises PrivgymError for an argument of `Problem` that this environment does not serve."""
        if unserved := [
            name for name in _MODEL_ARGUMENTS if name in arguments and name not in cls.parameters()
        ]:
            raise PrivgymError(
                f"the {cls.name} environment takes no {unserved[0]}: {_MODEL_ARGUMENTS[unserved[0]]}"
            )
        return super().__new__(cls)

    def as_strategy(self, name: str, policy: Policy) -> Strategy | None:
        """Turn a policy into a strategy that the audit can ask about any state, without playing episodes.

        Args:
            name: the strategy's name.
            policy: a deterministic policy that has no memory.

        Returns:
            The strategy, or None if this environment has no such form.
        """
        return None

    def as_sampled_strategy(self, name: str, model: ActionModel) -> Strategy | None:
        """The same for a policy's sampled mode, where `observes_bracket` is false."""
        return None

    @classmethod
    def has_sampled_mode(cls) -> bool:
        """Whether the audit and the exact adversary can work out the posterior under a random policy."""
        return cls.observes_bracket or cls.as_sampled_strategy is not AuditedEnv.as_sampled_strategy

    def fewest_known_queries(self) -> float | None:
        """The queries of the best accurate and private strategy that its actions are known to express.

        It is infinite if none is known, and None if the environment cannot tell.
        """
        return None

    def describe(self, mask: str | None) -> str:
        """A few words on the actions that a policy has here, for the description of its strategy.

        Args:
            mask: the name of the mask that the policy plays with, or None for the environment's own.
        """
        return self.name

    def check_auditable(self) -> None:
        """Raise PrivgymError if a policy here would not be a strategy for one single problem."""

    def run_arguments(self) -> dict[str, Any]:
        """The arguments that a run folder records, so that a later change of a default cannot alter it."""
        return self.problem.to_json()
