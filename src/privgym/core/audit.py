"""The audit: a strategy against the best possible adversary."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from privgym.core.adversary import Adversary, query_cells
from privgym.core.axes import Product
from privgym.core.certificate import Certificate, certify
from privgym.core.errors import PrivgymError
from privgym.core.functions import MOST_QUERIES_A_RUN
from privgym.core.noise import Listener, WithNoise
from privgym.core.numbers import Floats, read_whole, tidy
from privgym.core.problem import Problem
from privgym.core.public import STATE_COST, PublicStrategy, Remembered
from privgym.core.replay import replay_all, replay_at_random, settled
from privgym.core.sampling import Sampler, sampled_audit
from privgym.core.strategy import Strategy
from privgym.core.tally import best_guesses, misses, rounding_slack, successes
from privgym.core.verdict import Audit
from privgym.core.walk import Leaf, TooLarge, Walk, run_cost
from privgym.core.watching import partly_watched

EFFORT = 10_000_000
"""The work that a walk may take by default, in queries of a plain function."""

_PROBES = 30
_SPOT_CHECKS = 32  # The replays of a tree that was not found by running the strategy.
_SMALL_TREE = 4096  # Up to so many leaves a walk is quick, and it scores the weaker adversaries exactly.
_SCORED_SAMPLES = 300
_PRINTED = 1e-10  # The last digit that an audit prints.
_WATCHED_COST = 150  # The work of a leaf under partial watching.


def audit(strategy: Strategy, adversaries: Sequence[Adversary] = (), **options: Any) -> Audit:
    """`measure`, with its options, and then `confirm`."""
    return confirm(strategy, measure(strategy, adversaries, **options), options.get("seed", 0))


def confirm(strategy: Strategy, found: Audit, seed: int | None = 0) -> Audit:
    """Replay a user's code at length, and add to the method a bound on what that could have missed."""
    if strategy.user_code is None:
        return found
    strategy = WithNoise(strategy) if strategy.problem.noise else strategy
    sampler = Sampler(strategy, seed, "replays")
    bound = replay_at_random(strategy, _remembered(strategy), lambda: sampler.run().leaf)
    return replace(found, method=f"{found.method}; {bound}")


def measure(
    strategy: Strategy,
    adversaries: Sequence[Adversary] = (),
    *,
    effort: int = EFFORT,
    samples: int | None = None,
    seed: int | None = 0,
    certificate: bool = True,
) -> Audit:
    """Certify the strategy or walk its tree if `effort` allows it, and sample it otherwise."""
    effort = read_whole("effort", effort, least=0)
    samples = None if samples is None else read_whole("samples", samples, least=1)
    if (strategy.planned_queries or 0) > MOST_QUERIES_A_RUN:
        raise PrivgymError(
            f"{strategy.name} makes {strategy.planned_queries:,} queries a run, and the audit's limit is "
            f"{MOST_QUERIES_A_RUN:,}"
        )
    problem = strategy.problem
    listener = strategy if isinstance(strategy, Listener) else None
    strategy = WithNoise(strategy) if problem.noise else strategy
    if strategy.user_code:  # State that shows at once is named before any long work.
        pilot = Sampler(_remembered(strategy), seed, "pilot").run().leaf
        replay_all(strategy, [pilot], afresh=True)

    def prove() -> tuple[Strategy, Certificate | None]:
        quick = _remembered(strategy)
        return quick, _certificate(quick, effort // (STATE_COST * strategy.query_cost))

    quick, proof = settled(strategy, prove)
    sampler = Sampler(quick, seed)
    if quick is not strategy or listener:  # What is remembered must be what the strategy does every time.
        checks = [sampler.draw().leaf for _ in range(_SPOT_CHECKS)]
        strategy.forget()
        replay_all(strategy, checks)

    # A public strategy with too many states to certify has too many to walk.
    walks = quick is strategy if proof is None else not (certificate and _suffices(proof, problem, effort))
    if leaves := _leaves(strategy, sampler, effort) if walks else None:
        found = exact_audit(leaves, problem, adversaries)
    elif proof and certificate:
        proof.check_floats(problem)
        found = _certified(proof, sampled_audit(sampler, adversaries, samples, _SCORED_SAMPLES))
    else:
        found = sampled_audit(sampler, adversaries, samples, proven=listener.told_leak if listener else 1.0)
    if problem.watched < 1:
        return partly_watched(found, leaves, sampler, adversaries, effort // 25, seed)
    return found


def _remembered(strategy: Strategy) -> Strategy:
    return Remembered(strategy) if isinstance(strategy, PublicStrategy) else strategy


def _suffices(proof: Certificate, problem: Problem, effort: int) -> bool:
    """Whether to spare the walk. Under partial watching, a certificate gives only an upper bound."""
    too_loose = problem.watched < 1 and not proof.passed and _WATCHED_COST * proof.leaves <= effort
    return proof.leaves > _SMALL_TREE and not too_loose


def _leaves(strategy: Strategy, sampler: Sampler, effort: int) -> list[Leaf] | None:
    """The whole tree, by the strategy's own shortcut if it has one, or None if it is too large."""
    try:
        if (leaves := sampler.strategy.leaves(effort)) is None:
            return _walk(strategy, sampler, effort)
    except TooLarge:
        return None
    if not strategy.problem.noise:  # Those leaves sum over errors, and so are no runs.
        replays = _SMALL_TREE if strategy.user_code else _SPOT_CHECKS
        replay_all(strategy, leaves[:: math.ceil(len(leaves) / replays)])
    return leaves


def _certificate(strategy: Strategy, most_states: int) -> Certificate | None:
    if isinstance(strategy, Remembered):
        return certify(strategy, most_states)
    if not isinstance(strategy, Product):
        return None
    proofs = [proof for factor in strategy.factors if (proof := certify(Remembered(factor), most_states))]
    if len(proofs) < len(strategy.factors):
        return None
    queries, accuracies, leaks, _, leaves, states, roundings = zip(*proofs, strict=True)
    accuracy, leak = Fraction(math.prod(accuracies)), Fraction(math.prod(leaks))
    passed = accuracy == 1 and leak * strategy.problem.level <= 1
    return Certificate(sum(queries), accuracy, leak, passed, math.prod(leaves), sum(states), sum(roundings))


def _walk(strategy: Strategy, sampler: Sampler, effort: int) -> list[Leaf]:
    # In a tree that `effort` can walk, a random run ends in so small a leaf at most half of the time.
    def hopeless(leaf: Leaf) -> bool:
        return run_cost(strategy, leaf.queries) > 2 * effort * leaf.mass

    if all(hopeless(sampler.draw().leaf) for _ in range(_PROBES)):
        raise TooLarge
    leaves = list(Walk(strategy, effort))
    replay_all(strategy, leaves[::-1])
    return leaves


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
