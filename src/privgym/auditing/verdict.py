"""What an audit found."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from privgym.search.problem import Problem

_EXPLANATION = "_explanation"


def score_of(accuracy: float, leak: float, problem: Problem) -> float:
    """The score, accuracy × min(1, 1/(L·leak)): the accuracy, scaled down by any excess of the leak."""
    return accuracy * min(1.0, 1 / (problem.level * leak))


def is_statistical(method: str) -> bool:
    """Whether an audit with this `method`, which may be a stored one, rests on sampled runs."""
    return "statistical:" in method


@dataclass(frozen=True)
class Audit:
    """A strategy's queries, accuracy and leak. Unless `exact`, some are sampled or are only bounds."""

    problem: Problem
    """The problem that the strategy was audited on."""
    queries: int
    """The most queries on any target and coins. From samples, the most that was seen."""
    accuracy: float
    """The chance that the estimate is within ε/2 of the target."""
    accurate: bool | None
    """Whether the accuracy reaches the problem's, which is 1 without noise. None if samples cannot tell.
    In a `statistical` verdict without noise, True means that no run missed, and `miss_bound` is 1/1,000."""
    leak: float
    """The best possible adversary's chance of getting within δ/2 of the target."""
    leak_interval: tuple[float, float]
    """Bounds on the leak. From samples, each is wrong with probability at most 10⁻⁶."""
    private: bool | None
    """Whether leak ≤ 1/L, or None if the interval leaves that undecided."""
    exact: bool
    """Whether the queries, accuracy and leak are all exact."""
    method: str
    """How they were found, in words."""
    cell_leak: float
    """The best chance of naming the target's cell of the δ-partition, as in Xu's discrete version."""
    cell_queries: float
    """The mean number of queries in the target's δ-cell."""
    adversaries: dict[str, float]
    """For each adversary that was scored, by name, the chance that its window holds the target."""
    leak_is_bound: bool = False
    """Whether `leak` only estimates an upper bound, because the exact posteriors were out of reach."""
    scores_sampled: bool = False
    """Whether `cell_leak`, `cell_queries` and `adversaries` are sampled, as under a certificate."""
    cell_queries_bound: float | None = None
    """What Xu's Lemma 5.4 demands of `cell_queries` at this accuracy, inside the lemma's regime."""
    cover: int | None = None
    """Privacy in the worst case: the fewest intervals of length δ that hold all the targets which can make a
    transcript, for the transcript that needs fewest. None if not known. It decides no verdict."""
    miss_bound: float | None = None
    """From samples that do not refute the accuracy, an upper bound on the chance of a miss. It is wrong with
    probability at most 10⁻⁶."""

    @property
    def statistical(self) -> bool:
        """Whether the verdict rests on confidence bounds from sampled runs."""
        return is_statistical(self.method)

    @property
    def passed(self) -> bool:
        """Whether the strategy was shown to be both accurate and private."""
        return bool(self.accurate and self.private)

    @property
    def score(self) -> float:
        """accuracy × min(1, 1/(L·leak)), which is 1 for an accurate and private strategy."""
        return self.accuracy if self.private else score_of(self.accuracy, self.leak, self.problem)

    @property
    def verdict(self) -> str:
        """The findings in a few words, with the prior that they hold for unless it is the default."""
        is_default = self.problem.is_unit and not self.problem.prior
        return self.finding + ("" if is_default else f" under the prior {self.problem.prior_name}")

    @property
    def finding(self) -> str:
        """The verdict without its prior."""
        unsure = "accuracy undecided" if self.problem.accuracy < 1 else "no miss seen"
        accuracy = {True: "accurate", False: "not accurate", None: unsure}[self.accurate]
        privacy = {True: "private", False: "not private", None: "privacy undecided"}[self.private]
        grounds = "statistical" if self.statistical else self.method.partition(":")[0]
        return f"{accuracy}, {privacy}" + ("" if self.exact else f" ({grounds})")

    def explain(self) -> str:
        """The verdict in plain words, with its causes.

        For a failure, it says which targets are missed, at which query the adversary's belief jumps, how a
        policy's sampled and greedy modes differ, and what to try next. The first call runs the strategy a
        few more times. An audit that was pickled or copied has left its strategy behind, and gives only its
        figures.
        """
        if (paragraphs := vars(self).get(_EXPLANATION)) is None:
            return str(self)
        queries = "1 query" if self.queries == 1 else f"{self.queries} queries"
        return "\n".join([f"{self.verdict[0].upper()}{self.verdict[1:]}, with {queries}.", *paragraphs])

    def explain_by(self, paragraphs: Iterable[str]) -> None:
        """Give it what `explain` says. That is no field, so it plays no part in comparing or storing it."""
        vars(self)[_EXPLANATION] = paragraphs

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != _EXPLANATION}

    def to_json(self) -> dict[str, Any]:
        """The fields, `score`, `passed`, `statistical` and the name of the `prior`, as JSON values."""
        problem = {"problem": self.problem.to_json(), "prior": self.problem.prior_name}
        return (
            asdict(self)
            | problem
            | {"score": self.score, "passed": self.passed, "statistical": self.statistical}
        )

    def __str__(self) -> str:
        low, high = self.leak_interval
        misses = "" if self.miss_bound is None else f" (chance of a miss at most {self.miss_bound:.3g})"
        bound = "at most about " if self.leak_is_bound else ""
        interval = "" if self.exact else f" (between {low:.3g} and {high:.3g})"
        cover = "" if self.cover is None else f"cover {self.cover} in the worst case; "
        return (
            f"{self.finding}: {self.queries} queries, accuracy {self.accuracy:.10g}{misses}, "
            f"leak {bound}{self.leak:.10g}{interval} against a limit of 1/{self.problem.level}, "
            f"under the prior {self.problem.prior_name}\n"
            f"{cover}method: {self.method}"
        )
