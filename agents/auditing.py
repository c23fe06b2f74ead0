"""Auditing a policy while it trains."""

import time

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from privgym.agents.actor import Actor
from privgym.agents.history import Progress, best_of
from privgym.agents.policies import Agent, as_strategy
from privgym.core.audit import audit, exact_audit
from privgym.core.numbers import read_whole
from privgym.core.rules import narrow
from privgym.core.strategy import Strategy
from privgym.core.verdict import Audit
from privgym.core.walk import Leaf

_MOST_LEAVES = 2**14


def quick_audit(strategy: Strategy) -> Audit:
    """The audit of a greedy policy, with one batch for each level of its tree where that is possible.

    Batched and single passes can break ties differently, so only the full audit may pass a policy.
    """
    leaves = _batched_walk(strategy.actor) if isinstance(strategy, Agent) else None
    if leaves is not None and not (found := exact_audit(leaves, strategy.problem)).passed:
        return found
    return audit(strategy)


def _batched_walk(actor: Actor) -> list[Leaf] | None:
    transcripts, low, high = np.zeros((1, 0)), np.zeros(1), np.ones(1)
    for _ in range(actor.rules.queries):
        queries = actor.greedy(transcripts, low, high)
        responses, parents = np.nonzero(np.stack([queries > low, queries < high]))
        if len(parents) > _MOST_LEAVES:
            return None
        low, high = narrow(low[parents], high[parents], queries[parents], responses == 1)
        transcripts = np.hstack([transcripts, queries[:, None]])[parents]
    return [
        Leaf(transcript.tobytes(), start, end, 1.0, (start + end) / 2)
        for transcript, start, end in zip(transcripts, low.tolist(), high.tolist(), strict=True)
    ]


class AuditCallback(BaseCallback):
    """Audits the greedy policy between rollouts, at most once in `every` steps. It gives no reward.

    It keeps the policy with the highest score in `best`, and every audit in `history`. With `stop`, training
    ends at the first accurate and private policy, since a longer run can drift off again.
    """

    def __init__(self, every: int = 2048, stop: bool = True, verbose: int = 0) -> None:
        super().__init__(verbose)
        self._every, self._stop = read_whole("every", every, least=1), stop
        self.best: Strategy | None = None
        self.history: list[Progress] = []

    def _on_training_start(self) -> None:
        self._started, self._audited_at = time.monotonic(), self.model.num_timesteps
        self._successes: list[float] = []
        self._done = False

    def _on_rollout_start(self) -> None:
        if self._successes and self.model.num_timesteps >= self._audited_at + self._every:
            self._audit()

    def _on_training_end(self) -> None:
        if not self._done:
            self._audit()

    def _on_step(self) -> bool:
        ended = np.flatnonzero(self.locals["dones"])
        self._successes += [self.locals["infos"][index]["adversary_success"] for index in ended]
        return not self._done

    def _audit(self) -> None:
        strategy, self._audited_at = as_strategy(self.model), self.model.num_timesteps
        success = float(np.mean(self._successes or [np.nan]))
        now = Progress.of(quick_audit(strategy), self._audited_at, time.monotonic() - self._started, success)
        self.history.append(now)
        self._successes, self._done = [], self._stop and now.passed
        if best_of(self.history) is now:
            self.best = strategy
        for figure in ("accuracy", "leak", "score", "adversary_success"):
            self.logger.record(f"audit/{figure}", getattr(now, figure))
        if self.verbose:
            print(now)
