"""Auditing a policy while it trains."""

import time
from contextlib import suppress
from dataclasses import replace

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from privgym.agents.policies.bracket import BracketAgent
from privgym.agents.policies.provenance import note_masking
from privgym.agents.policies.strategies import as_strategy
from privgym.agents.training.history import Progress, best_of
from privgym.auditing.verdict import Audit
from privgym.baselines.search.models import model_of
from privgym.core.numbers import read_whole
from privgym.search.leaves import TooLarge
from privgym.search.strategy import Strategy
from privgym.search.units import unscaled


def quick_audit(strategy: Strategy, samples: int | None = None) -> Audit:
    """Audit a greedy policy during training, where most audits fail and need no double check.

    Unless the policy passes, a network's batched tree is not replayed, and nor is a user's code at length.
    The weaker adversaries are not scored.

    Args:
        strategy: the policy, as a strategy.
        samples: the runs to draw, if the audit has to sample. By default, as many as their cost allows.
    """
    auditor = model_of(strategy.problem).auditor(strategy, samples=samples)
    with suppress(TooLarge):
        leaves = (
            inner.leaves(auditor.effort) if isinstance(inner := unscaled(strategy), BracketAgent) else None
        )
        if leaves is not None and not (audit := auditor.of_leaves(leaves)).passed:
            return audit
    audit = auditor.measure()
    return auditor.confirm(audit) if audit.passed else audit


class SuccessCallback(BaseCallback):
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
        mean = float(np.mean(self._successes or [np.nan]))
        self._successes = []
        return mean


class AuditCallback(SuccessCallback):
    """A Stable-Baselines3 callback that audits the greedy policy between rollouts, and when training ends.

    It gives no reward. Its figures go to the model's logger, under `audit/`.

    Args:
        every: the fewest steps between two audits.
        stop: whether training ends at the first accurate and private policy. A longer run can drift off
            again.
        verbose: if not 0, each audit is printed.

    Attributes:
        best: the best policy so far as a strategy, or None before the first audit. One that passes beats any
            that does not, and otherwise the score decides.
        history: a `Progress` for each audit, which `privgym.report` takes as a learning curve.

    Raises:
        PrivgymError: if `every` is not a positive whole number.
    """

    def __init__(self, every: int = 2048, stop: bool = True, verbose: int = 0) -> None:
        super().__init__(verbose)
        self._every = read_whole("every", every, least=1)
        self._stop = stop
        self.best: Strategy | None = None
        self.history: list[Progress] = []

    def _on_training_start(self) -> None:
        self._started = time.monotonic()
        self._audited_at = self.model.num_timesteps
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
        audit = quick_audit(strategy)
        progress = replace(
            Progress.of(audit, strategy.problem),
            steps=self._audited_at,
            seconds=time.monotonic() - self._started,
            adversary_success=success,
        )
        self.history.append(progress)
        self._done = self._stop and progress.passed
        if best_of(self.history) is progress:
            self.best = strategy
        for name in ("accuracy", "leak", "score", "adversary_success"):
            self.logger.record(f"audit/{name}", getattr(progress, name))
        if self.verbose:
            print(progress)
