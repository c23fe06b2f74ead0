"""The record of audits that training leaves."""

from collections.abc import Iterable
from dataclasses import dataclass

from privgym.core.verdict import Audit


@dataclass(frozen=True)
class Progress:
    """An audit of the greedy policy, and the adversary's success in the training episodes before it."""

    steps: int
    seconds: float
    accuracy: float
    leak: float
    score: float
    passed: bool
    adversary_success: float

    @classmethod
    def of(cls, found: Audit, steps: int, seconds: float, adversary_success: float) -> "Progress":
        return cls(steps, seconds, found.accuracy, found.leak, found.score, found.passed, adversary_success)

    def __str__(self) -> str:
        return (
            f"{self.steps:>9,} steps {self.seconds:3.0f} s  accuracy {self.accuracy:.3f}  "
            f"leak {self.leak:.3f}  adversary {self.adversary_success:.3f}"
        )


def best_of(history: Iterable[Progress]) -> Progress:
    """The first entry with the highest score."""
    return max(history, key=lambda entry: (entry.passed, entry.score))
