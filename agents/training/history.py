"""A run's history: one record of progress after each rollout. Run folders store these fields by name."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from privgym.auditing.verdict import Audit


@dataclass(frozen=True)
class Progress:
    """How good the greedy policy was after a rollout.

    Attributes:
        steps: the environment steps so far.
        seconds: the training time so far.
        score: higher is better. Each trainer says what it measures.
        passed: whether the policy was shown to be accurate and private.
        restarted: whether this rollout began a new attempt, from new weights.
    """

    steps: int
    seconds: float
    score: float
    passed: bool
    restarted: bool = field(default=False, kw_only=True)

    @property
    def rank(self) -> tuple[float, ...]:
        """What orders policies from worst to best."""
        return self.passed, self.score

    def __str__(self) -> str:
        return f"{self.steps:>10,} steps {self.seconds:4.0f} s  score {self.score:.3f}"


@dataclass(frozen=True)
class AuditProgress(Progress):
    """An audit of the greedy policy, and the adversary's success in the training episodes before it."""

    accuracy: float
    leak: float
    adversary_success: float

    @classmethod
    def of(cls, audit: Audit, steps: int, seconds: float, adversary_success: float) -> "AuditProgress":
        """The entry for an audit."""
        return cls(steps, seconds, audit.score, audit.passed, audit.accuracy, audit.leak, adversary_success)

    def __str__(self) -> str:
        return (
            f"{self.steps:>10,} steps {self.seconds:3.0f} s  accuracy {self.accuracy:.3f}  "
            f"leak {self.leak:.3f}  adversary {self.adversary_success:.3f}"
        )


@dataclass(frozen=True)
class TransferProgress(AuditProgress):
    """The same, and whether the policy also passes at a much finer ε. If it does, it ranks higher."""

    transfers: bool

    @property
    def rank(self) -> tuple[float, ...]:
        return self.passed, self.transfers, self.score


@dataclass(frozen=True)
class QueriesProgress(Progress):
    """The greedy policy with a budget of `queries`. Of two that pass, the one with fewer ranks higher."""

    accuracy: float
    leak: float
    queries: int

    @property
    def rank(self) -> tuple[float, ...]:
        return self.passed, -self.queries if self.passed else self.score

    def __str__(self) -> str:
        return (
            f"{self.steps:>10,} steps {self.seconds:3.0f} s  {self.queries} queries  "
            f"accuracy {self.accuracy:.3f}  leak {self.leak:.3f}"
        )


P = TypeVar("P", bound=Progress)


def best_of(history: Iterable[P]) -> P:
    """The first entry of the highest rank."""
    return max(history, key=lambda entry: entry.rank)
