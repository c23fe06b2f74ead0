"""The audit under noise, which treats the errors as coins."""

from privgym.auditing.auditor import Auditor
from privgym.auditing.sampling import sampled_audit
from privgym.auditing.verdict import Audit
from privgym.search.leaves import Leaf
from privgym.search.noise import NoisyStrategy, WithNoise
from privgym.search.strategy import Strategy


class NoisyAuditor(Auditor):
    """Good strategies pass by a small margin here, so the samples double until the verdict is decided."""

    def _as_played(self, strategy: Strategy) -> Strategy:
        self._noisy = strategy if isinstance(strategy, NoisyStrategy) else None
        return WithNoise(strategy)

    def _remembers(self) -> bool:
        return self._noisy is not None

    def _check_shortcut(self, leaves: list[Leaf]) -> None:
        """Such leaves sum over the errors, so they are no runs, and cannot be replayed."""

    def _sample(self) -> Audit:
        proven = self._noisy.leak_upper_bound if self._noisy else 1.0
        return sampled_audit(self.sampler, self.adversaries, self.samples, proven=proven, doubling=True)
