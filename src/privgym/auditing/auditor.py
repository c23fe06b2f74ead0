"""The audit of one strategy: choosing a method, and checking that the result holds for real runs.

A strategy's leak is the success of the adversary who, for each transcript, names the window with the most
posterior mass. There are three ways to find it:

1. `certificate`: a public strategy's states are counted, in exact arithmetic and at any ε.
2. `walk` and `tally`: every leaf of the tree of responses and coins is listed, and the leaves are grouped by
   transcript. This is exact. It is preferred for a small tree, where it scores other adversaries exactly too.
3. `sampling`: a tree that is too large for either is sampled, which gives confidence bounds.

All three assume that a run depends on the responses and the coins alone, which `replay` checks.

Work is counted in queries of a plain Python function. A query that costs more to choose, as a network's does,
counts as `Strategy.query_cost` of them.

`Auditor` serves the basic model, on any range and under any prior. A prior rules out the certificate, since
states of one shape no longer have one mass. The harder models have subclasses in `noise`, `watching` and
`dimensions`.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from privgym.auditing.certificate import Certificate, SelfCertifying, certify
from privgym.auditing.cover import least_cover
from privgym.auditing.floats import as_sent, floats_matter
from privgym.auditing.replay import replay_all, replay_at_random, with_state_check
from privgym.auditing.sampling import Sampler, rough_audit, rule_out_misses, sampled_audit
from privgym.auditing.tally import best_guesses, masses_of, missed_shares, rounding_slack, successes
from privgym.auditing.verdict import Audit
from privgym.auditing.walk import FairCoins, Walk, run_cost
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats, read_whole, snap_to_fraction
from privgym.search.adversary import Adversary
from privgym.search.functions import MOST_QUERIES_A_RUN
from privgym.search.guesses import query_cells
from privgym.search.leaves import Leaf, TooLarge
from privgym.search.problem import Problem
from privgym.search.public_strategy import STATE_COST, CachedStrategy, PublicStrategy, with_cache
from privgym.search.strategy import Strategy
from privgym.search.units import in_units, unscaled

EFFORT = 10_000_000
"""The work that a walk may take by default, in queries of a plain function."""

_TRIAL_RUNS = 30  # The random runs that judge whether a walk is worth starting.
_SPOT_CHECKS = 32  # The replays of a tree that was not found by running the strategy.
_SMALL_TREE = 4096  # Up to so many leaves a walk is quick, and it scores the weaker adversaries exactly.
_SCORED_SAMPLES = 300  # The runs on which the weaker adversaries are scored, beside a certificate.
_GLANCE_WALK = 400_000  # The work that a glance may spend on a walk.
_GLANCE_SAMPLING = 32_000  # The work that its random runs aim at.
_GLANCE_RUNS = 8, 64  # The fewest and the most of those.
_GLANCE_TRIALS = 3
_PRINTED_PRECISION = 1e-10  # The last digit that an audit prints.


class Auditor:
    """Audits one strategy.

    Args:
        strategy: what is audited.
        adversaries: weaker adversaries, whose success is scored beside the leak.
        effort: the work that a certificate or a walk may take, in queries of a plain function.
        samples: the runs of a sampled audit. By default, as many as their cost allows.
        seed: seeds the samples and the replays.
        certificate: whether a certificate may be used in place of a walk.

    Attributes:
        tree: once the tree has been walked, its leaves, and the problem whose units they are in.

    Raises:
        PrivgymError: if an argument is out of range, or the strategy makes too many queries.
    """

    def __init__(
        self,
        strategy: Strategy,
        adversaries: Sequence[Adversary] = (),
        *,
        effort: int = EFFORT,
        samples: int | None = None,
        seed: int | None = 0,
        certificate: bool = True,
    ) -> None:
        if (strategy.planned_queries or 0) > MOST_QUERIES_A_RUN:
            raise PrivgymError(
                f"{strategy.name} makes {strategy.planned_queries:,} queries a run, and the audit's limit is "
                f"{MOST_QUERIES_A_RUN:,}"
            )
        self.strategy = self._as_played(unscaled(strategy))
        self.problem = strategy.problem
        self._stated = self.problem.stated
        self.adversaries = adversaries
        self.effort = read_whole("effort", effort, least=0)
        self.samples = None if samples is None else read_whole("samples", samples, least=1)
        self.seed = seed
        self._may_certify = certificate
        self.sampler = Sampler(self.strategy, seed)
        self.tree: tuple[Sequence[Leaf], Problem] | None = None

    def audit(self) -> Audit:
        """The whole audit: `measure`, then `confirm`.

        Raises:
            StrategyError: if the strategy raises, does not stop, or does not repeat itself.
            PrivgymError: if floats are too coarse for a certificate of this problem.
        """
        return self.confirm(self.measure())

    def measure(self) -> Audit:
        """The audit without the long replay that `confirm` adds. It raises the same errors as `audit`."""
        strategy = self.strategy
        if strategy.user_code:  # One run often reveals hidden state, so look for it before any long work.
            strategy.user_code.latest_state = None
            pilot = Sampler(with_cache(strategy), self.seed, "pilot").run().leaf
            replay_all(strategy, [pilot], afresh=True)

        proof = with_state_check(strategy, self._fresh_certificate)
        if self._caches_moves():  # The cached moves must be those that the strategy makes every time.
            checks = [self.sampler.replayed_run().leaf for _ in range(_SPOT_CHECKS)]
            strategy.forget()
            replay_all(strategy, checks)

        if proof is None:  # A public strategy with too many states to certify has too many to walk.
            should_walk = bool(self.problem.prior) or not isinstance(strategy, PublicStrategy)
        else:
            should_walk = not (self._may_certify and self._certificate_suffices(proof))
        if should_walk and (leaves := self._leaves()):
            return self.of_leaves(leaves)
        if proof and self._may_certify:
            proof.check_floats(self.problem)
            # Replaying privgym's own code on moves that are cached, and checked above, could show nothing.
            replays = strategy.user_code is not None or not self._caches_moves()
            scores = sampled_audit(
                self.sampler, self.adversaries, self.samples, _SCORED_SAMPLES, replays=replays
            )
            return self._finish(_certified(proof, scores), None)
        return self._finish(self._sample(), None)

    def glance(self) -> Audit:
        """A quick audit of a policy's mode: exact if its tree is tiny, and otherwise from a few runs.

        Their bounds hold, but are wide. This sets the auditor's `effort` and `samples`.
        """
        fair = Sampler(self.strategy, self.seed, "fair trials")
        trials = [fair.run(FairCoins).leaf for _ in range(_GLANCE_TRIALS)]
        cost = max(run_cost(self.strategy, leaf.queries) for leaf in trials)
        self.effort = _GLANCE_WALK
        self.samples = int(np.clip(_GLANCE_SAMPLING // cost, *_GLANCE_RUNS))
        # With fair coins, the mean of 1/mass is the number of leaves (Knuth's estimate).
        masses = masses_of(trials, self.strategy.problem)
        if masses.all() and cost * np.mean(1 / masses) <= 2 * self.effort:
            with suppress(TooLarge):
                leaves = self.strategy.leaves(self.effort)
                return self.of_leaves(leaves or list(Walk(self.strategy, self.effort)))
        sampler = Sampler(self.strategy, self.seed, "glance")
        return self._finish(rough_audit(sampler, self.adversaries, self.samples), None)

    def of_leaves(self, leaves: Sequence[Leaf]) -> Audit:
        """The exact audit, given all the leaves of the strategy's tree. None of them is replayed."""
        problem = self.strategy.problem
        if problem != self._stated and floats_matter(self._stated, leaves):
            leaves, problem = as_sent(leaves, self._stated), self._stated
        self.tree = leaves, problem
        return self._finish(exact_audit(leaves, problem, self.adversaries), leaves)

    def _finish(self, found: Audit, leaves: Sequence[Leaf] | None) -> Audit:
        """The audit for the problem as it was stated, and in its model."""
        return self._adjust_to_model(replace(found, problem=self.problem), leaves)

    def confirm(self, found: Audit) -> Audit:
        """Replay a user's code at length, to find randomness that no checksum of its state shows.

        Args:
            found: the result of `measure`.

        Returns:
            That audit. If there is user code, its `method` now says how rare any such randomness must be.

        Raises:
            StrategyError: if a replay differs from the first run.
        """
        if self.strategy.user_code is None:
            return found
        sampler = Sampler(self.strategy, self.seed, "replays")
        bound = replay_at_random(self.strategy, with_cache(self.strategy), lambda: sampler.run().leaf)
        return replace(found, method=f"{found.method}; {bound}")

    def _fresh_certificate(self) -> Certificate | None:
        """The certificate, with every move worked out anew, so that a state check sees it done."""
        self.strategy.forget()
        return self.certificate()

    def certificate(self) -> Certificate | None:
        """Try for a certificate alone. The sampler goes on to use the moves that this caches.

        Nothing is replayed, so by itself it holds only for a strategy that has no code of the user's.
        """
        self.sampler.strategy = with_cache(self.strategy)
        if self.problem.prior:
            return None
        proof = self._certificate(self.effort // (STATE_COST * self.strategy.query_cost))
        if proof and not self._stated.is_unit:  # Its queries are rounded again, to the floats of the range.
            return proof._replace(rounding=proof.rounding + proof.leaves * self._stated.slack)
        return proof

    def _leaves(self) -> list[Leaf] | None:
        """The whole tree, by the strategy's own shortcut if it has one, or None if it is too large."""
        try:
            if (leaves := self.sampler.strategy.leaves(self.effort)) is None:
                return self._walk()
        except TooLarge:
            return None
        self._check_shortcut(leaves)
        return leaves

    def _walk(self) -> list[Leaf]:
        """Run the strategy once for each leaf, and replay them all. Raises TooLarge past `effort`."""

        # If `effort` can walk the tree, leaves that cost over 2 × effort × their mass have under half of all
        # the mass. So if every trial ends in such a leaf, the tree is almost surely too large.
        # That holds for any weights on the leaves. Fair coins show a tree whose leaves are mostly unlikely.
        def is_dear(leaf: Leaf) -> bool:
            mass: float = masses_of([leaf], self.strategy.problem)[0]
            return run_cost(self.strategy, leaf.queries, len(leaf.draws)) > 2 * self.effort * mass

        fair = Sampler(self.sampler.strategy, self.seed, "fair trials")
        for trial in (self.sampler.replayed_run, partial(fair.run, FairCoins)):
            if all(is_dear(trial().leaf) for _ in range(_TRIAL_RUNS)):
                raise TooLarge
        leaves = list(Walk(self.strategy, self.effort))
        replay_all(self.strategy, leaves[::-1])
        return leaves

    # What a harder model may change.

    def _as_played(self, strategy: Strategy) -> Strategy:
        """The strategy in a form that is run on a truthful oracle."""
        return strategy

    def _certificate(self, most_states: int) -> Certificate | None:
        """The strategy's certificate, or None if it is of a kind that has none, or has too many states."""
        cached = self.sampler.strategy
        if isinstance(cached, SelfCertifying):
            return cached.certificate()
        return certify(cached, most_states) if isinstance(cached, CachedStrategy) else None

    def _caches_moves(self) -> bool:
        """Whether the audit reuses the strategy's moves, in place of asking for them each time."""
        return self.sampler.strategy is not self.strategy or isinstance(self.strategy, SelfCertifying)

    def _certificate_suffices(self, proof: Certificate) -> bool:
        """Whether the certificate makes a walk needless."""
        if isinstance(self.strategy, SelfCertifying):  # Its walk takes a whole run for each leaf.
            return proof.leaves * proof.queries > _SMALL_TREE
        return proof.leaves * proof.coin_paths > _SMALL_TREE

    def _check_shortcut(self, leaves: list[Leaf]) -> None:
        """Replay some of the leaves that the strategy found without being run."""
        replays = _SMALL_TREE if self.strategy.user_code else _SPOT_CHECKS
        replay_all(self.strategy, leaves[:: math.ceil(len(leaves) / replays)])

    def _sample(self) -> Audit:
        """The audit of a tree that can be neither certified nor walked."""
        sampler = self.sampler
        if floats_matter(self._stated):
            sampler = Sampler(in_units(sampler.strategy, self._stated), self.seed, "as sent")
        return rule_out_misses(sampled_audit(sampler, self.adversaries, self.samples), sampler, self.effort)

    def _adjust_to_model(self, found: Audit, leaves: Sequence[Leaf] | None) -> Audit:
        """The final audit, given one against an adversary who sees every query, and the leaves if known."""
        return found


def _certified(proof: Certificate, sampled: Audit) -> Audit:
    """Put a certificate's figures into a sampled audit, and keep those that it does not have."""
    leak = float(proof.leak)
    accurate = proof.accuracy == 1
    method = f"certificate of {proof.states:,} public states"
    if proof.rounding > _PRINTED_PRECISION:
        method += f"; rounding the queries to floats moves its figures by at most {proof.rounding:.1e}"
    return replace(
        sampled,
        queries=proof.queries,
        accuracy=1.0 if accurate else min(float(proof.accuracy), math.nextafter(1, 0)),
        accurate=accurate,
        leak=leak,
        leak_interval=(leak, leak),
        private=proof.leak * sampled.problem.level <= 1,
        exact=True,
        method=method,
        leak_is_bound=False,
        miss_bound=None,
        cover=proof.cover,
    )


def exact_audit(leaves: Sequence[Leaf], problem: Problem, adversaries: Sequence[Adversary] = ()) -> Audit:
    """Add up a whole tree, against an adversary who sees every query.

    Args:
        leaves: all the leaves of the strategy's tree.
        problem: the problem that it solves.
        adversaries: weaker adversaries, whose success is scored beside the leak.

    Returns:
        The audit. A leak that passes 1/L by no more than rounding could explain counts as 1/L. Under
            a smooth prior or past values, privacy is undecided if 1/L lies within the leak's error.
    """
    masses = masses_of(leaves, problem)
    slack = rounding_slack(leaves, problem)

    def mean(values: Floats) -> float:
        return snap_to_fraction(math.fsum(masses * values), slack)

    guesses = best_guesses(leaves, problem)
    leak = math.fsum(guess.window_mass for guess in guesses)
    error = min(math.fsum(guess.window_error for guess in guesses) + problem.sampling_error, max(1 - leak, 0))
    limit = 1 / problem.level
    private = True if leak + error <= limit + slack else False if leak > limit + slack else None
    most = limit if private else 1.0
    leak = min(snap_to_fraction(leak, slack), most)
    method = f"exact walk of {len(leaves):,} leaves"
    if error > slack:
        cause = (
            "on fresh targets" if problem.prior and problem.prior.sample_size else "under the smooth prior"
        )
        method += f"; {cause}, the leak may be up to {error:.2g} higher"
    missed = missed_shares(leaves, problem)
    accuracy = min(mean(1 - missed), math.nextafter(1, 0)) if missed.any() else 1.0
    return Audit(
        problem=problem,
        queries=max(leaf.queries for leaf in leaves),
        accuracy=accuracy,
        accurate=accuracy >= float(problem.accuracy),
        leak=leak,
        leak_interval=(leak, min(leak + error, most) if error > slack else leak),
        private=private,
        exact=private is not None,
        method=method if private is not None else f"too close to call: {method}",
        cell_leak=snap_to_fraction(math.fsum(guess.cell_mass for guess in guesses), slack),
        cell_queries=mean(successes(leaves, query_cells, problem, np.sum)),
        adversaries={each.name: mean(successes(leaves, each.guess, problem)) for each in adversaries},
        cover=least_cover(leaves, problem),
    )
