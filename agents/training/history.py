"""The record that training leaves."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from privgym.auditing.verdict import Audit


@dataclass(frozen=True)
class Progress:
    """How good the greedy policy was after a rollout. `passed` says whether it reached its aim."""

    steps: int
    seconds: float
    score: float
    passed: bool

    @property
    def rank(self) -> tuple[float, ...]:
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
    def of(cls, found: Audit, steps: int, seconds: float, adversary_success: float) -> "AuditProgress":
        return cls(steps, seconds, found.score, found.passed, found.accuracy, found.leak, adversary_success)

    def __str__(self) -> str:
        return (
            f"{self.steps:>10,} steps {self.seconds:3.0f} s  accuracy {self.accuracy:.3f}  "
            f"leak {self.leak:.3f}  adversary {self.adversary_success:.3f}"
        )


@dataclass(frozen=True)
class QueriesProgress(Progress):
    """The greedy policy with a budget of `queries`. Only a certificate passes it."""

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
