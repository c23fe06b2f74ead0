"""Training an attacker on a strategy's episodes, and scoring it on fresh ones."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from privgym.agents.adversaries.learned import LearnedAdversary
from privgym.agents.adversaries.sequence import SequenceAdversary
from privgym.auditing.sampling import lower_bound, upper_bound
from privgym.auditing.tally import successes
from privgym.auditing.walk import Tape, leaf_of, run_on
from privgym.core.numbers import read_whole
from privgym.core.streams import stream
from privgym.search.adversary import PastEpisode
from privgym.search.coins import RandomCoins
from privgym.search.strategy import Run, Strategy

EPISODES = 20_000
_RISK = 0.005  # For each end of the interval.


@dataclass(frozen=True)
class Attack:
    """A trained attacker, and its success on fresh episodes with a 99% confidence interval."""

    adversary: LearnedAdversary
    success: float
    interval: tuple[float, float]
    episodes: int

    def to_json(self) -> dict[str, Any]:
        figures = {"success": self.success, "interval": self.interval, "episodes": self.episodes}
        return {"kind": self.adversary.name} | figures


def _runs(strategy: Strategy, purpose: str, seed: int | None) -> Iterator[tuple[Run, float]]:
    """Runs on random targets. A run that drew no coin serves again for every target in its bracket."""
    random = stream(purpose, seed)
    coins = RandomCoins(int(random.integers(2**63)))
    known: list[tuple[float, float, Run]] = []
    while True:
        target = random.random()
        at = bisect_right(known, target, key=lambda entry: entry[0])
        if at and target < known[at - 1][1]:
            yield known[at - 1][2], target
            continue
        run = run_on(strategy, [target], tape := Tape(coins))
        if not tape.draws:
            known.insert(at, (*run.bracket, run))
        yield run, target


def attack(
    strategy: Strategy,
    kind: type[LearnedAdversary] = SequenceAdversary,
    *,
    episodes: int = EPISODES,
    updates: int | None = None,
    seed: int | None = 0,
) -> Attack:
    """Train a new adversary on `episodes` runs of the strategy, and score it on as many others."""
    problem, episodes = strategy.problem, read_whole("episodes", episodes, least=1)
    adversary = kind(problem, seed)
    past = islice(_runs(strategy, "past episodes", seed), episodes)
    adversary.fit([PastEpisode(run.queries, target) for run, target in past], updates)

    fresh = [run for run, _ in islice(_runs(strategy, "fresh episodes", seed), episodes)]
    leaves = {run: leaf_of(run) for run in set(fresh)}
    hits = successes([leaves[run] for run in fresh], adversary.guess, problem)
    success = float(np.clip(hits.mean(), 0, 1))
    interval = lower_bound(success, episodes, _RISK), upper_bound(success, episodes, _RISK)
    return Attack(adversary, success, interval, episodes)
