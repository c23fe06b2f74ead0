"""The audit under noise, which treats the errors as coins."""

from privgym.auditing.auditor import Auditor
from privgym.auditing.sampling import sampled_audit
from privgym.auditing.verdict import Audit
from privgym.auditing.walk import run_cost
from privgym.search.coins import RandomCoins
from privgym.search.leaves import Leaf, TooLarge
from privgym.search.noise import NoisyStrategy, WithNoise
from privgym.search.strategy import Strategy

_RANDOM_RUNS = 16  # Each is that long with a chance below 1/2, if the tree can be walked.


class NoisyAuditor(Auditor):
    """Good strategies pass by a small margin here, so the samples double until the verdict is decided."""

    def _as_played(self, strategy: Strategy) -> Strategy:
        self._plain = strategy
        self._noisy = strategy if isinstance(strategy, NoisyStrategy) else None
        return WithNoise(strategy)

    def _caches_moves(self) -> bool:
        return self._noisy is not None

    def _check_shortcut(self, leaves: list[Leaf]) -> None:
        """Replay nothing: a NoisyStrategy's leaf sums over many patterns of errors, so it is not one run."""

    def _walk(self) -> list[Leaf]:
        """Every response is a fork, so a run of n queries on random responses stands for 2ⁿ leaves."""
        coins = RandomCoins(self.seed)
        runs = (self._plain.run(lambda query: coins.flip(), coins=coins) for _ in range(_RANDOM_RUNS))
        lengths = (len(run.queries) for run in runs)
        if all(2**length * run_cost(self.strategy, length) > 2 * self.effort for length in lengths):
            raise TooLarge
        return super()._walk()

    def _sample(self) -> Audit:
        bound = self._noisy.leak_upper_bound if self._noisy else 1.0
        return sampled_audit(self.sampler, self.adversaries, self.samples, known_bound=bound, doubling=True)
