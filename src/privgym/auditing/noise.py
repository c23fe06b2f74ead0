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

    def _caches_moves(self) -> bool:
        return self._noisy is not None

    def _check_shortcut(self, leaves: list[Leaf]) -> None:
        """Replay nothing: a NoisyStrategy's leaf sums over many patterns of errors, so it is not one run."""

    def _sample(self) -> Audit:
        bound = self._noisy.leak_upper_bound if self._noisy else 1.0
        return sampled_audit(self.sampler, self.adversaries, self.samples, known_bound=bound, doubling=True)
