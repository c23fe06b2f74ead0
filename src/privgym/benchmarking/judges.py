"""Scoring a policy, at a checkpoint and at the end, and measuring a problem's baselines."""

from typing import Any

from privgym.agents.allocating import Played
from privgym.agents.auditing import quick_audit
from privgym.allocation import EPISODES, Yardstick, compare_allocators
from privgym.api import audit, from_policy
from privgym.benchmarking import findings
from privgym.benchmarking.records import Json
from privgym.benchmarking.suite import Entry
from privgym.comparison import compare
from privgym.core.strategy import Strategy
from privgym.core.verdict import Audit
from privgym.envs import make_bare

_GLANCE = 100  # The samples at a checkpoint, where the audit needs samples.


class SearchJudge:
    """Only the whole audit passes a policy. A checkpoint is spared it unless a glance shows promise."""

    def __init__(self) -> None:
        self.curve: list[Json] = []
        self._passed: tuple[Strategy, Audit] | None = None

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


class AllocationJudge:
    """Every policy meets the episodes that the scripted allocators met. Nothing is chosen by them."""

    def __init__(self, entry: Entry) -> None:
        self.curve: list[Json] = []
        self._yardstick = Yardstick.of(make_bare(entry.env, **entry.arguments).episode.market, EPISODES, 0)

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


def baselines(entry: Entry) -> Json:
    """What `privgym compare` finds."""
    if search := entry.search():
        return findings.of_baselines(compare(problem=search[0]))
    arguments: Json = entry.arguments
    return {"findings": compare_allocators(**arguments).to_json()}
