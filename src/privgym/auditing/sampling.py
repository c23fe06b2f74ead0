"""The audit of a tree that is too large to walk: sampled transcripts, each with its exact posterior."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from privgym.auditing.replay import RISK, replay, replay_all
from privgym.auditing.tally import misses, pieces_of, successes
from privgym.auditing.verdict import Audit
from privgym.auditing.walk import Tape, Walk, leaf_of, run_cost, run_on
from privgym.core.numbers import SPACING, Floats
from privgym.core.streams import stream
from privgym.search.adversary import Adversary, query_cells
from privgym.search.coins import RandomCoins
from privgym.search.leaves import Leaf, TooLarge
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy
from privgym.search.windows import Best, Piece, best_guess

POSTERIOR_EFFORT = 300_000
_SAMPLING_EFFORT = 4_000_000
_FEWEST_SAMPLES, _MOST_SAMPLES = 100, 4000
_PILOTS = 4
_ROOT_ERROR = 1e-12


class Sample(NamedTuple):
    leaf: Leaf
    queries: tuple[float, ...]
    coin_seed: int


class Sampler:
    """Runs a strategy on random targets and coins, from a stream that no environment uses."""

    def __init__(self, strategy: Strategy, seed: int | None, purpose: str = "audit") -> None:
        self.strategy = strategy
        self._random = stream(purpose, seed)
        self.work = 0

    def run(self) -> Sample:
        coin_seed = int(self._random.integers(2**63))
        coins = Tape(RandomCoins(coin_seed))
        run = run_on(self.strategy, self._random.random(self.strategy.problem.dimensions).tolist(), coins)
        return Sample(leaf_of(run, coins), run.transcript, coin_seed)

    def draw(self) -> Sample:
        """A run that has been replayed."""
        sample = self.run()
        replay(self.strategy, sample.leaf)
        self.work += 2 * run_cost(self.strategy, sample.leaf.queries)
        return sample

    def posterior(self, queries: tuple[float, ...], coin_seed: int | None = None) -> list[Piece] | None:
        """The posterior given a transcript, and the coins if their seed is told. None if out of reach."""
        if coin_seed is None and (pieces := self.strategy.posterior(queries)) is not None:
            return pieces
        walk = Walk(self.strategy, POSTERIOR_EFFORT, queries, coin_seed)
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
    most: int = _MOST_SAMPLES,
    proven: float = 1.0,
    doubling: bool = False,
) -> Audit:
    """Bound the leak from samples. Only the upper bound can say "private".

    Where the coins are too many to sum over, the upper bound is the success of an adversary who is also told
    the coins, and the lower bound is the best of `adversaries`. Where that is out of reach too, it is 1.
    `proven` is an upper bound that is known already. With `doubling`, more samples are drawn until both
    verdicts are decided, and each look at them takes a share of the risk.
    """
    problem = sampler.strategy.problem

    # Pilot runs settle the method and the number of samples, so that neither depends on the samples.
    pilots = [sampler.draw() for _ in range(_PILOTS)]
    replay_all(sampler.strategy, [pilot.leaf for pilot in pilots])
    for told in (False, True, None):
        sampler.work = 0
        if told is None or all(sampler.posterior(p.queries, p.coin_seed if told else None) for p in pilots):
            break
    for _ in range(_PILOTS):
        sampler.draw()
    count = samples or min(max(_SAMPLING_EFFORT * _PILOTS // sampler.work, _FEWEST_SAMPLES), most)

    looks = [count * 2**turn // 4 for turn in range(5)] if doubling and not (samples or told) else [count]
    leaves: list[Leaf] = []
    masses: list[
        tuple[float, float, float]
    ] = []  # The least and the most of the best window, and the best cell.
    for look in looks:
        for sample in (sampler.draw() for _ in range(look - len(leaves))):
            leaves.append(sample.leaf)
            pieces = (
                None
                if told is None
                else sampler.posterior(sample.queries, sample.coin_seed if told else None)
            )
            best = best_guess(pieces, problem.window) if pieces else Best(1, 0, 1, 1)
            window = best.window_mass / best.total
            masses.append((window if pieces and not told else 0.0, window, best.cell_mass / best.total))
        found = _conclude(problem, leaves, np.array(masses).T, adversaries, told, RISK / len(looks))
        if proven < found.leak_interval[1]:
            found = replace(
                found,
                leak=min(found.leak, proven),
                leak_interval=(min(found.leak_interval[0], proven), proven),
                private=proven <= 1 / problem.level or found.private,
                method=f"{found.method}; the upper end is exact, for an adversary who is told more",
            )
        if None not in (found.private, found.accurate):
            break
    return found


def _conclude(
    problem: Problem,
    leaves: list[Leaf],
    masses: Floats,
    adversaries: Sequence[Adversary],
    told: bool | None,
    risk: float,
) -> Audit:
    count, (at_least, at_most, cell) = len(leaves), masses
    scores = {each.name: float(successes(leaves, each.guess, problem).mean()) for each in adversaries}
    shared = risk / (1 + len(scores))
    attack = lower_bound(max(scores.values(), default=0.0), count, shared)
    rounding = problem.dimensions * SPACING / float(problem.epsilon)  # Of a window's end, against a piece.
    low = max(problem.window**problem.dimensions, attack, 1 - betting_bound(1 - at_least, shared) - rounding)
    high = min(betting_bound(at_most, risk) + rounding, 1.0)
    missed = misses(leaves, problem)
    accuracy, accurate = 1 - float(missed.mean()), False if missed.any() else None
    if problem.accuracy < 1:
        sure = lower_bound(accuracy, count, risk) >= problem.accuracy
        accurate = sure if sure or upper_bound(accuracy, count, risk) < problem.accuracy else None
    method = {
        False: "each with its exact posterior",
        True: "with too many coins or errors to sum over, so the leak is an upper bound that reveals them",
        None: "whose posteriors are out of reach, so the leak is the trivial upper bound",
    }[told]
    return Audit(
        problem=problem,
        queries=max(leaf.queries for leaf in leaves),
        accuracy=accuracy,
        accurate=accurate,
        leak=min(float(at_most.mean()), 1.0),
        leak_interval=(low, high),
        private=True if high <= 1 / problem.level else False if low > 1 / problem.level else None,
        exact=False,
        method=f"statistical: {count:,} sampled transcripts, {method}",
        cell_leak=float(cell.mean()),
        cell_queries=float(successes(leaves, query_cells, problem, np.sum).mean()),
        adversaries=scores,
        leak_is_bound=bool((at_least < at_most).any()),
        scores_sampled=True,
    )


def betting_bound(values: Floats, risk: float) -> float:
    """An upper bound on the mean of samples in [0, 1], which is tight where they vary little.

    If the mean were m, a gambler who stakes a fixed share on each sample being below m would not expect to
    gain. By Markov's inequality, a mix of such gamblers multiplies its stake by 1/risk with at most that
    chance.
    """
    shares = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 0.99])[:, None]

    def evidence(mean: float) -> float:
        gains = np.log1p(shares * (mean - values.clip(0, 1)) / (1 - mean)).sum(axis=1)
        return float(np.logaddexp.reduce(gains)) - math.log(len(shares) / risk)

    return _least_refuted(evidence, float(values.mean()))


def lower_bound(mean: float, count: int, risk: float) -> float:
    """The mirror image of `upper_bound`."""
    return 1 - upper_bound(1 - mean, count, risk)


def upper_bound(mean: float, count: int, risk: float) -> float:
    """Hoeffding's bound, in its relative entropy form, on the true mean of `count` samples in [0, 1]."""
    from scipy.special import rel_entr

    mean = min(max(mean, 0.0), 1.0)
    return _least_refuted(
        lambda true: count * (rel_entr(mean, true) + rel_entr(1 - mean, 1 - true)) + math.log(risk), mean
    )


def _least_refuted(evidence: Callable[[float], float], seen: float) -> float:
    """The least mean above the one `seen` against which the evidence is positive, rounded up; or else 1."""
    from scipy.optimize import brentq

    highest = 1 - _ROOT_ERROR
    if seen >= highest or evidence(highest) <= 0:
        return 1.0
    return float(brentq(evidence, max(seen, 0.0), highest, xtol=_ROOT_ERROR / 2)) + _ROOT_ERROR
