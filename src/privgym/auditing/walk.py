"""Walking a strategy's tree of responses and coins, by running it once for each leaf.

A strategy is ordinary code, which cannot be paused and copied at a fork. So the walk plays the part of its
oracle and its coins, and steers each run from the start. No target is chosen. A query outside the bracket has
only one possible response. A query inside it is a fork with two branches, and a coin is a fork with a branch
for each outcome.

                        ask 1/2
                 0 ┌───────┴───────┐ 1              0: below, 1: above
                ask 1/4         ask 3/4
             0 ┌───┴───┐ 1   0 ┌───┴───┐ 1
    choices   0,0     0,1     1,0     1,1

A run follows a list of choices, one for each fork, and takes branch 0 wherever the list has run out. The list
then advances like an odometer: choices at its end that have no further branch are dropped, and the last one
left goes up by one. That is a depth-first search, and it visits each leaf once.

This relies on the strategy doing the same whenever it is given the same. So each run is checked against the
one before, up to the fork where they part.
"""

from collections.abc import Iterable, Iterator, Sequence

from privgym.core.errors import StrategyError
from privgym.search.coins import Coins, CoinSeed, coins_from
from privgym.search.leaves import Leaf, TooLarge, as_point, pack
from privgym.search.problem import Problem
from privgym.search.strategy import Run, Strategy

# The work of starting a run, and of drawing a coin, in queries of a plain function.
_START_COST = 25
_DRAW_COST = 4


def run_cost(strategy: Strategy, queries: int, draws: int = 0) -> int:
    """The work of one run, in queries of a plain function."""
    return _START_COST + queries * strategy.query_cost + draws * _DRAW_COST


class LeftTranscript(BaseException):
    """Ends a run that no longer fits a given transcript. A strategy's `except Exception` cannot catch it."""


class RecordedCoins(Coins):
    """Coins that record their draws, and can play back those of an earlier run.

    Args:
        source: gives the draws that `recorded` does not.
        recorded: the outcomes to give first. One that is out of range is replaced from `source`.

    Attributes:
        draws: the outcomes so far.
        chance: the probability of all those outcomes together.
    """

    def __init__(self, source: Coins, recorded: Iterable[int] = ()) -> None:
        self._source = source
        self._recorded = iter(recorded)
        self.draws: list[int] = []
        self.chance = 1.0

    def draw(self, outcomes: int, bias: float | None) -> int:
        outcome = next(self._recorded, outcomes)
        if outcome >= outcomes:
            outcome = self._source.draw(outcomes, bias)
        self.draws.append(outcome)
        if bias is None:
            self.chance *= 1 / outcomes
        else:
            self.chance *= bias if outcome else 1 - bias
        return outcome


class FairCoins(RecordedCoins):
    """Recorded coins that ignore their bias, so that a run takes an unlikely branch as often as any other."""

    def draw(self, outcomes: int, bias: float | None) -> int:
        return super().draw(outcomes, None)


class _Path(Coins):
    """The oracle and the coins of one run. At the forks it follows `choices`, and then takes branch 0.

    If a transcript is `wanted`, it ends the run at the first query that differs.
    """

    def __init__(self, choices: list[int], wanted: tuple[float, ...] | None, problem: Problem) -> None:
        self.choices = choices
        self._wanted = wanted
        # For each fork: the transcript's length there, the number of branches, and a coin's bias.
        self.forks: list[tuple[int, int, float | None]] = []
        self.transcript: list[float] = []
        self.asked = 0
        self.low = [problem.range[0]] * problem.dimensions
        self.high = [problem.range[1]] * problem.dimensions

    def draw(self, outcomes: int, bias: float | None) -> int:
        if len(self.forks) == len(self.choices):
            self.choices.append(0)
        self.forks.append((len(self.transcript), outcomes, bias))
        return self.choices[len(self.forks) - 1] % outcomes

    def answer(self, query: float, axis: int = 0) -> bool:
        """The oracle. It forks on a query inside the bracket, and narrows the bracket to match."""
        sent = (axis, query) if len(self.low) > 1 else (query,)
        position = len(self.transcript)
        self.transcript += sent
        self.asked += 1
        if self._wanted is not None and sent != self._wanted[position : position + len(sent)]:
            raise LeftTranscript
        if self.low[axis] < query < self.high[axis]:
            if self.draw(2, None):
                self.low[axis] = query
            else:
                self.high[axis] = query
        return query <= self.low[axis]

    def next_choices(self) -> list[int]:
        """The choices that lead to the next leaf, or an empty list after the last."""
        for depth in reversed(range(len(self.choices))):
            _, branches, _ = self.forks[depth]
            if self.choices[depth] + 1 != branches:
                return [*self.choices[:depth], self.choices[depth] + 1]
        return []


class Walk:
    """An iterable over the leaves of a strategy's tree.

    Args:
        strategy: what is walked.
        effort: the most work that the walk may take, in queries of a plain function.
        transcript: if given, only the leaves with this transcript are found.
        coin_seed: if given, the coins are those of this seed, and only the responses fork.

    Attributes:
        work: the work done so far.

    Raises:
        TooLarge: while iterating, once the work passes `effort`.
        StrategyError: while iterating, if the strategy does not repeat itself.
    """

    def __init__(
        self,
        strategy: Strategy,
        effort: int,
        transcript: tuple[float, ...] | None = None,
        coin_seed: CoinSeed | None = None,
    ) -> None:
        self._strategy = strategy
        self._effort = effort
        self._transcript = transcript
        self._coin_seed = coin_seed
        self.work = 0

    def __iter__(self) -> Iterator[Leaf]:
        wanted = None if self._transcript is None else pack(self._transcript)
        interned: dict[bytes, bytes] = {}  # Leaves with equal transcripts share one copy, to save memory.
        choices: list[int] = []
        previous = None
        while previous is None or choices:
            path = _Path(choices.copy(), self._transcript, self._strategy.problem)
            coins = RecordedCoins(path if self._coin_seed is None else coins_from(self._coin_seed))
            try:
                run = self._strategy.run(path.answer, coins=coins)
            except LeftTranscript:
                run = None
            if previous is not None:
                self._check_prefix(previous, path, len(choices))
            self.work += run_cost(self._strategy, path.asked, len(coins.draws))
            if self.work > self._effort:
                raise TooLarge
            transcript = pack(path.transcript)
            if run is not None and wanted in (None, transcript):
                transcript = interned.setdefault(transcript, transcript)
                box = as_point(path.low), as_point(path.high)
                yield Leaf(transcript, *box, coins.chance, run.estimate, tuple(coins.draws))

            choices = path.next_choices()
            previous = path

    def _check_prefix(self, previous: _Path, path: _Path, forks: int) -> None:
        """Fail unless two runs agree on their first `forks` forks, and on the queries up to those."""
        sent, _, _ = previous.forks[forks - 1]
        same_queries = pack(path.transcript[:sent]) == pack(previous.transcript[:sent])
        if not same_queries or path.forks[:forks] != previous.forks[:forks]:
            raise unrepeatable(self._strategy)


def leaf_of(run: Run, coins: RecordedCoins | None = None) -> Leaf:
    """The leaf in which a run ended, with its coins if they were recorded."""
    chance = coins.chance if coins else 1.0
    draws = tuple(coins.draws) if coins else ()
    return Leaf(pack(run.transcript), *run.bracket, chance, run.estimate, draws)


def run_on(strategy: Strategy, target: Sequence[float], coins: Coins) -> Run:
    """Run a strategy with a truthful oracle for `target`, which has a coordinate for each axis."""
    return strategy.run(lambda query, axis=0: target[axis] >= query, coins=coins)


def unrepeatable(
    strategy: Strategy, cause: str = "its runs depend on more than responses and coins"
) -> StrategyError:
    """The error to raise when a strategy does not do the same on the same responses and coins."""
    return StrategyError(
        f"{strategy.name} does not repeat itself on replay: {cause}. Keep no state between runs, not even a "
        "count or a log. A policy must act greedily, and draw no random number, and a function of `ask` "
        "must take all randomness from its second parameter"
    )
