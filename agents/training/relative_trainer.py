"""Training on the relative environment: learning at a coarse ε, and certifying at the run's own.

No observation there depends on ε, or on the forced halvings. So the game on one region, with two
halvings of each part, teaches all that a policy needs, in episodes that are many times shorter. Under a
prior the regions differ, so it keeps them all, and the audit's sum over the leaves replaces the certificate.
"""

from dataclasses import replace
from fractions import Fraction
from typing import Any

from privgym.agents.adversaries.by_name import LEARNED
from privgym.agents.adversaries.exact import ExactAdversary
from privgym.agents.policies.greedy import GreedyPolicy
from privgym.agents.training.history import TransferProgress, best_of
from privgym.agents.training.search_trainer import SearchTrainer
from privgym.agents.training.settings import Settings
from privgym.auditing.auditor import exact_audit
from privgym.auditing.certificate import Certificate
from privgym.auditing.verdict import score_of
from privgym.baselines.search.adversaries import ADVERSARIES, DEFAULT
from privgym.envs.relative.certificate import PartClass, certify, classes_of, leaves_of
from privgym.envs.relative.rules import RelativeRules
from privgym.envs.relative.strategy import RelativeAgent
from privgym.search.problem import MOST_CELLS, MOST_QUERIES, Problem

_COARSE_ROUNDS = 2
_WEIGHED_ROUNDS = 4  # Under a prior, a policy is audited at its own ε only if it passes with so many.
_FINE_ROUNDS = 12  # A policy that passes with so many halvings of each part has met every state it ever will.


def _rescaled(rules: RelativeRules, rounds: int) -> RelativeRules:
    """The game on one region with so many halvings of each part, and as many queries to spare."""
    layout = rules.layout._replace(forced=0, rounds=rounds)
    delta = rules.problem.delta * 2**rules.layout.forced
    problem = Problem(min(Fraction(1, layout.cells), delta), delta, layout.level)
    spare = rules.queries - rules.layout.replication_queries()
    queries = max(int(layout.replication_queries() + spare), problem.bisections)
    return RelativeRules(problem, min(queries, MOST_QUERIES), layout)


def _coarser(rules: RelativeRules, most_rounds: int) -> RelativeRules:
    """The same game under the same prior, with at most so many halvings of each part."""
    if rules.layout.rounds <= most_rounds:
        return rules
    layout = rules.layout._replace(rounds=most_rounds)
    spare = rules.queries - rules.layout.replication_queries()
    problem = replace(rules.problem, epsilon=Fraction(1, layout.cells))
    return RelativeRules(problem, max(int(layout.replication_queries() + spare), problem.bisections), layout)


class RelativeTrainer(SearchTrainer):
    """Certifies the greedy policy at the run's ε after each rollout, and at a much finer one if it passes.

    It stops once both pass, or `patience` steps after the first did alone.

    A saved adversary and a user's function are made for the run's problem, so it learns on that one against
    them. So it does against a learned adversary that can resolve that ε, whose file is then for that problem.
    """

    progress_type: Any = TransferProgress
    trusts_batch = True

    def __init__(self, settings: Settings) -> None:
        env: Any = settings.make_env()
        self._rules: RelativeRules = env.rules
        layout = self._rules.layout
        self._can_rescale = layout.parts >= layout.level and not env.has_own_arguments()
        if settings.adversary in LEARNED:
            is_coarse = self._rules.problem.epsilon < Fraction(1, MOST_CELLS)
        else:
            is_coarse = settings.adversary in (ExactAdversary.name, DEFAULT, *ADVERSARIES)
        changes: dict[str, Any] = {}
        if is_coarse and self._can_rescale:
            coarse = (_coarser if self._rules.problem.prior else _rescaled)(self._rules, _COARSE_ROUNDS)
            names = {"epsilon", "delta", "level", "low", "high", "prior"}
            changes = {name: getattr(coarse.problem, name) for name in names} | {"queries": coarse.queries}
        super().__init__(settings, **changes)

    def _classes(self, rules: RelativeRules) -> dict[tuple[int, ...], PartClass]:
        policy = GreedyPolicy(self.model.policy)
        return classes_of(rules, lambda seen: policy(seen, None))

    def _certify(self, rules: RelativeRules) -> Certificate:
        """A batch can round a near tie otherwise than a real search does, so a pass is checked row by row."""
        certificate = certify(rules, self._classes(rules).values())
        return self._agent(rules).certificate() if certificate.passed else certificate

    def _agent(self, rules: RelativeRules) -> RelativeAgent:
        return RelativeAgent("agent", rules, GreedyPolicy(self.model.policy))

    def _measure(self) -> tuple[float, float, bool]:
        """The greedy policy's accuracy and leak, and whether it passes."""
        rules = self._rules
        if rules.problem.prior:
            weighed = _coarser(rules, _WEIGHED_ROUNDS)
            found = exact_audit(list(leaves_of(weighed, self._classes(weighed))), weighed.problem)
            return found.accuracy, found.leak, found.passed and self._agent(rules).passes()
        certificate = self._certify(rules)
        if certificate.passed:
            certificate.check_floats(rules.problem)
        return float(certificate.accuracy), float(certificate.leak), certificate.passed

    def _evaluate(self, steps: int) -> TransferProgress:
        accuracy, leak, passed = self._measure()
        transfers = (
            passed and self._can_rescale and self._certify(_rescaled(self._rules, _FINE_ROUNDS)).passed
        )
        score = score_of(accuracy, leak, self._rules.problem)
        return TransferProgress(
            steps, 0, score, passed, accuracy, leak, self._successes.take_mean(), transfers
        )

    def finished(self, history: list[Any]) -> bool:
        best = best_of(history)
        patience = self.hyperparameters.get("patience", 0)
        return bool(best.passed and (best.transfers or history[-1].steps >= best.steps + patience))
