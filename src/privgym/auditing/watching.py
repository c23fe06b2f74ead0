"""The audit when the adversary sees each query only by chance, and knows which steps it missed."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from privgym.auditing.auditor import Auditor
from privgym.auditing.certificate import Certificate
from privgym.auditing.replay import RISK
from privgym.auditing.sampling import lower_bound
from privgym.auditing.tally import by_transcript, pieces_of, rounding_slack, successes
from privgym.auditing.verdict import Audit
from privgym.core.numbers import Floats, tidy
from privgym.core.streams import stream
from privgym.search.adversary import HIDDEN
from privgym.search.leaves import Leaf, pack
from privgym.search.windows import best_guess

_ATTACKS = 2000
_LEAF_COST = 150  # The work of a leaf here, in queries of a plain function.


class WatchedAuditor(Auditor):
    """Starts from the audit against an adversary who sees every query, whose leak is an upper bound."""

    def _suffices(self, proof: Certificate) -> bool:
        too_loose = not proof.passed and _LEAF_COST * proof.leaves <= self.effort
        return super()._suffices(proof) and not too_loose

    def _conclude(self, found: Audit, leaves: Sequence[Leaf] | None) -> Audit:
        problem, limit = self.problem, 1 / self.problem.level
        seen = self._partly_seen(leaves)
        scores = {each.name: float(successes(seen, each.guess, problem).mean()) for each in self.adversaries}
        found = replace(found, adversaries=scores, scores_sampled=True)
        high, method = found.leak_interval[1], f"{found.method}, for an adversary who sees every query"
        if leaves is not None:
            slack = rounding_slack(leaves, problem)
            leak, cell_leak, exact = _leak(leaves, float(problem.watched), problem.window, self.effort // 25)
            high = min(tidy(leak, slack), limit if leak <= limit + slack else 1.0)
            found = replace(found, leak=high, cell_leak=cell_leak, private=high <= limit)
            if exact:
                method = f"{found.method}, and of every set of seen steps"
                return replace(found, leak_interval=(high, high), method=method)
            method = f"{found.method}, for an adversary who sees all the early queries"
        attack = lower_bound(max(scores.values(), default=0.0), len(seen), RISK / max(len(scores), 1))
        low = min(max(problem.window, attack), high)
        return replace(
            found,
            leak_interval=(low, high),
            private=found.private or (False if low > limit else None),
            exact=False,
            leak_is_bound=True,
            method=f"upper bound: {method}",
        )

    def _partly_seen(self, leaves: Sequence[Leaf] | None) -> list[Leaf]:
        """Random runs, with the queries that the adversary misses hidden."""
        random = stream("watching", self.seed)
        if leaves is None:
            drawn = [self.sampler.draw().leaf for _ in range(_ATTACKS // 10)]
        else:
            masses = np.array([leaf.mass for leaf in leaves])
            drawn = [leaves[index] for index in random.choice(len(leaves), _ATTACKS, p=masses / masses.sum())]

        def hide(queries: Floats) -> bytes:
            return pack(np.where(random.random(len(queries)) < float(self.problem.watched), queries, HIDDEN))

        return [leaf._replace(transcript=hide(np.frombuffer(leaf.transcript))) for leaf in drawn]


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
