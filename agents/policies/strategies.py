"""Turning a trained policy into a strategy, which the audit can run.

Any policy can be played through a frozen copy of its environment, with the audit's oracle answering its
queries. That is `WrappedAgent`. It is slow, since it takes a whole episode for each leaf of the tree, one
step at a time. So `as_strategy` looks for a faster form, which can be asked about any state directly:

1. the environment's own, from its `as_strategy`. On the public environment, that one gets a certificate;
2. `BracketAgent`, for a network whose observation follows from the transcript and the bracket. Its tree is
   walked in batches, and its sampled mode has an exact posterior.

A faster form skips the wrappers, and visits states out of order. It is the same strategy only if no wrapper
is opaque (see `wrappers.py`) and the policy has no memory, so both are checked first. Whatever code of the
user's is involved is marked as `user_code`, which the audit then checks for hidden state.
"""

from functools import partial
from typing import Any, cast

import numpy as np
from gymnasium.spaces import Discrete
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from privgym.agents.adversaries.posterior import Posterior
from privgym.agents.policies.actor import Actor, Network, is_readable
from privgym.agents.policies.frozen_env import FrozenEnv
from privgym.agents.policies.greedy import GreedyPolicy
from privgym.agents.policies.idle_guard import IdleGuard, unguarded
from privgym.agents.policies.probabilities import ProbabilityFunction
from privgym.agents.policies.provenance import check_fit, trained_with_masks
from privgym.agents.policies.wrappers import Wrappers, snapshot
from privgym.auditing.hidden_state import HiddenState
from privgym.core.errors import PrivgymError, StrategyError
from privgym.core.numbers import Floats
from privgym.envs import SearchEnv
from privgym.envs.audited import AuditedEnv
from privgym.envs.search.rules import Rules
from privgym.envs.single import BatchEnv
from privgym.search.coins import Coins
from privgym.search.leaves import Leaf, Point, TooLarge, as_point
from privgym.search.oracles import Ask
from privgym.search.strategy import Strategy
from privgym.search.units import in_units
from privgym.search.user_code import UserCode
from privgym.search.windows import Piece

_LIBRARIES = ("stable_baselines3.", "sb3_contrib.")
_BATCH_NODES = 2048  # The nodes of the tree in one batch of a walk.
_NODE_COST = 10  # The work of one node, in queries of a plain function.

# The test for memory plays one target, and reads the policy's state at each step until a limit is reached.
_PROBE_TARGET = 0.618
_MOST_READINGS = 24
_MOST_BYTES_READ = 2**21


def _points(rows: Floats) -> list[Point]:
    """Each row as a float, or in several dimensions as a tuple."""
    return list(map(tuple, rows.tolist())) if rows.ndim > 1 else rows.tolist()


def bracket_rules(env: BatchEnv[Any]) -> Rules | None:
    """The environment's rules, if they give its observation from the transcript and the bracket alone."""
    return (
        env.rules
        if isinstance(env, SearchEnv) and env.observes_bracket and env.has_valid_shortcuts()
        else None
    )


class BracketAgent(Strategy):
    """A readable network that is run straight from the rules. Its estimate is the middle of its bracket.

    Args:
        name: the strategy's name.
        actor: the network and the rules.
        sample: whether it plays the sampled mode, drawing from the strategy's coins, or the greedy one.
    """

    query_cost = 100

    def __init__(self, name: str, actor: Actor, sample: bool = False) -> None:
        moves = actor.rules.describe(None if actor.masked else "all")
        super().__init__(name, actor.rules.problem, f"{'sampled' if sample else 'greedy'}, {moves}")
        self.actor = actor
        self.sample = sample
        self.planned_queries = actor.rules.queries
        self._posterior = Posterior(actor)

    def play(self, ask: Ask, coins: Coins) -> Point:
        rules = self.actor.rules
        transcript = np.zeros((1, 0))
        low, high = rules.start(1)
        if self.user_code and self.actor.is_network:  # A function counts its own calls.
            self.user_code.calls += rules.queries
        for _ in range(rules.queries):
            if self.sample:
                uniform = np.array([(coins.randrange(2**52) + 0.5) / 2**52])
                query = self.actor.sample(transcript, low, high, uniform)
            else:
                query = self.actor.greedy(transcript, low, high)
            axis = int(query[0]) if self.problem.dimensions > 1 else 0  # The rules code it as axis + query.
            response = ask(float(query[0]) - axis, axis)
            low, high = rules.narrow(low, high, query, np.array([response]))
            transcript = np.hstack([transcript, query[:, None]])
        return _points((low + high) / 2)[0]

    def leaves(self, effort: int) -> list[Leaf] | None:
        """Walk the greedy mode's tree depth first, with a batch of nodes in each pass through the network."""
        if self.sample:
            return None
        rules = self.actor.rules
        leaves: list[Leaf] = []
        interned: dict[bytes, bytes] = {}  # Leaves with equal transcripts share one object, to save memory.
        stack: list[tuple[Floats, ...]] = [(np.zeros((1, 0)), *rules.start(1))]
        while stack:
            transcripts, low, high = stack.pop()
            if transcripts.shape[1] == rules.queries:
                if self.problem.dimensions > 1:  # A leaf's transcript has the axis before each query.
                    transcripts = np.stack(divmod(transcripts, 1), axis=-1).reshape(len(low), -1)
                packed = map(np.ndarray.tobytes, transcripts)
                estimates = _points((low + high) / 2)
                for row, start, end, estimate in zip(
                    packed, _points(low), _points(high), estimates, strict=True
                ):
                    leaves.append(Leaf(interned.setdefault(row, row), start, end, 1.0, estimate))
                continue
            effort -= _NODE_COST * len(low)
            if effort < 0:
                raise TooLarge
            queries = self.actor.greedy_batch(transcripts, low, high)
            parents, low, high = rules.fork(low, high, queries)
            transcripts = np.hstack([transcripts, queries[:, None]])[parents]
            for first in range(0, len(parents), _BATCH_NODES):
                batch = slice(first, first + _BATCH_NODES)
                stack.append((transcripts[batch], low[batch], high[batch]))
        return leaves

    def posterior(self, queries: tuple[float, ...]) -> list[Piece] | None:
        if not self.sample or self.problem.dimensions > 1:
            return None
        edges, density = (row[0].tolist() for row in self._posterior(np.array([queries])))
        pieces = map(Piece, edges[:-1], edges[1:], density)
        return [piece for piece in pieces if piece.density]


class WrappedAgent(Strategy):
    """Any greedy policy, run through a frozen copy of its wrappers, with any recurrent state."""

    query_cost = 200

    def __init__(self, policy: GreedyPolicy, wrappers: Wrappers, env: FrozenEnv, guard: IdleGuard) -> None:
        base = cast(AuditedEnv[Any], wrappers.base)
        mask = "all" if not policy.masked else "custom" if wrappers.has_own_masks else None
        super().__init__(policy.name, base.problem, f"greedy, {base.describe(mask)}")
        self.planned_queries = base.queries
        self._policy = policy
        self._env = env
        self._guard = guard
        self.user_code = policy.user_code

    def play(self, ask: Ask, coins: Coins) -> Point:
        with self._guard:
            _, info = self._env.play(self._policy, oracle=unguarded()(ask))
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
            self._env.play(self._policy, read_state, oracle=oracle)
        except StrategyError:  # Running or auditing it will report the error.
            return True
        return any(state.checksums != states[0].checksums for state in states)


def _model_behind(model: Any) -> Any:
    """The model, if this is its bound `predict` method. Anything else is returned as it is."""
    return getattr(model, "__self__", model) if getattr(model, "__name__", None) == "predict" else model


def env_of(model: Any, env: Any) -> Any:
    """The given environment, or else the model's own. It is never guessed, since its wrappers matter."""
    if env is None and isinstance(model := _model_behind(model), BaseAlgorithm):
        env = model.get_env()
    if env is None:
        raise PrivgymError(
            f"{name_of(model)} has no environment of its own: pass the one that it was trained on, as it was "
            "wrapped, as in from_policy(policy, env), task.watch(policy, env) or PPO.load(file, env)"
        )
    return env


def policy_and_wrappers(model: Any, env: Any) -> tuple[Any, Wrappers]:
    """The policy of a model, copied if it is Stable-Baselines3's, and the wrappers of its environment.

    Raises:
        PrivgymError: if it is no policy, has no privgym environment, or does not fit the environment.
    """
    model = _model_behind(model)
    # A model whose class has a `predict` of its own is more than its policy.
    has_library_predict = isinstance(model, BaseAlgorithm) and model.predict.__module__.startswith(_LIBRARIES)
    policy = model.policy if has_library_predict else model
    if not (callable(policy) or hasattr(policy, "predict")):
        raise PrivgymError(f"expected a model with a predict method, or a function, not {model!r}")
    env = env_of(model, env)
    wrappers = Wrappers(env)
    check_fit(model, wrappers, isinstance(model, BaseAlgorithm) and env is model.get_env())
    return snapshot(policy) if isinstance(policy, BasePolicy) else policy, wrappers


def name_of(model: Any) -> str:
    """The name of a function, or of a model's class."""
    model = _model_behind(model)
    return str(getattr(model, "__name__", type(model).__name__))


def uses_masks(model: Any, use_masking: bool | None = None) -> bool:
    """Whether the model gets action masks: `use_masking` if it is given, or else as the model was trained."""
    return trained_with_masks(_model_behind(model)) if use_masking is None else use_masking


def as_strategy(
    model: Any,
    env: Any = None,
    sample: bool = False,
    name: str | None = None,
    use_masking: bool | None = None,
) -> Strategy:
    """The fastest form of a policy that plays as the policy does. `privgym.from_policy` has the details."""
    policy, wrappers = policy_and_wrappers(model, env)
    base = wrappers.base
    name = name or name_of(model)
    if not isinstance(base, AuditedEnv):
        raise PrivgymError("expected a privgym search environment: budget agents go to compare_allocators")
    base.check_auditable()
    if sample and not base.has_sampled_mode():
        raise PrivgymError(f"on the {base.name} environment, a strategy is the greedy mode")

    # A stock policy has no code of the user's in it or in its wrappers, so the audit need not check it.
    reachable = HiddenState(policy)
    is_stock = isinstance(policy, BasePolicy) and not reachable.has_user_code
    frozen = FrozenEnv(wrappers, None if is_stock else reachable.objects())
    contents = frozen.wrapper_contents()
    is_stock = is_stock and not HiddenState(contents).has_user_code
    user_code = None if is_stock else UserCode(policy, "step", contents)
    environments = {
        id(each): each for each in reachable.environments + HiddenState(env_of(model, env)).environments
    }
    guard = IdleGuard(name, [] if is_stock else environments.values())
    masked = uses_masks(model, use_masking)
    gym_env: Any = [base, *wrappers.inner][-1]
    if (
        masked
        and isinstance(policy, MaskableActorCriticPolicy)
        and not gym_env.has_wrapper_attr("action_masks")
    ):
        raise PrivgymError(
            f"{name} takes action masks, and this environment has none: pass it with the wrapper that gave "
            "them, or use_masking=False"
        )
    space = None if wrappers.opaque else base.action_space
    actions = wrappers.outermost.action_space
    choices = int(actions.n) if isinstance(actions, Discrete) else None
    options: dict[str, Any] = {"use_masking": masked, "user_code": user_code, "choices": choices}
    greedy = partial(GreedyPolicy, policy, name, space=space, **options)
    wrapped = WrappedAgent(greedy(), wrappers, frozen, guard)

    faster: Strategy | None = None
    normalizer = snapshot(wrappers.normalizer)
    if not wrappers.opaque and not sample and (is_readable(policy) or not hasattr(policy, "predict")):
        faster = base.as_strategy(name, greedy(normalizer=normalizer, guard=guard))
    network: Network | ProbabilityFunction | None = None
    if is_readable(policy):
        network = Network(policy, getattr(_model_behind(model), "exploration_rate", 0.0), normalizer)
    elif sample and choices and not hasattr(policy, "predict"):
        network = ProbabilityFunction(policy, name, normalizer=normalizer, guard=guard, **options)
    if not faster and not wrappers.opaque and network:
        if rules := bracket_rules(base):
            faster = BracketAgent(name, Actor(network, rules, masked), sample)
        elif sample:
            faster = base.as_sampled_strategy(name, network)
    if faster and not wrapped.has_memory():
        faster.user_code = user_code
        return in_units(faster, base.problem)
    if sample:
        raise PrivgymError(
            f"cannot audit the sampled mode of this policy: {why_unreadable(policy, wrappers)}"
        )
    return wrapped


def why_unreadable(policy: object, wrappers: Wrappers) -> str:
    """The part of an error message that says why a policy's action probabilities are out of reach."""
    cause = ", ".join(wrappers.opaque) if wrappers.opaque else type(policy).__name__
    return (
        f"its action probabilities cannot be worked out through {cause}. They can for PPO, MaskablePPO, A2C, "
        "DQN and SAC without gSDE, and for a function that returns those of discrete actions, under "
        "VecNormalize and wrappers that only record or change rewards. The environment has masks already, "
        "and needs no ActionMasker"
    )
