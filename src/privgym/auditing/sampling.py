"""The audit of a tree that is too large to walk, from a sample of runs.

The leak is the mean, over transcripts, of the posterior mass in the heaviest window. So each sampled run
gives one value in [0, 1]: that mass, under its transcript's exact posterior. These values vary less than an
adversary's hits and misses would. A confidence interval on their mean bounds the leak, and the strategy is
called private only if the upper end is at most 1/L.

The posterior comes from the strategy itself, or from a walk of just the leaves that have that transcript.
Where that is too much work, there are two fallbacks, which can only overstate the leak:

1. The adversary is also told the run's coins, so that only the responses fork. It could ignore them, so its
   success is an upper bound.
2. If that is too much work as well, the run counts as 1.

The interval's lower end then comes from the best of the scored adversaries. `risk`, here, is the chance that
a bound is wrong.

Without noise, "accurate" means that no run misses. One miss refutes that, and no number of hits proves it.
But hits bound the chance of a miss, so a strategy with coins, whose tree may be beyond any walk, is called
accurate on statistical grounds if it plays `HIT_RUNS` fresh runs without one. A strategy that misses once in
a thousand runs gets through those with a chance below `RISK`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from privgym.auditing.replay import RISK, replay, replay_all
from privgym.auditing.tally import missed_shares, pieces_of, successes, weigh
from privgym.auditing.verdict import Audit
from privgym.auditing.walk import RecordedCoins, Walk, leaf_of, run_cost, run_on
from privgym.core.numbers import SLACK, SPACING, Floats
from privgym.core.streams import stream
from privgym.search.adversary import Adversary
from privgym.search.coins import RandomCoins
from privgym.search.guesses import query_cells
from privgym.search.leaves import Leaf, TooLarge
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy
from privgym.search.windows import Piece

MISS_LIMIT = 1e-3
"""The chance of a miss that a statistical verdict of "accurate" rules out."""
HIT_RUNS = math.ceil(math.log(RISK) / math.log1p(-MISS_LIMIT))
"""The runs without a miss that it takes."""

_HIT_EFFORT = 50_000_000  # The work that those may take, unless the audit's own effort is more.
_RUNS_AT_ONCE = 256
POSTERIOR_EFFORT = 300_000  # The work that one posterior may take, in queries of a plain function.
_SAMPLING_EFFORT = 4_000_000  # The work that the default number of samples aims at.
_FEWEST_SAMPLES = 100
_MOST_SAMPLES = 4000
_PILOTS = 4
_TARGETS_AT_ONCE = 256  # Drawn from a prior, whose quantiles are much cheaper in bulk.
_SMOOTH_ERROR = (
    1e-3  # Under a smooth prior, bounds on a window's mass that are this close count as its value.
)
_ROOT_ERROR = 1e-12  # The precision to which a confidence bound is solved for.


class _Method(Enum):
    """How a sample's posterior is found. Each value is its description in the audit."""

    EXACT = "each with its exact posterior"
    GIVEN_COINS = "with too many coins or errors to sum over, so the leak is an upper bound that reveals them"
    TRIVIAL = "whose posteriors are out of reach, so the leak is the trivial upper bound"


class Sample(NamedTuple):
    """One run on a random target."""

    leaf: Leaf
    transcript: tuple[float, ...]
    coin_seed: int


class _Masses(NamedTuple):
    """The posterior mass of the best guesses against one sample. The defaults hold for any posterior."""

    window_at_least: float = 0.0
    window_at_most: float = 1.0
    cell: float = 1.0


class Sampler:
    """Runs a strategy on random targets and coins, from a stream that no environment uses.

    Args:
        strategy: what is run.
        seed: seeds the targets and the coins.
        purpose: samplers with one seed and different purposes are independent.

    Attributes:
        work: the work of its replayed runs and its walks, in queries of a plain function.
    """

    def __init__(self, strategy: Strategy, seed: int | None, purpose: str = "audit") -> None:
        self.strategy = strategy
        self._random = stream(purpose, seed)
        self._targets: list[float] = []
        self.work = 0

    def _target(self) -> list[float]:
        problem = self.strategy.problem
        if problem.prior is None:
            uniform: list[float] = problem.from_unit(self._random.random(problem.dimensions)).tolist()
            return uniform
        if not self._targets:
            shares = self._random.random(_TARGETS_AT_ONCE)
            self._targets = problem.from_unit(problem.prior.quantile(shares)).tolist()
        return [self._targets.pop()]

    def run(self, kind: type[RecordedCoins] = RecordedCoins) -> Sample:
        """One run on a new target, with new coins of this kind."""
        coin_seed = int(self._random.integers(2**63))
        coins = kind(RandomCoins(coin_seed))
        run = run_on(self.strategy, self._target(), coins)
        return Sample(leaf_of(run, coins), run.transcript, coin_seed)

    def replayed_run(self) -> Sample:
        """A new run, which is then replayed. Raises StrategyError if the two differ."""
        sample = self.run()
        replay(self.strategy, sample.leaf)
        self.work += 2 * run_cost(self.strategy, sample.leaf.queries)
        return sample

    def posterior(self, sample: Sample, method: _Method) -> list[Piece] | None:
        """The posterior given a sample's transcript, up to a factor, or None if `method` cannot find it."""
        if method is _Method.TRIVIAL:
            return None
        if method is _Method.EXACT and (pieces := self.strategy.posterior(sample.transcript)) is not None:
            return pieces
        coin_seed = sample.coin_seed if method is _Method.GIVEN_COINS else None
        walk = Walk(self.strategy, POSTERIOR_EFFORT, sample.transcript, coin_seed)
        try:
            leaves = list(walk)
        except TooLarge:
            return None
        finally:
            self.work += walk.work
        pieces = pieces_of(leaves if coin_seed is None else (leaf._replace(chance=1.0) for leaf in leaves))
        return pieces if any(piece.density for piece in pieces) else None


def sampled_audit(
    sampler: Sampler,
    adversaries: Sequence[Adversary],
    samples: int | None,
    most_samples: int = _MOST_SAMPLES,
    known_bound: float = 1.0,
    doubling: bool = False,
    replays: bool = True,
) -> Audit:
    """Audit a strategy from random runs.

    Args:
        sampler: runs the strategy.
        adversaries: weaker adversaries. Their success is scored, and bounds the leak from below.
        samples: the number of runs, or None to choose it from their cost.
        most_samples: the most that is chosen in that way.
        known_bound: an upper bound on the leak that has been proved already.
        doubling: whether to start with a quarter of the chosen number, and double it up to four times, until
            accuracy and privacy are both decided. The risk is split evenly among those five tests. This does
            not apply if `samples` is given, or if the adversary must be told the coins.
        replays: whether each run is replayed. It must be, if a verdict is to rest on these runs.

    Returns:
        An audit that is not `exact`.

    Raises:
        StrategyError: if the strategy does not repeat itself.
    """
    problem = sampler.strategy.problem
    method, affordable = _plan(sampler)
    count = samples or min(max(affordable, _FEWEST_SAMPLES), most_samples)
    sizes = [count]
    if doubling and not samples and method is not _Method.GIVEN_COINS:
        sizes = [count * 2**turn // 4 for turn in range(5)]

    leaves: list[Leaf] = []
    masses: list[_Masses] = []
    for size in sizes:
        while len(leaves) < size:
            sample = sampler.replayed_run() if replays else sampler.run()
            leaves.append(sample.leaf)
            masses.append(_weigh(sampler, sample, method))
        found = _summarise(problem, leaves, masses, adversaries, method, RISK / len(sizes))
        low, high = found.leak_interval
        if known_bound < high:
            found = replace(
                found,
                leak=min(found.leak, known_bound),
                leak_interval=(min(low, known_bound), known_bound),
                private=known_bound <= 1 / problem.level or found.private,
                method=f"{found.method}; the upper end is exact, for an adversary who is told more",
            )
        if None not in (found.private, found.accurate):
            break
    return found


def rough_audit(sampler: Sampler, adversaries: Sequence[Adversary], runs: int) -> Audit:
    """An audit from a few runs and no walks. The leak needs a strategy that works out its own posteriors."""
    strategy = sampler.strategy
    samples = [sampler.run() for _ in range(runs)]
    method = _Method.TRIVIAL if strategy.posterior(samples[0].transcript) is None else _Method.EXACT
    masses = [_weigh(sampler, each, method) for each in samples]
    return _summarise(strategy.problem, [each.leaf for each in samples], masses, adversaries, method, RISK)


def rule_out_misses(found: Audit, sampler: Sampler, effort: int) -> Audit:
    """Play `HIT_RUNS` more runs, if only the accuracy of a strategy with coins keeps it from passing.

    Args:
        found: a sampled audit.
        sampler: the one that it came from.
        effort: the work that the runs may take, if that is more than they may by default.

    Returns:
        The audit, with `accurate` decided unless the runs would take more work than that.
    """
    problem = sampler.strategy.problem
    if not found.private or found.accurate is not None or problem.accuracy < 1:
        return found
    work = HIT_RUNS * run_cost(sampler.strategy, found.queries)
    for played in range(0, HIT_RUNS, _RUNS_AT_ONCE):
        leaves = [sampler.run().leaf for _ in range(min(_RUNS_AT_ONCE, HIT_RUNS - played))]
        found = replace(found, queries=max(found.queries, *(leaf.queries for leaf in leaves)))
        if missed := float(missed_shares(leaves, problem).sum()):
            runs = played + len(leaves)
            accuracy = min(1 - missed / runs, math.nextafter(1, 0))
            method = f"{found.method}; it missed within {runs:,} more runs"
            return replace(found, accuracy=accuracy, accurate=False, miss_bound=None, method=method)
        if not played and not any(leaf.draws for leaf in leaves):
            return found
        if work > max(effort, _HIT_EFFORT):
            return replace(found, method=f"{found.method}; ruling out misses would take effort={work:_}")
    method = (
        f"{found.method}; no miss in {HIT_RUNS:,} more runs, so under 1 run in {1 / MISS_LIMIT:,.0f} misses"
    )
    return replace(found, accurate=True, miss_bound=MISS_LIMIT, method=method)


def _plan(sampler: Sampler) -> tuple[_Method, int]:
    """The best method that works on a few pilot runs, and the number of samples that its cost allows.

    The pilots are then thrown away, since the bounds hold only if neither choice depends on the samples.
    """
    pilots = [sampler.replayed_run() for _ in range(_PILOTS)]
    replay_all(sampler.strategy, [pilot.leaf for pilot in pilots])
    for method in _Method:
        sampler.work = 0
        if method is _Method.TRIVIAL or all(sampler.posterior(pilot, method) for pilot in pilots):
            break
    for _ in range(_PILOTS):  # Add the work of as many runs to that of the posteriors.
        sampler.replayed_run()
    return method, _SAMPLING_EFFORT * _PILOTS // sampler.work


def _weigh(sampler: Sampler, sample: Sample, method: _Method) -> _Masses:
    """Find a sample's posterior, and weigh its heaviest window and δ-cell."""
    pieces = sampler.posterior(sample, method)
    if not pieces or not (best := weigh(pieces, sampler.strategy.problem)).total:
        return _Masses()
    at_least = best.window_mass / best.total if method is _Method.EXACT else 0.0
    at_most = min((best.window_mass + best.window_error) / best.total, 1.0)
    return _Masses(at_least, at_most, best.cell_mass / best.total)


def _summarise(
    problem: Problem,
    leaves: list[Leaf],
    masses: list[_Masses],
    adversaries: Sequence[Adversary],
    method: _Method,
    risk: float,
) -> Audit:
    """The audit from the samples so far. Each end of its interval is wrong with at most the chance `risk`."""
    count = len(leaves)
    at_least, at_most, cell = np.array(masses).T
    scores = {each.name: float(successes(leaves, each.guess, problem).mean()) for each in adversaries}

    # The lower end is the best of a blind guess, each adversary, and the posteriors.
    risk_each = risk / (1 + len(scores))
    blind = problem.blind_guess.window_mass if problem.prior else problem.window**problem.dimensions
    attack = lower_bound(max(scores.values(), default=0.0), count, risk_each)
    # Rounding can move a window's end by one float, which is about this share of a piece of width ε.
    rounding = problem.dimensions * SPACING * (problem.slack / SLACK) / float(problem.unit.epsilon)
    low = max(blind, attack, 1 - betting_bound(1 - at_least, risk_each) - rounding)
    high = min(betting_bound(at_most, risk) + rounding + problem.sampling_error, 1.0)

    missed = missed_shares(leaves, problem)
    accuracy = 1 - float(missed.mean())
    accurate: bool | None = None
    if problem.accuracy == 1:  # One miss refutes that, and no number of hits proves it.
        accurate = False if missed.any() else None
    elif lower_bound(accuracy, count, risk) >= problem.accuracy:
        accurate = True
    elif upper_bound(accuracy, count, risk) < problem.accuracy:
        accurate = False
    return Audit(
        problem=problem,
        queries=max(leaf.queries for leaf in leaves),
        accuracy=accuracy,
        accurate=accurate,
        miss_bound=None if accurate is False else upper_bound(1 - accuracy, count, risk),
        leak=min(float(at_most.mean()), 1.0),
        leak_interval=(low, high),
        private=True if high <= 1 / problem.level else False if low > 1 / problem.level else None,
        exact=False,
        method=f"statistical: {count:,} sampled transcripts, {method.value}",
        cell_leak=float(cell.mean()),
        cell_queries=float(successes(leaves, query_cells, problem, np.sum).mean()),
        adversaries=scores,
        leak_is_bound=bool((at_least < at_most - _SMOOTH_ERROR * bool(problem.prior)).any()),
        scores_sampled=True,
    )


def betting_bound(values: Floats, risk: float) -> float:
    """An upper confidence bound on a mean, which is tight where the samples vary little.

    To test a mean m, a gambler stakes a fixed share of its wealth on each sample being below m, at odds that
    are fair if the mean is m. By Markov's inequality, the average wealth of several such gamblers then grows
    by a factor of 1/risk with at most the chance `risk`. So if it does grow that much, m is rejected.

    Args:
        values: independent samples in [0, 1].
        risk: the chance that the bound may be wrong.

    Returns:
        The least mean above that of the samples which is rejected, or 1.
    """
    stakes = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 0.99])[:, None]

    def evidence(mean: float) -> float:
        log_wealth = np.log1p(stakes * (mean - values.clip(0, 1)) / (1 - mean)).sum(axis=1)
        return float(np.logaddexp.reduce(log_wealth)) - math.log(len(stakes) / risk)

    return _least_rejected(evidence, float(values.mean()))


def lower_bound(mean: float, count: int, risk: float) -> float:
    """A lower confidence bound on a mean. The arguments are those of `upper_bound`."""
    return 1 - upper_bound(1 - mean, count, risk)


def upper_bound(mean: float, count: int, risk: float) -> float:
    """An upper confidence bound on a mean, by Hoeffding's inequality in its relative entropy form.

    Args:
        mean: the mean of independent samples in [0, 1].
        count: their number.
        risk: the chance that the bound may be wrong.
    """
    from scipy.special import rel_entr

    mean = min(max(mean, 0.0), 1.0)
    return _least_rejected(
        lambda true: count * (rel_entr(mean, true) + rel_entr(1 - mean, 1 - true)) + math.log(risk), mean
    )


def _least_rejected(evidence: Callable[[float], float], sample_mean: float) -> float:
    """The least mean above `sample_mean` at which `evidence` turns positive, rounded up, or else 1."""
    from scipy.optimize import brentq

    highest = 1 - _ROOT_ERROR
    if sample_mean >= highest or evidence(highest) <= 0:
        return 1.0
    return float(brentq(evidence, max(sample_mean, 0.0), highest, xtol=_ROOT_ERROR / 2)) + _ROOT_ERROR
