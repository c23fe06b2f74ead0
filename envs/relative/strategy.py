"""A policy for the relative environment as a strategy, in its greedy or its sampled mode."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from privgym.auditing.auditor import EFFORT, exact_audit
from privgym.auditing.certificate import Certificate, SelfCertifying
from privgym.core.errors import PrivgymError, StrategyError
from privgym.core.numbers import Actions, Observations
from privgym.envs.audited import Policy
from privgym.envs.relative.certificate import PartClass, certify, classes_of, leaves_of
from privgym.envs.relative.layout import Layout
from privgym.envs.relative.rules import RelativeRules, Searches
from privgym.search.adversary import ActionModel
from privgym.search.coins import Coins
from privgym.search.leaves import Leaf, TooLarge
from privgym.search.oracles import Ask
from privgym.search.problem import MOST_QUERIES, Problem
from privgym.search.strategy import Strategy
from privgym.search.windows import Piece


class _RelativeStrategy(Strategy):
    """What both modes share. The estimate is the middle of the bracket."""

    def __init__(self, name: str, rules: RelativeRules, mode: str) -> None:
        super().__init__(name, rules.problem, f"{mode}, {rules.description}")
        self.planned_queries = rules.queries
        self._rules = rules

    @abstractmethod
    def _choose(self, observation: Observations, coins: Coins) -> int:
        """The action for one observation."""

    def play(self, ask: Ask, coins: Coins) -> float:
        cells = self._rules.layout.cells
        search = Searches(self._rules.layout, self._rules.queries, 1)
        while search.left:
            action = self._choose(search.observe()[0], coins)
            query = search.aim(np.array([action])).item() / cells
            search.advance(np.array([ask(query)]))
        return int(search.brackets.sum()) / (2 * cells)

    def _pieces(self, low: int, width: int, weights: Iterable[tuple[int, float]]) -> list[Piece]:
        """A posterior, from what `decode` leaves of the first part and the weights of the parts."""
        layout = self._rules.layout
        starts = ((low + (part << layout.rounds), weight) for part, weight in weights if weight)
        return [
            Piece(start / layout.cells, (start + width) / layout.cells, weight) for start, weight in starts
        ]


class RelativeAgent(_RelativeStrategy, SelfCertifying):
    """The greedy mode of a policy that has no memory. It caches the action for each observation.

    Args:
        name: its name in results.
        rules: those of its environment.
        policy: takes one observation, and returns an action. It must be deterministic. If it has a true
            `prefers_batches`, it also takes a batch, and gives each row the action that it would get alone.
    """

    query_cost = 20

    def __init__(self, name: str, rules: RelativeRules, policy: Policy) -> None:
        super().__init__(name, rules, "greedy")
        self._policy = policy
        self._actions: dict[bytes, int] = {}

    def forget(self) -> None:
        self._actions.clear()

    def _choose(self, observation: Observations, coins: Coins | None = None) -> int:
        if (key := observation.tobytes()) not in self._actions:
            self._actions[key] = np.asarray(self._policy(observation, None)).item()
        return self._actions[key]

    def _choose_all(self, observations: Observations) -> Actions:
        new = {key: row for row in observations if (key := row.tobytes()) not in self._actions}
        if len(new) > 1 and getattr(self._policy, "prefers_batches", False):
            actions = self._policy(np.array(list(new.values())), None)
            self._actions.update(zip(new, actions.tolist(), strict=True))
        return np.array([self._choose(observation) for observation in observations])

    @cached_property
    def _classes(self) -> dict[tuple[int, ...], PartClass]:
        return classes_of(self._rules, self._choose_all)

    def certificate(self) -> Certificate:
        self._classes = classes_of(self._rules, self._choose_all)
        return certify(self._rules, self._classes.values())

    def leaves(self, effort: int) -> list[Leaf] | None:
        """They take the certificate's place under a prior."""
        if not self.problem.prior:
            return None
        if self._rules.layout.cells * self.query_cost > effort:
            raise TooLarge
        self._classes = classes_of(self._rules, self._choose_all)
        return list(leaves_of(self._rules, self._classes))

    def passes(self) -> bool:
        """Whether it is accurate and private. Nothing is replayed."""
        leaves = self.leaves(EFFORT)
        return exact_audit(leaves, self.problem).passed if leaves else self.certificate().passed

    def posterior(self, queries: tuple[float, ...]) -> list[Piece] | None:
        slots, low, width = self._rules.decode(queries)
        found = self._classes.get(tuple(slots))
        return self._pieces(low, width, ((part, 1.0) for part in found.parts)) if found else None

    def transfer(self, problem: Problem) -> "RelativeAgent":
        """The same policy on as many parts, with replication's queries, or else with its own to spare."""
        if problem.model not in ("basic", "prior") or self._rules.layout.parts * problem.delta > 1:
            raise PrivgymError(
                f"{self.name} is for the basic model with δ at most 1/{self._rules.layout.parts} of the "
                f"range, so it cannot play {problem}"
            )
        layout = Layout.of(problem, self._rules.layout.parts)
        needed = layout.replication_queries()
        spare = self._rules.queries - self._rules.layout.replication_queries()
        for queries in sorted({needed, needed + spare}):
            if problem.bisections <= queries <= MOST_QUERIES:
                agent = RelativeAgent(self.name, RelativeRules(problem, int(queries), layout), self._policy)
                agent._actions = self._actions
                agent.user_code = self.user_code
                if agent.passes():
                    return agent
        raise StrategyError(f"{self.name} is not accurate and private on {problem}: train an agent there")


class SampledRelativeAgent(_RelativeStrategy):
    """The sampled mode of a policy. Each transcript has an exact posterior, by Bayes' rule over the parts."""

    query_cost = 100

    def __init__(self, name: str, rules: RelativeRules, model: ActionModel) -> None:
        super().__init__(name, rules, "sampled")
        self._model = model

    def _choose(self, observation: Observations, coins: Coins) -> int:
        return coins.pick(self._model(observation[None])[0])

    def posterior(self, queries: tuple[float, ...]) -> list[Piece]:
        slots, low, width = self._rules.decode(queries)
        search = Searches(self._rules.layout, len(slots), 1)
        weights = np.ones((1, search.layout.parts))
        for slot in slots:
            search.slots[0] = slot
            weights = search.reweigh(weights, self._model)
            search.advance(np.zeros(1, np.bool_))  # Only the region is used, which no response changes.
        return self._pieces(low, width, enumerate(weights[0].tolist()))
