"""Ask and tell: a search whose answers come one at a time, perhaps days apart.

A strategy is ordinary code, which cannot be paused and stored. But a run depends only on the responses and
the coins. So a `Search` keeps those, and finds its next query by playing the run again from the start.

To go on in another process, it needs the strategy too. With the coins fixed, most strategies have few enough
runs to list them all. The file then holds that list, and neither a new privgym nor a changed function can
alter what is asked. A larger strategy is loaded again, and must give the same runs on a set of trial targets.
"""

import copy
import json
import os
import secrets
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from privgym.api.strategies import StrategyLike, audit, is_run_folder, load_strategy
from privgym.auditing.floats import FLOATS_ADVICE, floats_matter
from privgym.auditing.walk import Walk, run_on
from privgym.baselines.search.models import strategies_for
from privgym.core.errors import PrivgymError, StorageError, StrategyError, explaining
from privgym.core.files import digest, naming, parsing, read_versioned, write_atomically
from privgym.core.numbers import read_whole
from privgym.search.coins import CoinSeed, coins_from
from privgym.search.leaves import Point, TooLarge
from privgym.search.oracles import Ask, read_response
from privgym.search.prior_reading import upgraded
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy

FORMAT = "privgym search"
VERSION = 2
_OWNER_ONLY = 0o600
_MOST_LISTED = 100_000  # The queries in all the runs that a file lists.
_LISTING_EFFORT = 2_000_000
_TRIAL_TARGETS = 32
_STEP_BYTES = 64  # More than the text of a query, its axis and its response, even if that was taken back.
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread the trial targets evenly.


@dataclass(frozen=True)
class _Record:
    """What a search's file holds. docs/formats.md describes the fields."""

    id: str
    strategy: str
    problem: dict[str, Any]
    verdict: str
    coin_seed: CoinSeed
    runs: list[dict[str, Any]] | None
    source: str | None
    fingerprint: str
    queries: list[float]
    axes: list[int]
    responses: list[bool]
    undone: list[list[Any]] = field(default_factory=list)


class _Unanswered(BaseException):
    """Ends a run at its first query that has no response yet. `except Exception` cannot catch it."""


class Search:
    """A search in progress. `Strategy.start` and `privgym.resume` make one.

    Attributes:
        query: the point to ask about next: is the target at least this? None once the search is over.
        axis: in several dimensions, the axis of that query.
        estimate: the estimate of the target, or None until the search is over.
    """

    query: float | None
    axis: int
    estimate: Point | None

    def __init__(self, record: _Record, strategy: Strategy | None) -> None:
        self._strategy = strategy
        self._go_to(record)

    @property
    def queries(self) -> tuple[float, ...]:
        """The queries that have been answered."""
        return tuple(self._record.queries[: len(self._record.responses)])

    @property
    def responses(self) -> tuple[bool, ...]:
        """Their answers."""
        return tuple(self._record.responses)

    def _go_to(self, record: _Record) -> None:
        """Play the run as far as the record's responses go. If that fails, nothing changes."""
        queries: list[float] = []
        axes: list[int] = []

        def ask(query: float, axis: int = 0) -> bool:
            if len(queries) <= len(record.responses):
                queries.append(query)
                axes.append(axis)
            if len(queries) > len(record.responses):
                raise _Unanswered
            return record.responses[len(queries) - 1]

        estimate = None
        with suppress(_Unanswered):
            if record.runs:
                estimate = _play_listed(record.runs, ask)
            else:
                assert self._strategy
                estimate = self._strategy.run(ask, record.coin_seed).estimate
        asked = len(record.queries)
        if (queries[:asked], axes[:asked]) != (record.queries, record.axes):
            raise StrategyError(f"{record.strategy} no longer asks what it asked earlier in this search")
        is_over = len(queries) == len(record.responses)
        self._record = replace(record, queries=queries, axes=axes)
        self.query = None if is_over else queries[-1]
        self.axis = 0 if is_over else axes[-1]
        self.estimate = estimate if is_over else None

    def tell(self, answer: bool) -> None:
        """Give the answer to `query`, and move on to the next. Only `save` puts it on disk.

        Args:
            answer: whether the target is at least `query`.

        Raises:
            PrivgymError: if the search is over, if the answer is not True or False, or if without noise it
                contradicts an earlier one. The search is then as it was.
        """
        if self.query is None:
            raise PrivgymError(f"the search is over, with the estimate {self.estimate}")
        response = read_response(answer, self.query)
        if "noise" not in self._record.problem:
            self._check_fits(self.query, response)
        self._go_to(replace(self._record, responses=[*self._record.responses, response]))

    def undo(self) -> str:
        """Take back the latest answer, so that its query waits again. Only `save` puts that on disk.

        A wrong answer may lead to a wrong query. Until that is sent, no harm is done. Once it is, the
        adversary sees what follows from both answers, and which of them was right. That can rule out the
        decoys, so the verdict no longer holds, and the leak may be as high as 1.

        Returns:
            What it costs in this case, in words.

        Raises:
            PrivgymError: if there is no answer, or the query after it has been answered.
        """
        record, wrong = self._record, (self.query, self.axis)
        if not (number := len(record.responses)):
            raise PrivgymError("there is no answer to take back")
        if any(later > number for later, _ in record.undone):
            raise PrivgymError(f"answer {number} cannot be taken back: the next query has been answered")
        *kept, response = record.responses
        asked = replace(record, queries=record.queries[:number], axes=record.axes[:number], responses=kept)
        self._go_to(replace(asked, undone=[*record.undone, [number, response]]))
        other = copy.copy(self)
        with suppress(PrivgymError):  # The other answer contradicts an earlier one, so nothing can change.
            other.tell(not response)
            if wrong[0] is not None and (other.query, other.axis) != wrong:
                return (
                    f"If the next query, {wrong[0]}, has not been sent, this costs no privacy. If it has, "
                    "and you now give the other answer, the adversary sees that query and the right one. "
                    "That can rule out the decoys: the verdict no longer holds, and the leak may be as high "
                    "as 1."
                )
        return "This costs no privacy: the answer has led to no query that the other would not."

    def _check_fits(self, query: float, response: bool) -> None:
        record = self._record
        low = float(Fraction(record.problem.get("low", 0)))
        high = float(Fraction(record.problem.get("high", 1)))
        known = [(low, True, "the range says"), (high, False, "the range says")]
        for index, above in enumerate(record.responses):
            if record.axes[index] == self.axis:
                known.append((record.queries[index], above, f"answer {index + 1} said"))
        for point, above, origin in known:
            if above != response and (query <= point if above else query >= point):
                raise PrivgymError(
                    f"the target cannot be {_relation(response)} {query}: {origin} that it is "
                    f"{_relation(above)} {point}"
                )

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write the search to a file that only its owner can read. A crash leaves the old file or the new.

        Args:
            file: a new one, an earlier state of this search, or another search that is over or unanswered.

        Raises:
            StorageError: if the file holds anything else, such as answers that this search does not have.
            OSError: if it cannot be written.
        """
        path = Path(file).expanduser().resolve()
        with naming(path), FileLock(path.with_name(f".{path.name}.lock"), mode=_OWNER_ONLY):
            if path.exists() and path.stat().st_size:
                self._check_replaces(path)
            write_atomically(path, _padded_json(self._record), _OWNER_ONLY)

    def _check_replaces(self, path: Path) -> None:
        with explaining(f"{path} is in the way: choose another file. "):
            stored = _read(path)
        ours = self._record
        if stored.id == ours.id:
            # Its last answer may be one that this search has taken back since.
            since = ours.undone[len(stored.undone) :]
            kept = len(stored.responses) - ([len(stored.responses), *stored.responses[-1:]] in since)
            is_spare = (
                stored.undone + since == ours.undone and stored.responses[:kept] == ours.responses[:kept]
            )
        else:
            is_spare = len(stored.responses) in (0, len(stored.queries))
        if not is_spare:
            raise StorageError(
                f"{path} has answers that this search does not: resume that file, or choose another"
            )

    def to_json(self) -> dict[str, Any]:
        """What `privgym search --json` prints. It has no answers and no coins."""
        record = self._record
        about = {"strategy": record.strategy, "problem": record.problem, "verdict": record.verdict}
        state = {"query": self.query, "axis": self.axis, "estimate": self.estimate}
        return about | {"answered": len(record.responses)} | state

    def __repr__(self) -> str:
        state = "over" if self.query is None else f"at query {len(self.responses) + 1}"
        return f"<Search by {self._record.strategy}, {state}>"


def _padded_json(record: _Record) -> bytes:
    """The file's content, padded with spaces to a size that does not depend on the answers.

    Whoever may list a folder sees the sizes of its files. A power of two blurs the coins too.
    """
    content = vars(record).copy()
    undone = content.pop("undone")  # Outside the content, so that an earlier privgym passes over it.
    whole = {"format": FORMAT, "version": VERSION, "sha256": digest(content), "content": content}
    steps = max(len(run["queries"]) for run in record.runs) if record.runs else len(record.responses) + 1
    unanswered = whole | {"content": content | {"queries": [], "axes": [], "responses": []}}
    most = len(json.dumps(unanswered)) + _STEP_BYTES * (steps + 1)
    return json.dumps(whole | {"undone": undone}).encode().ljust(1 << most.bit_length())


def _relation(above: bool) -> str:
    return "at least" if above else "below"


def _play_listed(runs: list[dict[str, Any]], ask: Ask) -> float:
    """Play from a list of all the runs, each of which is that of the targets from its `low` up."""
    step = 0
    while step < len(runs[0]["queries"]):
        query = runs[0]["queries"][step]
        above = ask(query)
        runs = [run for run in runs if (run["low"] >= query) == above]
        step += 1
    return float(runs[0]["estimate"])


def _list_runs(strategy: Strategy, coin_seed: CoinSeed) -> list[dict[str, Any]] | None:
    """Every run with these coins, or None if there are too many, as under noise."""
    problem = strategy.problem
    if problem.noise or problem.dimensions > 1:
        return None
    runs = []
    listed = 0
    with suppress(TooLarge):
        for leaf in Walk(strategy, _LISTING_EFFORT, coin_seed=coin_seed):
            if (listed := listed + leaf.queries) > _MOST_LISTED:
                return None
            queries = np.frombuffer(leaf.transcript).tolist()
            runs.append({"low": leaf.low, "queries": queries, "estimate": leaf.estimate})
        return runs
    return None


def _fingerprint(strategy: Strategy, coin_seed: CoinSeed) -> str:
    """A checksum of the runs on the trial targets."""
    problem = strategy.problem
    shares = np.arange(_TRIAL_TARGETS * problem.dimensions) * _GOLDEN % 1
    targets = problem.from_unit(shares.reshape(_TRIAL_TARGETS, -1)).tolist()
    runs = [run_on(strategy, target, coins_from(coin_seed)) for target in targets]
    return digest([(run.transcript, run.estimate) for run in runs])


def _source(name: str, problem: Problem) -> str | None:
    """What loads the strategy with this name and runs none of the user's code, if anything does."""
    if name == "pretrained" or name in strategies_for(problem):
        return name
    return os.path.abspath(name) if is_run_folder(name) else None


def start(strategy: Strategy, seed: int | None = None, *, check: bool = True) -> Search:
    """`Strategy.start`, which documents it."""
    coin_seed = secrets.token_hex(32) if seed is None else read_whole("seed", seed, least=0)
    verdict = f"not audited, for {strategy.problem}"
    if check:
        found = audit(strategy)
        accuracy = f"{found.accuracy:.4g}" if found.passed else f"{found.accuracy:.10g}"  # A rare miss shows.
        summary = f"{found.queries} queries at most, accuracy {accuracy}, leak {found.leak:.4g}"
        problem = strategy.problem
        default_prior = "" if problem.prior or not problem.is_unit else f", prior {problem.prior_name}"
        verdict = f"{found.finding} for {problem}{default_prior}: {summary}"
        if not found.passed:
            cause = f"{FLOATS_ADVICE} " * floats_matter(problem)
            raise StrategyError(
                f"{strategy.name} is {verdict}. {cause}Choose a strategy that `privgym compare` passes, or "
                "start with check=False (--no-check)"
            )
    record = _Record(
        id=secrets.token_hex(16),
        strategy=strategy.name,
        problem=strategy.problem.to_json(),
        verdict=verdict,
        coin_seed=coin_seed,
        runs=_list_runs(strategy, coin_seed),
        source=None if strategy.user_code else _source(strategy.name, strategy.problem),
        fingerprint=_fingerprint(strategy, coin_seed),
        queries=[],
        axes=[],
        responses=[],
    )
    return Search(record, strategy)


Strategy.starter = start


def _read(path: Path) -> _Record:
    if not path.is_file():
        raise StorageError(f"there is no search in {path}: it is not a file")
    whole = read_versioned(path, FORMAT, VERSION)
    with parsing(path):
        if digest(whole["content"]) != whole["sha256"]:
            raise ValueError("its checksum does not match")
        record = _Record(**whole["content"], undone=whole.get("undone", []))
        return replace(record, problem=upgraded(record.problem))


def resume(file: str | os.PathLike[str], strategy: StrategyLike | None = None) -> Search:
    """Go on with a search that `Search.save` wrote. It asks just what an unbroken search would.

    Args:
        file: the search's file. No code that it names is ever run.
        strategy: the search's strategy, as `load_strategy` takes it. It is needed only for code of your own
            that has too many runs for the file to list.

    Returns:
        The search, at its first query that has no answer.

    Raises:
        StorageError: if the file is missing, damaged, or of a later version.
        StrategyError: if the strategy has changed since the search started.
        PrivgymError: if the strategy is needed, and is not given or cannot be loaded.
    """
    path = Path(file).expanduser()
    record = _read(path)
    if strategy is None and record.runs:
        return Search(record, None)
    if not isinstance(strategy, Strategy):
        problem = Problem(**record.problem)
        strategy = strategy or (record.source and _source(record.source, problem))
        if not strategy:
            raise PrivgymError(
                f"{path} cannot hold or find its strategy, {record.strategy}: give it again, as in "
                "resume(file, strategy) or with --strategy"
            )
        strategy = load_strategy(strategy, problem)
        if strategy.other_mode and _fingerprint(strategy, record.coin_seed) != record.fingerprint:
            with suppress(PrivgymError):  # The search may have been started in a run's other mode.
                strategy = strategy.other_mode()
    if _fingerprint(strategy, record.coin_seed) != record.fingerprint:
        raise StrategyError(f"{strategy.name} does not ask what the strategy that started {path} did")
    return Search(record, strategy)
