"""Training an attacker on a strategy's episodes, and scoring it on fresh ones."""

import hashlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np

from privgym.agents.adversaries.learned import LearnedAdversary
from privgym.agents.adversaries.sequence import SequenceAdversary
from privgym.auditing.sampling import lower_bound, upper_bound
from privgym.auditing.tally import successes
from privgym.auditing.walk import RecordedCoins, leaf_of, run_on
from privgym.core.numbers import read_whole
from privgym.core.streams import stream
from privgym.search.adversary import PastEpisode
from privgym.search.coins import RandomCoins
from privgym.search.leaves import pack
from privgym.search.strategy import Run, Strategy

EPISODES = 20_000
_TAIL_CHANCE = 0.005  # The chance that each end of the 99% confidence interval is wrong.


@dataclass(frozen=True)
class Attack:
    """The result of `attack`.

    Attributes:
        adversary: the trained attacker.
        success: its mean chance of getting within δ/2 of the target, on episodes that it did not train on.
        interval: a 99% confidence interval on that, by Hoeffding's bound.
        episodes: how many episodes it was scored on.
    """

    adversary: LearnedAdversary
    success: float
    interval: tuple[float, float]
    episodes: int

    def to_json(self) -> dict[str, Any]:
        """The figures, with the adversary's name as `kind`."""
        figures = {"success": self.success, "interval": self.interval, "episodes": self.episodes}
        return {"kind": self.adversary.name} | figures


def _runs(strategy: Strategy, purpose: str, seed: int | None) -> Iterator[tuple[Run, float]]:
    """Endless runs on uniform targets, each with its target. `purpose` names the random stream.

    A run that drew no coin is the same for every target in its final bracket, so it is cached.
    """
    random = stream(purpose, seed)
    coins = RandomCoins(int(random.integers(2**63)))
    cached: list[tuple[float, float, Run]] = []  # Each bracket's ends and its run, from left to right.
    while True:
        target = random.random()
        position = bisect_right(cached, target, key=itemgetter(0))
        if position:
            _, high, run = cached[position - 1]
            if target < high:
                yield run, target
                continue
        tape = RecordedCoins(coins)
        run = run_on(strategy, [target], tape)
        if not tape.draws:
            cached.insert(position, (*run.bracket, run))
        yield run, target


def attack(
    strategy: Strategy,
    kind: type[LearnedAdversary] = SequenceAdversary,
    *,
    episodes: int = EPISODES,
    updates: int | None = None,
    seed: int | None = 0,
) -> Attack:
    """Train a new adversary on runs of a strategy, and score it on fresh runs.

    Args:
        strategy: the strategy to attack.
        kind: the class of the adversary.
        episodes: how many runs it trains on. It is scored on as many others.
        updates: its gradient steps. By default, `kind.updates`.
        seed: of the targets, the strategy's coins and the training. None takes one from the operating system.

    Returns:
        The trained adversary and its success, which estimates a lower bound on the strategy's leak.

    Raises:
        PrivgymError: if a count is out of range, the problem is not of the basic model, or a run has more
            than 1,024 queries.
    """
    return next(attack_each([strategy], kind, episodes=episodes, updates=updates, seed=seed))


def attack_each(
    strategies: Iterable[Strategy],
    kind: type[LearnedAdversary],
    *,
    episodes: int = EPISODES,
    updates: int | None = None,
    seed: int | None = 0,
) -> Iterator[Attack]:
    """`attack` on each of one problem's strategies. Those that play the same episodes share an attacker."""
    episodes = read_whole("episodes", episodes, least=1)
    trained: dict[bytes, LearnedAdversary] = {}  # By a digest of their episodes.
    for strategy in strategies:
        adversary = kind(strategy.problem, seed)
        runs = islice(_runs(strategy, "past episodes", seed), episodes)
        past = [PastEpisode(run.queries, target) for run, target in runs]
        if (digest := _digest(past)) not in trained:
            adversary.fit(past, updates)
            trained[digest] = adversary
        yield _scored(trained[digest], strategy, episodes, seed)


def _digest(episodes: Iterable[PastEpisode]) -> bytes:
    digest = hashlib.sha256()
    for queries, target in episodes:
        digest.update(pack((len(queries), *queries, target)))
    return digest.digest()


def _scored(adversary: LearnedAdversary, strategy: Strategy, episodes: int, seed: int | None) -> Attack:
    """A trained adversary's success on fresh runs."""
    fresh = [run for run, _ in islice(_runs(strategy, "fresh episodes", seed), episodes)]
    leaves = {run: leaf_of(run) for run in set(fresh)}
    hits = successes([leaves[run] for run in fresh], adversary.guess, strategy.problem)
    success = float(np.clip(hits.mean(), 0, 1))
    interval = lower_bound(success, episodes, _TAIL_CHANCE), upper_bound(success, episodes, _TAIL_CHANCE)
    return Attack(adversary, success, interval, episodes)
