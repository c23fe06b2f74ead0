"""Evaluators: how good a game's greedy policy is, after each rollout.

Each is a function of the policy, the run's environment and the run's seed. A game's row names one.
"""

from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from privgym.agents.adversaries.exact import ExactAdversary
from privgym.agents.games.ladders import can_rescale, coarser, one_region, random_problems
from privgym.agents.policies.allocators import AllocatorPolicy
from privgym.agents.policies.bracket import BracketAgent, bracket_rules
from privgym.agents.policies.policy import Policy
from privgym.agents.policies.strategies import as_strategy
from privgym.agents.training.callback import quick_audit
from privgym.agents.training.history import Progress
from privgym.agents.training.validation import mean_accuracy_and_leak, play_greedily
from privgym.auditing.auditor import exact_audit
from privgym.auditing.certificate import Certificate
from privgym.auditing.verdict import score_of
from privgym.baselines.allocation.allocators import scenarios
from privgym.baselines.search.models import model_of, two_phase_queries
from privgym.envs import NoisySearch, PieceSearch, PublicSearch, RelativeSearch
from privgym.envs.pieces.episodes import PieceEpisodes
from privgym.envs.relative.certificate import PartClass, certify, classes_of, leaves_of
from privgym.envs.relative.rules import RelativeRules
from privgym.envs.relative.strategy import RelativeAgent

_VALIDATION_EPISODES = 1000
_PUBLIC_EPISODES = 256  # Those of the public game hardly differ from one another.
_PIECE_EPISODES = 48
_SPLITS_TIES = 1000.0  # A sharpness at which an adversary takes the heaviest window, or any of several.
_NEARLY_PRIVATE = 1.25  # Times 1/L.
_FEW_STATES = 4  # For each query. A policy that carries over to any ε has about 2.
_FINEST = Fraction(1, 2**32)
_WEIGHED_ROUNDS = 4  # Under a prior, a policy is audited at its own ε only if it passes with so many.
_FINE_ROUNDS = 12  # A policy that passes with so many halvings of each part has met every state it ever will.
# Under noise, a policy is audited once its validation figures are within these shares of the limits.
_ERROR_SHARE = 0.6
_LEAK_SHARE = 0.994


def audited(policy: Any, env: Any, seed: int) -> Progress:
    """The audit, which serves any game of search."""
    rules = bracket_rules(env)
    strategy = BracketAgent(Policy(policy, "agent"), rules) if rules else as_strategy(policy, env)
    return Progress.of(quick_audit(strategy), env.problem)


def relative(policy: Any, env: RelativeSearch, seed: int) -> Progress:
    """The certificate at the run's ε and, if that passes, at a much finer one.

    Under a prior, the audit's sum over the leaves takes the place of the first.
    """
    greedy = Policy(policy)

    def classes(rules: RelativeRules) -> dict[tuple[int, ...], PartClass]:
        return classes_of(rules, lambda seen: greedy.act(seen, None)[0])

    def certificate(rules: RelativeRules) -> Certificate:
        """A batch can round a near tie otherwise than a real search does, so a pass is checked as played."""
        batched = certify(rules, classes(rules).values())
        return RelativeAgent("agent", rules, greedy).certificate() if batched.passed else batched

    rules = env.rules
    if rules.problem.prior:
        weighed = coarser(rules, _WEIGHED_ROUNDS)
        audit = exact_audit(list(leaves_of(weighed, classes(weighed))), weighed.problem)
        passed = audit.passed and RelativeAgent("agent", rules, greedy).passes()
        progress = replace(Progress.of(audit, rules.problem), passed=passed)
    else:
        if (found := certificate(rules)).passed:
            found.check_floats(rules.problem)
        progress = Progress.of(found, rules.problem)
    if progress.passed and can_rescale(env):
        return replace(progress, transfers=certificate(one_region(rules, _FINE_ROUNDS)).passed)
    return progress


def pieces(policy: Any, env: PieceSearch, seed: int) -> Progress:
    """Validation episodes, then the certificate if they look private, and at ε = 2⁻³² if that passes."""
    greedy = Policy(policy)
    choices = np.eye(env.rules.choices)

    def certain(observations: Any, action_masks: Any) -> Any:
        return choices[greedy.act(observations, action_masks)[0]]

    game = replace(env.game, adversary=ExactAdversary(_SPLITS_TIES, policy=certain), owns_adversary=False)
    batch = PieceEpisodes(game, _PIECE_EPISODES)
    means = dict(zip(batch.info_keys, play_greedily(policy, batch)[0].mean(axis=1).tolist(), strict=True))
    accuracy, leak = means["accuracy"], means["adversary_success"]
    problem, agent = env.problem, env.as_strategy("agent", greedy)
    if accuracy < 1 or leak * problem.level > _NEARLY_PRIVATE or not (found := agent.certify()):
        return Progress(score=score_of(accuracy, leak, problem), accuracy=accuracy, leak=leak)
    if not found.passed:
        return Progress.of(found, problem)
    found.check_floats(problem)
    finer = (
        replace(problem, epsilon=each) for each in (problem.delta / 256, _FINEST) if each < problem.epsilon
    )
    transfers = all((there := agent.on(each).certify(_FEW_STATES)) and there.passed for each in finer)
    return replace(Progress.of(found, problem), transfers=transfers)


def public(policy: Any, env: PublicSearch, seed: int) -> Progress:
    """Validation episodes and, once all of them are accurate, the certificate."""
    accuracy, leak = mean_accuracy_and_leak(policy, env.batch(_PUBLIC_EPISODES))
    if accuracy == 1 and (certificate := env.as_strategy("agent", Policy(policy)).certify()):
        return Progress.of(certificate, env.problem)
    return Progress(score=score_of(accuracy, leak, env.problem), accuracy=accuracy, leak=leak)


@lru_cache(maxsize=1)
def _validation_problems(seed: int) -> PublicSearch:
    return PublicSearch(problems=random_problems("validation", seed, 2000))


def across_problems(policy: Any, env: PublicSearch, seed: int) -> Progress:
    """Validation episodes of the public game, each on a random problem.

    The score is the mean of 1 for a success, −100 for a failure on a problem that allows two-phase's queries,
    and 0 for any other failure.
    """
    env = _validation_problems(seed)
    batch = env.batch(4000)
    _, returns = play_greedily(policy, batch)
    succeeded = returns > 0.5  # An accurate and private episode returns 1, and any other at most 0.
    is_easy = np.array(env.budgets) >= [two_phase_queries(each) for each in env.problems]
    played = (batch.latest_secrets[batch.secrets.index("problem")] * len(is_easy)).astype(np.int64)
    return Progress(score=float(np.mean(succeeded - 100 * (is_easy[played] & ~succeeded))))


def noisy(policy: Any, env: NoisySearch, seed: int) -> Progress:
    """Validation episodes, and the audit only once the policy looks sure to pass.

    The audit samples under noise, so it is slow, and it cannot confirm a policy that is right at a limit. In
    the public view the environment's leak bounds the true one. In the learner's own view it bounds nothing,
    so there is no audit, and training runs to its last step.
    """
    problem = env.problem
    accuracy, leak = mean_accuracy_and_leak(policy, env.batch(_VALIDATION_EPISODES))
    score = score_of(accuracy, leak, problem)
    promising = 1 - accuracy <= _ERROR_SHARE * (1 - problem.accuracy) and problem.level * leak <= _LEAK_SHARE
    if promising and (agent := env.as_strategy("agent", Policy(policy))):
        return replace(Progress.of(model_of(problem).auditor(agent).audit(), problem), score=score)
    return Progress(score=score, accuracy=accuracy, leak=leak)


def earnings(policy: Any, env: Any, seed: int) -> Progress:
    """The mean value that an allocator earns on fixed validation episodes."""
    earned = AllocatorPolicy(policy, env).earnings(scenarios("validation", seed, _VALIDATION_EPISODES))
    return Progress(score=float(earned.mean()))
