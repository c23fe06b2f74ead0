"""Turning a trained policy into a strategy, which the audit can run.

Any policy can be played through a frozen copy of its environment, with the audit's oracle answering its
queries. That is `PlayedAgent`. It is slow, since it takes a whole episode for each leaf of the tree, one step
at a time. So a game may have a form of its own, which can be asked about any state directly. It comes from
the environment's `as_strategy` or `as_sampled_strategy`, or from its rules if it `observes_bracket`.

A game's own form skips the wrappers, and visits states out of order. It is the same strategy only if no
wrapper is opaque (see `wrappers.py`) and the policy has no memory, so both are checked first. Whatever code
of the user's is involved is marked as `user_code`, which the audit then checks for hidden state.
"""

from functools import partial
from typing import Any

from gymnasium.spaces import Box

from privgym.agents.policies.bracket import BracketAgent, bracket_rules
from privgym.agents.policies.idle_guard import unguarded
from privgym.agents.policies.player import Player
from privgym.agents.policies.policy import Policy
from privgym.auditing.hidden_state import HiddenState
from privgym.core.errors import PrivgymError, StrategyError
from privgym.envs.audited import AuditedEnv
from privgym.search.coins import Coins, RandomCoins
from privgym.search.leaves import Point, as_point
from privgym.search.oracles import Ask
from privgym.search.strategy import Strategy
from privgym.search.units import in_units

# The test for memory plays one target, and reads the policy's state at each step until a limit is reached.
_PROBE_TARGET = 0.618
_MOST_READINGS = 24
_MOST_BYTES_READ = 2**21


class PlayedAgent(Strategy):
    """Any policy, run through a frozen copy of its wrappers, with any recurrent state."""

    query_cost = 200

    def __init__(self, player: Player, base: AuditedEnv[Any], sample: bool) -> None:
        mask = "all" if not player.policy.masked else "custom" if player.wrappers.has_own_masks else None
        mode = "sampled" if sample else "greedy"
        super().__init__(player.policy.name, base.problem, f"{mode}, {base.describe(mask)}")
        self.planned_queries = base.queries
        self.user_code = player.policy.user_code
        self._player = player
        self._sample = sample

    def play(self, ask: Ask, coins: Coins) -> Point:
        _, info = self._player.play(oracle=unguarded()(ask), coins=coins if self._sample else None)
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
            self.run(oracle, seed=0)
            coins = RandomCoins(0) if self._sample else None
            self._player.env.play(self._player.policy, read_state, coins, oracle=oracle)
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
    return _in_mode(Player(model, env, name, use_masking, vouched), sample)


def _in_mode(player: Player, sample: bool) -> Strategy:
    strategy = _fastest_form(player, sample)
    strategy.other_mode = partial(_in_mode, player, not sample)
    return strategy


def _fastest_form(player: Player, sample: bool) -> Strategy:
    base = player.wrappers.base
    if not isinstance(base, AuditedEnv):
        raise PrivgymError("expected a privgym search environment: budget agents go to compare_allocators")
    base.check_auditable()
    policy = player.policy
    is_drawn = sample and bool(policy.choices) and (policy.is_network or policy.is_function)
    played = PlayedAgent(player, base, is_drawn)
    if player.direct and (own := _own_form(base, player.direct, sample)) and not played.has_memory():
        own.user_code = played.user_code
        return in_units(own, base.problem)
    if sample and not (is_drawn and isinstance(player.wrappers.outermost.observation_space, Box)):
        raise PrivgymError(
            f"cannot audit the sampled mode of {policy.name}. That needs observations that are arrays, and "
            "the probabilities of discrete actions, from a function or from PPO, MaskablePPO, A2C or DQN. "
            "Real actions need PPO, A2C or SAC, without gSDE and with no wrapper but VecNormalize"
        )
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
