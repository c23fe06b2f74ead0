"""Auditing a policy while it trains."""

import time
from contextlib import suppress

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from privgym.agents.history import AuditProgress, best_of
from privgym.agents.policies import Agent, as_strategy
from privgym.agents.provenance import note_masking
from privgym.core.audit import EFFORT, confirm, exact_audit, measure
from privgym.core.numbers import read_whole
from privgym.core.strategy import Strategy
from privgym.core.verdict import Audit
from privgym.core.walk import TooLarge


def quick_audit(strategy: Strategy, samples: int | None = None) -> Audit:
    """The audit of a greedy policy, without the replays unless it is about to pass."""
    with suppress(TooLarge):
        leaves = (
            strategy.leaves(EFFORT) if isinstance(strategy, Agent) and strategy.problem.watched == 1 else None
        )
        if leaves is not None and not (found := exact_audit(leaves, strategy.problem)).passed:
            return found
    found = measure(strategy, samples=samples)
    return confirm(strategy, found) if found.passed else found


class AuditCallback(BaseCallback):
    """Audits the greedy policy between rollouts, at most once in `every` steps. It gives no reward.

    It keeps the policy with the highest score in `best`, and every audit in `history`. With `stop`, training
    ends at the first accurate and private policy, since a longer run can drift off again.
    """

    def __init__(self, every: int = 2048, stop: bool = True, verbose: int = 0) -> None:
        super().__init__(verbose)
        self._every, self._stop = read_whole("every", every, least=1), stop
        self.best: Strategy | None = None
        self.history: list[AuditProgress] = []

    def _on_training_start(self) -> None:
        self._started, self._audited_at = time.monotonic(), self.model.num_timesteps
        self._successes: list[float] = []
        self._done = False

    def _on_rollout_start(self) -> None:
        # An episode must have ended, unless the algorithm does not tell its callbacks, as ARS does not.
        ready = self._successes or "dones" not in self.locals
        if ready and self.model.num_timesteps >= self._audited_at + self._every:
            self._audit()

    def _on_training_end(self) -> None:
        # An algorithm that cannot be stopped has gone on learning since the audit that passed.
        if not self._done or self.model.num_timesteps > self._audited_at + self.training_env.num_envs:
            self._audit()

    def _on_step(self) -> bool:
        ended = np.flatnonzero(self.locals.get("dones", []))
        infos = [self.locals["infos"][index] for index in ended]  # The public environment has its own leak.
        self._successes += [info.get("adversary_success", info.get("leak")) for info in infos]
        return not self._done

    def _audit(self) -> None:
        strategy = as_strategy(self.model, use_masking=note_masking(self))
        self._audited_at = self.model.num_timesteps
        success = float(np.mean(self._successes or [np.nan]))
        now = AuditProgress.of(
            quick_audit(strategy), self._audited_at, time.monotonic() - self._started, success
        )
        self.history.append(now)
        self._successes, self._done = [], self._stop and now.passed
        if best_of(self.history) is now:
            self.best = strategy
        for figure in ("accuracy", "leak", "score", "adversary_success"):
            self.logger.record(f"audit/{figure}", getattr(now, figure))
        if self.verbose:
            print(now)
