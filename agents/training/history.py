"""A run's history: one record of progress after each rollout. Run folders store these fields by name."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from math import isnan
from typing import Any

from privgym.auditing.certificate import Certificate
from privgym.auditing.verdict import Audit, score_of
from privgym.search.problem import Problem


@dataclass(frozen=True, kw_only=True)
class Progress:
    """How good the greedy policy was after a rollout. A figure that was not measured is None.

    Attributes:
        steps: the environment steps so far.
        seconds: the training time so far.
        score: higher is better. Each game's evaluator says what it measures.
        passed: whether the policy was shown to be accurate and private.
        restarted: whether this rollout began a new attempt, from new weights.
        accuracy: the policy's, in a game of search.
        leak: the policy's, in a game of search.
        adversary_success: the adversary's mean success in the training episodes of this rollout.
        transfers: whether a policy that passed does so at a much finer ε too.
        queries: the policy's budget, in a run that lowers it.
    """

    steps: int = 0
    seconds: float = 0.0
    score: float
    passed: bool = False
    restarted: bool = False
    accuracy: float | None = None
    leak: float | None = None
    adversary_success: float | None = None
    transfers: bool | None = None
    queries: int | None = None

    @classmethod
    def of(cls, found: Audit | Certificate, problem: Problem) -> "Progress":
        """The entry for an audit or a certificate on this problem."""
        accuracy = float(found.accuracy)
        leak = float(found.leak)
        score = found.score if isinstance(found, Audit) else score_of(accuracy, leak, problem)
        return cls(score=score, passed=bool(found.passed), accuracy=accuracy, leak=leak)

    @property
    def rank(self) -> tuple[float, ...]:
        """What orders policies from worst to best: a pass, fewer queries, a transfer, and then the score."""
        return self.passed, -(self.queries or 0) * self.passed, bool(self.transfers), self.score

    def to_json(self) -> dict[str, Any]:
        """The fields that were measured."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def __str__(self) -> str:
        figures = {"accuracy": self.accuracy, "leak": self.leak, "adversary": self.adversary_success}
        known = {name: value for name, value in figures.items() if value is not None and not isnan(value)}
        words = [f"{name} {value:.3f}" for name, value in known.items()]
        budget = f"{self.queries} queries  " if self.queries else ""
        measured = "  ".join(words) or f"score {self.score:.3f}"
        return f"{self.steps:>10,} steps {self.seconds:3.0f} s  {budget}{measured}"


def best_of(history: Iterable[Progress]) -> Progress:
    """The first entry of the highest rank."""
    return max(history, key=lambda entry: entry.rank)
