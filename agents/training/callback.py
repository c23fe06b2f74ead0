"""Auditing a policy while it trains."""

import time
from contextlib import suppress

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from privgym.agents.policies.provenance import note_masking
from privgym.agents.policies.strategies import Agent, as_strategy
from privgym.agents.training.history import AuditProgress, best_of
from privgym.auditing.verdict import Audit
from privgym.baselines.search.models import model_of
from privgym.core.numbers import read_whole
from privgym.search.leaves import TooLarge
from privgym.search.strategy import Strategy


def quick_audit(strategy: Strategy, samples: int | None = None) -> Audit:
    """The audit of a greedy policy, without the replays unless it is about to pass."""
    auditor = model_of(strategy.problem).auditor(strategy, samples=samples)
    with suppress(TooLarge):
        leaves = strategy.leaves(auditor.effort) if isinstance(strategy, Agent) else None
        if leaves is not None and not (found := auditor.of_leaves(leaves)).passed:
            return found
    found = auditor.measure()
    return auditor.confirm(found) if found.passed else found


class Successes(BaseCallback):
    """Collects the adversary's success in each episode that ends, or the leak where there is no adversary."""

    def __init__(self, verbose: int = 0) -> None:
        super().__init__(verbose)
        self._successes: list[float] = []

    def _on_step(self) -> bool:
        infos = [self.locals["infos"][index] for index in np.flatnonzero(self.locals.get("dones", []))]
        self._successes += [info.get("adversary_success", info.get("leak", np.nan)) for info in infos]
        return True

    def take_mean(self) -> float:
        """Their mean since the last call, or NaN if there are none."""
        successes, self._successes = self._successes, []
        return float(np.mean(successes or [np.nan]))


class AuditCallback(Successes):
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
        self._successes = []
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
        return super()._on_step() and not self._done

    def _audit(self) -> None:
        strategy = as_strategy(self.model, use_masking=note_masking(self))
        self._audited_at = self.model.num_timesteps
        success = self.take_mean()
        now = AuditProgress.of(
            quick_audit(strategy), self._audited_at, time.monotonic() - self._started, success
        )
        self.history.append(now)
        self._done = self._stop and now.passed
        if best_of(self.history) is now:
            self.best = strategy
        for figure in ("accuracy", "leak", "score", "adversary_success"):
            self.logger.record(f"audit/{figure}", getattr(now, figure))
        if self.verbose:
            print(now)
