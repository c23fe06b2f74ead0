"""Walking a strategy's tree of responses and coins, by running it once for each leaf."""

from collections.abc import Iterable, Iterator, Sequence

from privgym.core.errors import StrategyError
from privgym.search.coins import Coins, RandomCoins
from privgym.search.leaves import Leaf, TooLarge, as_point, pack
from privgym.search.strategy import Run, Strategy

_START_COST = 25


def run_cost(strategy: Strategy, queries: int) -> int:
    """The work of one run, in queries of a plain function."""
    return _START_COST + queries * strategy.query_cost


class _Strayed(BaseException):
    """Ends a run that has left the wanted transcript. A strategy's `except Exception` lets it pass."""


class Tape(Coins):
    """Coins that give recorded draws, then fresh ones from `source`, and keep the chance of them all."""

    def __init__(self, source: Coins, recorded: Iterable[int] = ()) -> None:
        self._source, self._recorded = source, iter(recorded)
        self.draws: list[int] = []
        self.chance = 1.0

    def draw(self, outcomes: int, bias: float | None) -> int:
        outcome = next(self._recorded, outcomes)
        if outcome >= outcomes:
            outcome = self._source.draw(outcomes, bias)
        self.draws.append(outcome)
        self.chance *= 1 / outcomes if bias is None else bias if outcome else 1 - bias
        return outcome


class _Path(Coins):
    """The oracle and the coins of one run. It follows `choices` at the forks, then takes first branches."""

    def __init__(self, choices: list[int], wanted: tuple[float, ...] | None, dimensions: int) -> None:
        self.choices, self._wanted = choices, wanted
        self.forks: list[tuple[int, int, float | None]] = []  # Numbers sent, branches, a coin's bias.
        self.transcript: list[float] = []
        self.asked = 0
        self.low, self.high = [0.0] * dimensions, [1.0] * dimensions

    def draw(self, outcomes: int, bias: float | None) -> int:
        if len(self.forks) == len(self.choices):
            self.choices.append(0)
        self.forks.append((len(self.transcript), outcomes, bias))
        return self.choices[len(self.forks) - 1] % outcomes

    def answer(self, query: float, axis: int = 0) -> bool:
        sent = (axis, query) if len(self.low) > 1 else (query,)
        known = len(self.transcript)
        self.transcript += sent
        self.asked += 1
        if self._wanted is not None and sent != self._wanted[known : known + len(sent)]:
            raise _Strayed
        if self.low[axis] < query < self.high[axis]:
            (self.low if self.draw(2, None) else self.high)[axis] = query
        return query <= self.low[axis]


class Walk:
    """The leaves of a strategy's tree. Iterating raises TooLarge once the work passes `effort`.

    With `transcript`, only the leaves that have that transcript. With `coin_seed`, the coins are those of
    that seed, and only the responses fork.
    """

    def __init__(
        self,
        strategy: Strategy,
        effort: int,
        transcript: tuple[float, ...] | None = None,
        coin_seed: int | None = None,
    ) -> None:
        self._strategy, self._effort = strategy, effort
        self._transcript, self._coin_seed = transcript, coin_seed
        self.work = 0

    def __iter__(self) -> Iterator[Leaf]:
        wanted = None if self._transcript is None else pack(self._transcript)
        shared: dict[bytes, bytes] = {}  # One copy of each transcript.
        choices: list[int] = []
        previous = None
        while previous is None or choices:
            path = _Path(choices.copy(), self._transcript, self._strategy.problem.dimensions)
            coins = Tape(path if self._coin_seed is None else RandomCoins(self._coin_seed))
            try:
                run = self._strategy.run(path.answer, coins=coins)
            except _Strayed:
                run = None
            if previous is not None:
                self._check_prefix(previous, path, len(choices))
            self.work += run_cost(self._strategy, path.asked) + 4 * len(coins.draws)
            if self.work > self._effort:
                raise TooLarge
            transcript = pack(path.transcript)
            if run is not None and wanted in (None, transcript):
                transcript = shared.setdefault(transcript, transcript)
                box = as_point(path.low), as_point(path.high)
                yield Leaf(transcript, *box, coins.chance, run.estimate, tuple(coins.draws))

            choices, previous = path.choices, path
            while choices and choices[-1] + 1 == path.forks[len(choices) - 1][1]:
                choices.pop()
            if choices:
                choices[-1] += 1

    def _check_prefix(self, previous: _Path, path: _Path, forks: int) -> None:
        sent = previous.forks[forks - 1][0]
        same_queries = pack(path.transcript[:sent]) == pack(previous.transcript[:sent])
        if not same_queries or path.forks[:forks] != previous.forks[:forks]:
            raise unrepeatable(self._strategy)


def leaf_of(run: Run, coins: Tape | None = None) -> Leaf:
    """The leaf in which a run ended, with its coins if they were recorded."""
    chance, draws = (coins.chance, tuple(coins.draws)) if coins else (1.0, ())
    return Leaf(pack(run.transcript), *run.bracket, chance, run.estimate, draws)


def run_on(strategy: Strategy, target: Sequence[float], coins: Coins) -> Run:
    """Run against a target, which has a coordinate for each axis."""
    return strategy.run(lambda query, axis=0: target[axis] >= query, coins=coins)


def unrepeatable(
    strategy: Strategy, cause: str = "its runs depend on more than responses and coins"
) -> StrategyError:
    return StrategyError(
        f"{strategy.name} does not repeat itself on replay: {cause}. Keep no state between runs, not even a "
        "count or a log. A policy must act greedily, and draw no random number, and a function of `ask` "
        "must take all randomness from its second parameter"
    )
