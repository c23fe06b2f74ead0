"""Turning a trained policy into a strategy, which the audit can run.

Any policy can be played through a frozen copy of its environment, with the audit's oracle answering its
queries. That is `PlayedAgent`. It is slow, since it takes a whole episode for each leaf of the tree, one step
at a time. So a game may have a form of its own, which can be asked about any state directly. It comes from
the environment's `as_strategy` or `as_sampled_strategy`, or from its rules if it `observes_bracket`.

A game's own form skips the wrappers, and visits states out of order. It is the same strategy only if no
wrapper is opaque (see `wrappers.py`) and the policy has no memory, so both are checked first. Whatever code
of the user's is involved is marked as `user_code`, which the audit then checks for hidden state.
"""

from typing import Any

from privgym.agents.policies.bracket import BracketAgent, bracket_rules
from privgym.agents.policies.idle_guard import unguarded
from privgym.agents.policies.player import Player
from privgym.agents.policies.player import name_of as name_of
from privgym.agents.policies.policy import Policy
from privgym.agents.policies.wrappers import Wrappers
from privgym.auditing.hidden_state import HiddenState
from privgym.core.errors import PrivgymError, StrategyError
from privgym.envs.audited import AuditedEnv
from privgym.search.coins import Coins
from privgym.search.leaves import Point, as_point
from privgym.search.oracles import Ask
from privgym.search.strategy import Strategy
from privgym.search.units import in_units

# The test for memory plays one target, and reads the policy's state at each step until a limit is reached.
_PROBE_TARGET = 0.618
_MOST_READINGS = 24
_MOST_BYTES_READ = 2**21


class PlayedAgent(Strategy):
    """Any greedy policy, run through a frozen copy of its wrappers, with any recurrent state."""

    query_cost = 200

    def __init__(self, player: Player, base: AuditedEnv[Any]) -> None:
        mask = "all" if not player.policy.masked else "custom" if player.wrappers.has_own_masks else None
        super().__init__(player.policy.name, base.problem, f"greedy, {base.describe(mask)}")
        self.planned_queries = base.queries
        self.user_code = player.policy.user_code
        self._player = player

    def play(self, ask: Ask, coins: Coins) -> Point:
        _, info = self._player.play(oracle=unguarded()(ask))
        return as_point([value for key, value in info.items() if key.startswith("estimate")])

    def has_memory(self) -> bool:
        """Whether the state of the user's code changes within an episode.

        The episode is played twice, and read only the second time, so that a cache is not taken for memory.
        """
        if self.user_code is None:
            return False
        code = self.user_code.code
        states: list[HiddenState] = []

        def oracle(query: float, axis: int = 0) -> bool:
            return query <= self.problem.point_at(_PROBE_TARGET)

        def read_state() -> None:
            count = len(states)
            if count < 2 or (count < _MOST_READINGS and states[0].size * count < _MOST_BYTES_READ):
                states.append(HiddenState(code))

        try:
            self.run(oracle)
            self._player.env.play(self._player.policy, read_state, oracle=oracle)
        except StrategyError:  # Running or auditing it will report the error.
            return True
        return any(state.checksums != states[0].checksums for state in states)


def as_strategy(
    model: Any,
    env: Any = None,
    sample: bool = False,
    name: str | None = None,
    use_masking: bool | None = None,
    vouched: bool = True,
) -> Strategy:
    """The fastest form of a policy that plays as the policy does. `privgym.from_policy` has the details.

    The environment is `vouched` for, as `Player` takes that, unless it comes from a user.
    """
    player = Player(model, env, name, use_masking, vouched)
    base = player.wrappers.base
    if not isinstance(base, AuditedEnv):
        raise PrivgymError("expected a privgym search environment: budget agents go to compare_allocators")
    base.check_auditable()
    if sample and not base.has_sampled_mode():
        raise PrivgymError(f"on the {base.name} environment, a strategy is the greedy mode")
    played = PlayedAgent(player, base)
    if player.direct and (own := _own_form(base, player.direct, sample)) and not played.has_memory():
        own.user_code = played.user_code
        return in_units(own, base.problem)
    if sample:
        reason = why_unreadable(player.policy.model, player.wrappers)
        raise PrivgymError(f"cannot audit the sampled mode of this policy: {reason}")
    return played


def _own_form(env: AuditedEnv[Any], policy: Policy, sample: bool) -> Strategy | None:
    """The game's own form of a policy, if it has one."""
    if sample:
        own = env.as_sampled_strategy(policy.name, policy.probabilities)
    else:
        own = env.as_strategy(policy.name, policy)
    is_batched = policy.is_network or (sample and policy.choices)
    if not own and is_batched and (rules := bracket_rules(env)):
        return BracketAgent(policy, rules, sample)
    return own


def why_unreadable(policy: object, wrappers: Wrappers) -> str:
    """The part of an error message that says why a policy's action probabilities are out of reach."""
    cause = ", ".join(wrappers.opaque) if wrappers.opaque else type(policy).__name__
    return (
        f"its action probabilities cannot be worked out through {cause}. They can for PPO, MaskablePPO, A2C, "
        "DQN and SAC without gSDE, and for a function that returns those of discrete actions, under "
        "VecNormalize and wrappers that only record or change rewards. The environment has masks already, "
        "and needs no ActionMasker"
    )
