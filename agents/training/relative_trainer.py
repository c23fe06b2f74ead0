"""Training on the relative environment: learning at a coarse ε, and certifying at the run's own.

No observation there depends on ε, or on the forced halvings. So the game on one region, with two
halvings of each part, teaches all that a policy needs, in episodes that are many times shorter.
"""

from fractions import Fraction
from typing import Any

from privgym.agents.adversaries.by_name import LEARNED
from privgym.agents.adversaries.exact import ExactAdversary
from privgym.agents.policies.greedy import GreedyPolicy
from privgym.agents.training.history import TransferProgress, best_of
from privgym.agents.training.search_trainer import SearchTrainer
from privgym.agents.training.settings import Settings
from privgym.auditing.certificate import Certificate
from privgym.auditing.verdict import score_of
from privgym.baselines.search.adversaries import ADVERSARIES, DEFAULT
from privgym.envs.relative.certificate import certify, classes_of
from privgym.envs.relative.rules import RelativeRules
from privgym.envs.relative.strategy import RelativeAgent
from privgym.search.problem import MOST_CELLS, MOST_QUERIES, Problem

_COARSE_ROUNDS = 2
_FINE_ROUNDS = 12  # A policy that passes with so many halvings of each part has met every state it ever will.


def _rescaled(rules: RelativeRules, rounds: int) -> RelativeRules:
    """The game on one region with so many halvings of each part, and as many queries to spare."""
    layout = rules.layout._replace(forced=0, rounds=rounds)
    delta = rules.problem.delta * 2**rules.layout.forced
    problem = Problem(min(Fraction(1, layout.cells), delta), delta, layout.level)
    spare = rules.queries - rules.layout.replication_queries()
    queries = max(int(layout.replication_queries() + spare), problem.bisections)
    return RelativeRules(problem, min(queries, MOST_QUERIES), layout)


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
            coarse = _rescaled(self._rules, _COARSE_ROUNDS)
            changes = coarse.problem.to_json() | {"queries": coarse.queries}
        super().__init__(settings, **changes)

    def _certify(self, rules: RelativeRules) -> Certificate:
        """A batch can round a near tie otherwise than a real search does, so a pass is checked row by row."""
        policy = GreedyPolicy(self.model.policy)
        certificate = certify(rules, classes_of(rules, lambda seen: policy(seen, None)).values())
        return RelativeAgent("agent", rules, policy).certificate() if certificate.passed else certificate

    def _evaluate(self, steps: int) -> TransferProgress:
        certificate = self._certify(self._rules)
        accuracy, leak = float(certificate.accuracy), float(certificate.leak)
        passed = certificate.passed
        if passed:
            certificate.check_floats(self._rules.problem)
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
