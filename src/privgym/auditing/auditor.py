"""The audit of one strategy: choosing a method, and checking that the result holds for real runs.

A strategy's leak is the success of the adversary who, for each transcript, names the window with the most
posterior mass. There are three ways to find it, from the most to the least exact knowledge of the strategy:

1. A strategy that acts on public state gets a `certificate`, in exact arithmetic and at any ε.
2. Otherwise its tree of responses and coins is walked, and the leaves are grouped by transcript.
3. A tree that is too large is sampled, which gives a confidence interval.

`Auditor` serves the basic model. Each harder model has a subclass in a file of its own.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from privgym.auditing.certificate import Certificate, certify
from privgym.auditing.replay import replay_all, replay_at_random, settled
from privgym.auditing.sampling import Sampler, sampled_audit
from privgym.auditing.tally import best_guesses, misses, rounding_slack, successes
from privgym.auditing.verdict import Audit
from privgym.auditing.walk import Walk, run_cost
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats, read_whole, tidy
from privgym.search.adversary import Adversary, query_cells
from privgym.search.functions import MOST_QUERIES_A_RUN
from privgym.search.leaves import Leaf, TooLarge
from privgym.search.problem import Problem
from privgym.search.public_strategy import STATE_COST, PublicStrategy, Remembered
from privgym.search.strategy import Strategy

EFFORT = 10_000_000
"""The work that a walk may take by default, in queries of a plain function."""

_PROBES = 30
_SPOT_CHECKS = 32  # The replays of a tree that was not found by running the strategy.
_SMALL_TREE = 4096  # Up to so many leaves a walk is quick, and it scores the weaker adversaries exactly.
_SCORED_SAMPLES = 300
_PRINTED = 1e-10  # The last digit that an audit prints.


class Auditor:
    """Audits one strategy.

    Args:
        strategy: what is audited.
        adversaries: weaker adversaries, whose success is scored beside the leak.
        effort: the work that a certificate or a walk may take, in queries of a plain function.
        samples: the runs of a sampled audit. By default, as many as their cost allows.
        seed: of the samples and the replays.
        certificate: whether a certificate may stand for a walk.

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
        self.strategy = self._as_played(strategy)
        self.problem = strategy.problem
        self.adversaries = adversaries
        self.effort = read_whole("effort", effort, least=0)
        self.samples = None if samples is None else read_whole("samples", samples, least=1)
        self.seed = seed
        self._may_certify = certificate
        self.sampler = Sampler(self.strategy, seed)

    def audit(self) -> Audit:
        """The whole audit."""
        return self.confirm(self.measure())

    def measure(self) -> Audit:
        """The audit, but for the long replay of a user's code."""
        strategy = self.strategy
        if strategy.user_code:  # State that shows at once is named before any long work.
            strategy.user_code.latest_state = None
            pilot = Sampler(_remembered(strategy), self.seed, "pilot").run().leaf
            replay_all(strategy, [pilot], afresh=True)
        proof = settled(strategy, self._prove)
        if self._remembers():  # What is remembered must be what the strategy does every time.
            checks = [self.sampler.draw().leaf for _ in range(_SPOT_CHECKS)]
            strategy.forget()
            replay_all(strategy, checks)
        if proof is None:  # A public strategy with too many states to certify has too many to walk.
            walks = not isinstance(strategy, PublicStrategy)
        else:
            walks = not (self._may_certify and self._suffices(proof))
        if walks and (leaves := self._leaves()):
            return self.of_leaves(leaves)
        if proof and self._may_certify:
            proof.check_floats(self.problem)
            scores = sampled_audit(self.sampler, self.adversaries, self.samples, _SCORED_SAMPLES)
            return self._conclude(_certified(proof, scores), None)
        return self._conclude(self._sample(), None)

    def of_leaves(self, leaves: Sequence[Leaf]) -> Audit:
        """The audit of a whole tree, taking its leaves on trust."""
        return self._conclude(exact_audit(leaves, self.problem, self.adversaries), leaves)

    def confirm(self, found: Audit) -> Audit:
        """Replay a user's code at length, and add to the method a bound on what that could have missed."""
        if self.strategy.user_code is None:
            return found
        sampler = Sampler(self.strategy, self.seed, "replays")
        bound = replay_at_random(self.strategy, _remembered(self.strategy), lambda: sampler.run().leaf)
        return replace(found, method=f"{found.method}; {bound}")

    def _prove(self) -> Certificate | None:
        self.sampler.strategy = _remembered(self.strategy)
        return self._certificate(self.effort // (STATE_COST * self.strategy.query_cost))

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
        # In a tree that `effort` can walk, a random run ends in so small a leaf at most half of the time.
        probes = (self.sampler.draw().leaf for _ in range(_PROBES))
        if all(run_cost(self.strategy, leaf.queries) > 2 * self.effort * leaf.mass for leaf in probes):
            raise TooLarge
        leaves = list(Walk(self.strategy, self.effort))
        replay_all(self.strategy, leaves[::-1])
        return leaves

    # What a harder model may change.

    def _as_played(self, strategy: Strategy) -> Strategy:
        """The strategy in a form that is run on a truthful oracle."""
        return strategy

    def _certificate(self, most_states: int) -> Certificate | None:
        remembered = self.sampler.strategy
        return certify(remembered, most_states) if isinstance(remembered, Remembered) else None

    def _remembers(self) -> bool:
        """Whether the audit reuses the strategy's moves, in place of asking for them each time."""
        return self.sampler.strategy is not self.strategy

    def _suffices(self, proof: Certificate) -> bool:
        """Whether the certificate makes a walk needless."""
        return proof.leaves > _SMALL_TREE

    def _check_shortcut(self, leaves: list[Leaf]) -> None:
        """Replay some of the leaves that the strategy found without being run."""
        replays = _SMALL_TREE if self.strategy.user_code else _SPOT_CHECKS
        replay_all(self.strategy, leaves[:: math.ceil(len(leaves) / replays)])

    def _sample(self) -> Audit:
        return sampled_audit(self.sampler, self.adversaries, self.samples)

    def _conclude(self, found: Audit, leaves: Sequence[Leaf] | None) -> Audit:
        """The model's audit, from that against an adversary who sees every query."""
        return found


def _remembered(strategy: Strategy) -> Strategy:
    return Remembered(strategy) if isinstance(strategy, PublicStrategy) else strategy


def _certified(proof: Certificate, sampled: Audit) -> Audit:
    """The certificate's verdict, with the side figures from samples."""
    leak, accurate = float(proof.leak), proof.accuracy == 1
    method = f"certificate of {proof.states:,} public states"
    if proof.rounding > _PRINTED:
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
    )


def exact_audit(leaves: Sequence[Leaf], problem: Problem, adversaries: Sequence[Adversary] = ()) -> Audit:
    """The audit of a whole tree, given its leaves."""
    masses = np.array([leaf.mass for leaf in leaves])
    slack = rounding_slack(leaves, problem)

    def mean(values: Floats) -> float:
        return tidy(math.fsum(masses * values), slack)

    guesses = best_guesses(leaves, problem)
    leak = math.fsum(guess.window_mass for guess in guesses)
    private = leak <= 1 / problem.level + slack
    leak = min(tidy(leak, slack), 1 / problem.level if private else 1.0)
    missed = misses(leaves, problem)
    accuracy = min(mean(1 - missed), math.nextafter(1, 0)) if missed.any() else 1.0
    return Audit(
        problem=problem,
        queries=max(leaf.queries for leaf in leaves),
        accuracy=accuracy,
        accurate=accuracy >= float(problem.accuracy),
        leak=leak,
        leak_interval=(leak, leak),
        private=private,
        exact=True,
        method=f"exact walk of {len(leaves):,} leaves",
        cell_leak=tidy(math.fsum(guess.cell_mass for guess in guesses), slack),
        cell_queries=mean(successes(leaves, query_cells, problem, np.sum)),
        adversaries={each.name: mean(successes(leaves, each.guess, problem)) for each in adversaries},
    )
