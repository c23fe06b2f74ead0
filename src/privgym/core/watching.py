"""The audit when the adversary sees each query only by chance, and knows which steps it missed."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from privgym.core.adversary import HIDDEN, Adversary
from privgym.core.numbers import tidy
from privgym.core.replay import RISK
from privgym.core.sampling import Sampler, lower_bound
from privgym.core.streams import stream
from privgym.core.tally import by_transcript, pieces_of, rounding_slack, successes
from privgym.core.verdict import Audit
from privgym.core.walk import Leaf, pack
from privgym.core.windows import best_guess

_ATTACKS = 2000


def partly_watched(
    full: Audit,
    leaves: Sequence[Leaf] | None,
    sampler: Sampler,
    adversaries: Sequence[Adversary],
    most: int,
    seed: int | None,
) -> Audit:
    """The audit under partial watching, from that under `full` watching, whose leak is an upper bound."""
    problem, random = full.problem, stream("watching", seed)
    if leaves is None:
        drawn = [sampler.draw().leaf for _ in range(_ATTACKS // 10)]
    else:
        masses = np.array([leaf.mass for leaf in leaves])
        drawn = [leaves[index] for index in random.choice(len(leaves), _ATTACKS, p=masses / masses.sum())]
    seen = [
        leaf._replace(
            transcript=pack(
                np.where(
                    random.random(leaf.queries) < float(problem.watched),
                    np.frombuffer(leaf.transcript),
                    HIDDEN,
                )
            )
        )
        for leaf in drawn
    ]
    scores = {each.name: float(successes(seen, each.guess, problem).mean()) for each in adversaries}
    found = replace(full, adversaries=scores, scores_sampled=True)
    high, method = full.leak_interval[1], f"{full.method}, for an adversary who sees every query"
    if leaves is not None:
        slack = rounding_slack(leaves, problem)
        leak, cell_leak, exact = _leak(leaves, float(problem.watched), problem.window, most)
        high = min(tidy(leak, slack), 1 / problem.level if leak <= 1 / problem.level + slack else 1.0)
        found = replace(found, leak=high, cell_leak=cell_leak)
        if exact:
            method = f"{full.method}, and of every set of seen steps"
            return replace(
                found, leak_interval=(high, high), private=high <= 1 / problem.level, method=method
            )
        method = f"{full.method}, for an adversary who sees all the early queries"
    attack = lower_bound(max(scores.values(), default=0.0), len(seen), RISK / max(len(scores), 1))
    low = min(max(problem.window, attack), high)
    private = (
        True
        if full.private or (leaves and high <= 1 / problem.level)
        else False
        if low > 1 / problem.level
        else None
    )
    return replace(
        found,
        leak_interval=(low, high),
        private=private,
        exact=False,
        leak_is_bound=True,
        method=f"upper bound: {method}",
    )


def _leak(leaves: Sequence[Leaf], watched: float, delta: float, most: int) -> tuple[float, float, bool]:
    """The leak, the cell leak, and whether they are exact and not upper bounds.

    What the adversary has seen leaves it a set of transcripts. Each step either goes unseen or splits that
    set, and equal sets are merged. Once they hold more than `most` leaves in all, the remaining steps count
    as seen.
    """
    groups = list(by_transcript(leaves).values())
    transcripts = [np.frombuffer(group[0].transcript, np.int64).tolist() for group in groups]  # As bits.
    sets: dict[tuple[int, ...], float] = {tuple(range(len(groups))): 1.0}
    exact, longest = True, max(map(len, transcripts))
    for step in range(longest, -1, -1):  # The first turn splits by length, which is always seen.
        exact &= sum(len(groups[index]) for members in sets for index in members) <= most
        chance = watched if exact and step < longest else 1.0
        before, sets = sets, defaultdict(float)
        for members, weight in before.items():
            parts: dict[object, list[int]] = defaultdict(list)
            for index in members:
                parts[len(transcripts[index]), *transcripts[index][step : step + 1]].append(index)
            for part in parts.values() if chance else ():
                sets[tuple(part)] += weight * chance
            if chance < 1:
                sets[members] += weight * (1 - chance)
    guesses = [
        (weight, best_guess(pieces_of(leaf for index in members for leaf in groups[index]), delta))
        for members, weight in sets.items()
    ]
    leak = math.fsum(weight * best.window_mass for weight, best in guesses)
    return leak, math.fsum(weight * best.cell_mass for weight, best in guesses), exact
