"""The audit when the adversary sees each query only by chance, and knows which steps it missed.

Seeing less cannot help the adversary. So the basic audit, in which it sees every query, gives an upper bound.
If the tree was walked, the exact leak is worked out from its leaves.

What the adversary has seen leaves it a set of possible transcripts, and it guesses the heaviest window of
their combined density. The leak is the mean of that over all choices of seen steps. n steps give 2ⁿ choices,
but many leave the same sets. So the steps are taken one at a time, from the last to the first. A step that is
seen splits each set by that step's query, one that is missed does not, and equal sets are merged:

                       ┌─ seen, with weight w × watched ────────→ {A, B} and {C}
    {A, B, C}, with w ─┤
                       └─ missed, with weight w × (1 − watched) → {A, B, C}

If the sets grow too many, the remaining, earlier steps all count as seen, which gives an upper bound again.
Beside an upper bound, the lower one comes from the best of the scored adversaries.
"""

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
from privgym.core.numbers import Floats, snap_to_fraction
from privgym.core.streams import stream
from privgym.search.leaves import Leaf, pack
from privgym.search.transcripts import HIDDEN
from privgym.search.windows import best_guess

_SCORED_RUNS = 2000  # The runs on which adversaries are scored. If they must be played, a tenth as many.

# Work, in queries of a plain function.
_LEAF_COST = 150  # For each leaf of the tree, when deciding whether to walk it.
_MEMBER_COST = 25  # For each leaf in each set of transcripts.


class WatchedAuditor(Auditor):
    """Starts from the audit against an adversary who sees every query, whose leak is an upper bound."""

    def _certificate_suffices(self, proof: Certificate) -> bool:
        """A certificate's leak is only an upper bound here. If it fails, walk the tree if possible."""
        too_loose = not proof.passed and _LEAF_COST * proof.leaves <= self.effort
        return super()._certificate_suffices(proof) and not too_loose

    def _adjust_to_model(self, found: Audit, leaves: Sequence[Leaf] | None) -> Audit:
        problem = self.problem
        limit = 1 / problem.level
        seen = self._partly_seen(leaves)
        scores = {each.name: float(successes(seen, each.guess, problem).mean()) for each in self.adversaries}
        found = replace(found, adversaries=scores, scores_sampled=True)
        if not problem.watched:  # Otherwise every query may be seen, which is the worst case for the cover.
            found = replace(found, cover=None)
        _, high = found.leak_interval
        method = f"{found.method}, for an adversary who sees every query"
        if leaves is not None:
            slack = rounding_slack(leaves, problem)
            most_members = self.effort // _MEMBER_COST
            leak, cell_leak, exact = _leak(leaves, float(problem.watched), problem.window, most_members)
            high = min(snap_to_fraction(leak, slack), limit if leak <= limit + slack else 1.0)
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
            runs = min(self.samples or _SCORED_RUNS, _SCORED_RUNS // 10)
            drawn = [self.sampler.replayed_run().leaf for _ in range(runs)]
        else:
            masses = np.array([leaf.mass for leaf in leaves])
            chosen = random.choice(len(leaves), _SCORED_RUNS, p=masses / masses.sum())
            drawn = [leaves[index] for index in chosen]

        def hide(queries: Floats) -> bytes:
            return pack(np.where(random.random(len(queries)) < float(self.problem.watched), queries, HIDDEN))

        return [leaf._replace(transcript=hide(np.frombuffer(leaf.transcript))) for leaf in drawn]


def _leak(
    leaves: Sequence[Leaf], watched: float, delta: float, most_members: int
) -> tuple[float, float, bool]:
    """The leak, the cell leak, and whether they are exact and not upper bounds.

    Once the sets hold more than `most_members` leaves in all, the remaining steps count as seen.
    """
    groups = list(by_transcript(leaves).values())
    transcripts = [np.frombuffer(group[0].transcript, np.int64).tolist() for group in groups]  # As bits.
    # The weight of each set of transcripts, which is given by their indices.
    sets: dict[tuple[int, ...], float] = {tuple(range(len(groups))): 1.0}
    longest = max(map(len, transcripts))
    exact = True
    for step in range(longest, -1, -1):  # The first turn splits by length, which is always seen.
        exact &= sum(len(groups[index]) for members in sets for index in members) <= most_members
        chance_seen = watched if exact and step < longest else 1.0
        previous, sets = sets, defaultdict(float)
        for members, weight in previous.items():
            by_query: dict[object, list[int]] = defaultdict(list)
            for index in members:
                by_query[len(transcripts[index]), *transcripts[index][step : step + 1]].append(index)
            if chance_seen > 0:
                for subset in by_query.values():
                    sets[tuple(subset)] += weight * chance_seen
            if chance_seen < 1:
                sets[members] += weight * (1 - chance_seen)
    guesses = [
        (weight, best_guess(pieces_of(leaf for index in members for leaf in groups[index]), delta))
        for members, weight in sets.items()
    ]
    leak = math.fsum(weight * best.window_mass for weight, best in guesses)
    cell_leak = math.fsum(weight * best.cell_mass for weight, best in guesses)
    return leak, cell_leak, exact
