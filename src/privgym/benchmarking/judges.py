"""Scoring a policy, at a checkpoint and at the end, and measuring a problem's baselines."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

from privgym.agents.policies.allocators import AllocatorPolicy
from privgym.agents.policies.strategies import as_strategy
from privgym.agents.training.callback import quick_audit
from privgym.api.allocation import EPISODES, AllocatorComparison, OracleEpisodes, compare_allocators
from privgym.api.comparisons import Comparison, compare
from privgym.api.strategies import audit, from_policy, is_run_folder
from privgym.auditing.verdict import Audit
from privgym.benchmarking import findings
from privgym.benchmarking.records import Json
from privgym.core.importing import import_function
from privgym.envs import AuditedEnv, make_unwrapped
from privgym.envs.registration import env_class
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy

_CHECKPOINT_SAMPLES = 100  # For the first audit at a checkpoint, if it has to sample.


class Judge(ABC):
    """Scores the policies of one job.

    Args:
        env: the name of a registered environment.
        arguments: the environment's.

    Attributes:
        curve: the learning curve so far, with the `steps` and the `score` of each point.
    """

    def __init__(self, env: str, arguments: Json) -> None:
        self.env = env
        self.arguments = arguments
        self.curve: list[Json] = []

    @abstractmethod
    def checkpoint(self, policy: Any, env: Any, steps: int) -> bool:
        """Score a policy during training.

        Args:
            policy: anything that `privgym.from_policy` takes.
            env: the environment as it is wrapped for the policy.
            steps: the steps that it has trained for.

        Returns:
            Whether it passed, which ends the training. If so, `conclude` adds its point to the curve, and
                otherwise this does.
        """

    @abstractmethod
    def conclude(self, policy: Any, env: Any, steps: int) -> Json:
        """Score the last policy, and return fields of the job's `Result`. The arguments are as above."""

    @abstractmethod
    def baselines(self) -> Json:
        """Measure the baselines, and return fields of that job's `Result`."""

    @abstractmethod
    def compare(self, source: Any, problem: Problem | None, seed: int) -> Comparison | AllocatorComparison:
        """Compare a run folder or a model with the baselines. An agent for many problems plays `problem`."""


def judge_of(env: str, arguments: Json) -> Judge:
    """The judge of a registered environment that is made with these arguments.

    A user's class may name a judge of its own as `judge`, in the form "module:Class".
    """
    kind = env_class(env)
    usual = SearchJudge if issubclass(kind, AuditedEnv) else AllocationJudge
    judge: Judge = (import_function(kind.judge) if hasattr(kind, "judge") else usual)(env, arguments)
    return judge


class SearchJudge(Judge):
    """Scores by the audit. At a checkpoint, the full audit runs only if a quick one looks passable."""

    _passed: tuple[Strategy, Audit] | None = None

    def baselines(self) -> Json:
        env: Any = make_unwrapped(self.env, **self.arguments)
        return findings.of_baselines(compare(problem=env.problem, env=self.env))

    def compare(self, source: Any, problem: Problem | None, seed: int) -> Comparison:
        agent = source if is_run_folder(source) else from_policy(source)
        return compare(agent, problem=problem, seed=seed, env=self.env)

    def checkpoint(self, policy: Any, env: Any, steps: int) -> bool:
        strategy = as_strategy(policy, env)
        result = quick_audit(strategy, _CHECKPOINT_SAMPLES)
        unrefuted = False not in (result.accurate, result.private)
        looks_accurate = result.accuracy >= strategy.problem.accuracy
        looks_private = result.score >= result.accuracy  # Only a leak above 1/L takes the score below that.
        if unrefuted and looks_accurate and looks_private:
            result = audit(strategy)
        if result.passed:
            self._passed = strategy, result
        else:
            self._add_point(result, steps)
        return result.passed

    def _add_point(self, result: Audit, steps: int) -> None:
        self.curve.append(
            {"steps": steps, "score": result.score, "accuracy": result.accuracy, "leak": result.leak}
        )

    def conclude(self, policy: Any, env: Any, steps: int) -> Json:
        if self._passed:
            strategy, result = self._passed
        else:
            strategy = as_strategy(policy, env)
            result = audit(strategy)
        self._add_point(result, steps)
        return findings.of_strategy(strategy, result)


class AllocationJudge(Judge):
    """Scores by the share of the oracle's value, on the episodes that the scripted allocators play.

    The last policy counts, so those episodes play no part in choosing it.
    """

    @cached_property
    def _yardstick(self) -> OracleEpisodes:
        return OracleEpisodes.of(make_unwrapped(self.env, **self.arguments).episode.market, EPISODES, 0)

    def baselines(self) -> Json:
        return findings.of_scripted_allocators(compare_allocators(env=self.env, **self.arguments))

    def compare(self, source: Any, problem: Problem | None, seed: int) -> AllocatorComparison:
        """A run folder that trained on mixed demand is compared on steady demand."""
        arguments = dict(self.arguments)
        if is_run_folder(source) and arguments.get("demand") == "mixed":
            del arguments["demand"]
        return compare_allocators(source, seed=seed, env=self.env, **arguments)

    def checkpoint(self, policy: Any, env: Any, steps: int) -> bool:
        self._measure(AllocatorPolicy(policy, env), steps)
        return False

    def _measure(self, played: AllocatorPolicy, steps: int) -> tuple[float, float, tuple[float, float]]:
        """Add a point to the curve, and return the mean value, the share and the share's interval."""
        earned = played.earnings(self._yardstick.scenarios)
        share, interval = self._yardstick.share(earned)
        self.curve.append({"steps": steps, "score": share})
        return float(earned.mean()), share, interval

    def conclude(self, policy: Any, env: Any, steps: int) -> Json:
        played = AllocatorPolicy(policy, env)
        value, share, interval = self._measure(played, steps)
        return findings.of_allocator(value, share, interval, played.decisions(self._yardstick.scenarios[0]))
