"""Scoring a policy, at a checkpoint and at the end, and measuring a problem's baselines."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

from privgym.agents.policies.allocators import Played
from privgym.agents.training.callback import quick_audit
from privgym.allocation import EPISODES, AllocatorComparison, Yardstick, compare_allocators
from privgym.api import audit, from_policy, is_run_folder
from privgym.auditing.verdict import Audit
from privgym.benchmarking import findings
from privgym.benchmarking.records import Json
from privgym.comparison import Comparison, compare
from privgym.core.importing import import_function
from privgym.envs import make_bare
from privgym.envs.registration import env_class
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy

_GLANCE = 100  # The samples at a checkpoint, where the audit needs samples.


class Judge(ABC):
    """Scores the policies of one environment. The environment's class names its judge."""

    def __init__(self, env: str, arguments: Json) -> None:
        self.env = env
        self.arguments = arguments
        self.curve: list[Json] = []

    @abstractmethod
    def checkpoint(self, policy: Any, env: Any, steps: int) -> bool:
        """Add a point to the curve, and say whether training has reached its aim."""

    @abstractmethod
    def conclude(self, policy: Any, env: Any, steps: int) -> Json:
        """The fields of a job's result, for its last policy."""

    @abstractmethod
    def baselines(self) -> Json:
        """The fields of the result of the job that measures the baselines."""

    @abstractmethod
    def compare(self, source: Any, problem: Problem | None, seed: int) -> Comparison | AllocatorComparison:
        """A run folder or a model beside the baselines."""


def judge_of(env: str, arguments: Json) -> Judge:
    """The judge of a registered environment that is made with these arguments."""
    judge: Judge = import_function(env_class(env).judge)(env, arguments)
    return judge


class SearchJudge(Judge):
    """Only the whole audit passes a policy. It is run if an audit of 100 samples looks passable."""

    _passed: tuple[Strategy, Audit] | None = None

    def baselines(self) -> Json:
        env: Any = make_bare(self.env, **self.arguments)
        return findings.of_baselines(compare(problem=env.problem))

    def compare(self, source: Any, problem: Problem | None, seed: int) -> Comparison:
        return compare(source if is_run_folder(source) else from_policy(source), problem=problem, seed=seed)

    def checkpoint(self, policy: Any, env: Any, steps: int) -> bool:
        strategy = from_policy(policy, env)
        found, problem = quick_audit(strategy, _GLANCE), strategy.problem
        unrefuted = False not in (found.accurate, found.private)
        if unrefuted and found.accuracy >= problem.accuracy and found.score >= found.accuracy:
            found = audit(strategy)
        if found.passed:
            self._passed = strategy, found
        else:
            self._note(found, steps)
        return found.passed

    def _note(self, found: Audit, steps: int) -> None:
        self.curve.append(
            {"steps": steps, "score": found.score, "accuracy": found.accuracy, "leak": found.leak}
        )

    def conclude(self, policy: Any, env: Any, steps: int) -> Json:
        strategy, found = self._passed or (last := from_policy(policy, env), audit(last))
        self._note(found, steps)
        return findings.of_strategy(strategy, found)


class AllocationJudge(Judge):
    """Every policy meets the episodes that the scripted allocators met. Nothing is chosen by them."""

    @cached_property
    def _yardstick(self) -> Yardstick:
        return Yardstick.of(make_bare(self.env, **self.arguments).episode.market, EPISODES, 0)

    def baselines(self) -> Json:
        return {"findings": compare_allocators(env=self.env, **self.arguments).to_json()}

    def compare(self, source: Any, problem: Problem | None, seed: int) -> AllocatorComparison:
        """A run that trained on mixed demand meets steady demand."""
        arguments = dict(self.arguments)
        if is_run_folder(source) and arguments.get("demand") == "mixed":
            del arguments["demand"]
        return compare_allocators(source, seed=seed, env=self.env, **arguments)

    def checkpoint(self, policy: Any, env: Any, steps: int) -> bool:
        self._measure(Played(policy, env), steps)
        return False

    def _measure(self, played: Played, steps: int) -> tuple[float, float, tuple[float, float]]:
        earned = played.earnings(self._yardstick.scenarios)
        share, interval = self._yardstick.share(earned)
        self.curve.append({"steps": steps, "score": share})
        return float(earned.mean()), share, interval

    def conclude(self, policy: Any, env: Any, steps: int) -> Json:
        played = Played(policy, env)
        return findings.of_allocator(
            *self._measure(played, steps), played.decisions(self._yardstick.scenarios[0])
        )
