"""Trained policies as strategies."""

from functools import partial
from typing import Any, cast

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from privgym.agents.adversaries.posterior import Posterior
from privgym.agents.policies.actor import Actor, is_readable
from privgym.agents.policies.frozen_env import FrozenEnv
from privgym.agents.policies.greedy import GreedyPolicy
from privgym.agents.policies.idle_guard import IdleGuard, unguarded
from privgym.agents.policies.provenance import check_fit, trained_with_masks
from privgym.agents.policies.wrappers import Wrappers, snapshot
from privgym.core.errors import PrivgymError, StrategyError
from privgym.core.hidden_state import HiddenState, UserCode
from privgym.core.numbers import Floats
from privgym.envs import SearchEnv
from privgym.envs.audited import AuditedEnv
from privgym.envs.search.rules import Rules
from privgym.envs.single import BatchEnv
from privgym.search.coins import Coins
from privgym.search.leaves import Leaf, Point, TooLarge, as_point
from privgym.search.oracles import Ask
from privgym.search.strategy import Strategy
from privgym.search.windows import Piece

_LIBRARIES = ("stable_baselines3.", "sb3_contrib.")
_NODES, _NODE_COST = 2048, 10  # The nodes in one batch of a walk, and the work of each.
# A target, and the steps of its episode at which a policy's state is read: fewer if it is many bytes long.
_PROBE, _WATCHED_STEPS, _WATCHED_SIZE = 0.618, 24, 2**21


def _points(rows: Floats) -> list[Point]:
    return list(map(tuple, rows.tolist())) if rows.ndim > 1 else rows.tolist()


def bracket_rules(env: BatchEnv[Any]) -> Rules | None:
    """The environment's rules, if they give its observation from the transcript and the bracket alone."""
    return env.rules if isinstance(env, SearchEnv) and env.observes_bracket and env.is_described() else None


class Agent(Strategy):
    """A readable policy with nothing opaque between it and the rules. It estimates its bracket's middle."""

    query_cost = 100

    def __init__(self, name: str, actor: Actor, sample: bool = False) -> None:
        moves = actor.rules.describe(None if actor.masked else "all")
        super().__init__(name, actor.rules.problem, f"{'sampled' if sample else 'greedy'}, {moves}")
        self.actor, self.sample, self.planned_queries = actor, sample, actor.rules.queries
        self._posterior = Posterior(actor)

    def play(self, ask: Ask, coins: Coins) -> Point:
        rules = self.actor.rules
        transcript, (low, high) = np.zeros((1, 0)), rules.start(1)
        if self.user_code:
            self.user_code.calls += rules.queries
        for _ in range(rules.queries):
            if self.sample:
                uniform = np.array([(coins.randrange(2**52) + 0.5) / 2**52])
                query = self.actor.sample(transcript, low, high, uniform)
            else:
                query = self.actor.greedy(transcript, low, high)
            axis = int(query[0]) if self.problem.dimensions > 1 else 0
            low, high = rules.narrow(low, high, query, np.array([ask(float(query[0]) - axis, axis)]))
            transcript = np.hstack([transcript, query[:, None]])
        return _points((low + high) / 2)[0]

    def leaves(self, effort: int) -> list[Leaf] | None:
        if self.sample:
            return None
        leaves: list[Leaf] = []
        shared: dict[bytes, bytes] = {}
        stack: list[tuple[Floats, ...]] = [(np.zeros((1, 0)), *self.actor.rules.start(1))]
        while stack:
            transcripts, low, high = stack.pop()
            if transcripts.shape[1] == self.actor.rules.queries:
                if self.problem.dimensions > 1:  # An axis before each query.
                    transcripts = np.stack(divmod(transcripts, 1), axis=-1).reshape(len(low), -1)
                boxes = zip(_points(low), _points(high), _points((low + high) / 2), strict=True)
                for row, (start, end, middle) in zip(
                    map(np.ndarray.tobytes, transcripts), boxes, strict=True
                ):
                    leaves.append(Leaf(shared.setdefault(row, row), start, end, 1.0, middle))
                continue
            if (effort := effort - _NODE_COST * len(low)) < 0:
                raise TooLarge
            queries = self.actor.greedy_alike(transcripts, low, high)
            parents, *brackets = self.actor.rules.fork(low, high, queries)
            children = np.hstack([transcripts, queries[:, None]])[parents], *brackets
            stack += [
                tuple(each[first : first + _NODES] for each in children)
                for first in range(0, len(parents), _NODES)
            ]
        return leaves

    def posterior(self, queries: tuple[float, ...]) -> list[Piece] | None:
        if not self.sample or self.problem.dimensions > 1:
            return None
        edges, density = (row[0].tolist() for row in self._posterior(np.array([queries])))
        return [Piece(*piece) for piece in zip(edges[:-1], edges[1:], density, strict=True) if piece[2]]


class WrappedAgent(Strategy):
    """Any policy, run through a frozen copy of its wrappers, with its recurrent state if it has one."""

    query_cost = 200

    def __init__(self, policy: GreedyPolicy, wrappers: Wrappers, env: FrozenEnv, guard: IdleGuard) -> None:
        base = cast(AuditedEnv[Any], wrappers.base)
        mask = "all" if not policy.masked else "custom" if wrappers.has_own_masks else None
        super().__init__(policy.name, base.problem, f"greedy, {base.describe(mask)}")
        self.planned_queries = base.queries
        self._policy, self._env, self._guard = policy, env, guard
        self.user_code = policy.user_code

    def play(self, ask: Ask, coins: Coins) -> Point:
        with self._guard:
            info = self._env.play(self._policy, oracle=unguarded()(ask))[1]
        return as_point([value for key, value in info.items() if key.startswith("estimate")])

    def has_memory(self) -> bool:
        """Whether the policy's state changes within an episode, even one that it has played before."""
        if self.user_code is None:
            return False
        code = self.user_code.code
        states: list[HiddenState] = []

        def read_state() -> None:
            if len(states) < 2 or (
                len(states) < _WATCHED_STEPS and states[0].size * len(states) < _WATCHED_SIZE
            ):
                states.append(HiddenState(code))

        try:
            self.run(lambda query, axis=0: query <= _PROBE)
            self._env.play(self._policy, read_state, oracle=lambda query, axis=0: query <= _PROBE)
        except StrategyError:  # Running or auditing it will say so.
            return True
        return any(state.checksums != states[0].checksums for state in states)


def _owner(model: Any) -> Any:
    """A model's `predict` stands for the model."""
    return getattr(model, "__self__", model) if getattr(model, "__name__", None) == "predict" else model


def env_of(model: Any, env: Any) -> Any:
    """The given environment, or else the model's own. It is never guessed, since its wrappers matter."""
    if env is None and isinstance(model := _owner(model), BaseAlgorithm):
        env = model.get_env()
    if env is None:
        raise PrivgymError(
            f"{name_of(model)} has no environment of its own: pass the one that it was trained on, as it was "
            "wrapped, as in from_policy(policy, env), task.watch(policy, env) or PPO.load(file, env)"
        )
    return env


def unpack(model: Any, env: Any) -> tuple[Any, Wrappers]:
    """The policy of a model, copied if it is Stable-Baselines3's, and the wrappers of its environment."""
    model = _owner(model)
    # A model whose class has a `predict` of its own is more than its policy.
    stock = isinstance(model, BaseAlgorithm) and model.predict.__module__.startswith(_LIBRARIES)
    policy = model.policy if stock else model
    if not (callable(policy) or hasattr(policy, "predict")):
        raise PrivgymError(f"expected a model with a predict method, or a function, not {model!r}")
    wrappers = Wrappers(env := env_of(model, env))
    check_fit(model, wrappers, isinstance(model, BaseAlgorithm) and env is model.get_env())
    return snapshot(policy) if isinstance(policy, BasePolicy) else policy, wrappers


def name_of(model: Any) -> str:
    return str(getattr(_owner(model), "__name__", type(_owner(model)).__name__))


def uses_masks(model: Any, use_masking: bool | None = None) -> bool:
    """What the user says, or else how the model was trained."""
    return trained_with_masks(_owner(model)) if use_masking is None else use_masking


def as_strategy(
    model: Any,
    env: Any = None,
    sample: bool = False,
    name: str | None = None,
    use_masking: bool | None = None,
) -> Strategy:
    """The work of `privgym.from_policy`.

    Any policy can be played through a copy of its environment. One that has no memory, and that no wrapper
    hides, has a quicker form, which the audit can ask about any state.
    """
    policy, wrappers = unpack(model, env)
    base, name = wrappers.base, name or name_of(model)
    if not isinstance(base, AuditedEnv):
        raise PrivgymError("expected a privgym search environment: budget agents go to compare_allocators")
    base.check_auditable()
    if sample and not base.observes_bracket:
        raise PrivgymError(f"on the {base.name} environment, a strategy is the greedy mode")

    reach = HiddenState(policy)
    is_stock = isinstance(policy, BasePolicy) and not reach.has_user_code
    frozen = FrozenEnv(wrappers, None if is_stock else reach.objects())
    contents = frozen.wrapper_contents()
    is_stock = is_stock and not HiddenState(contents).has_user_code
    user_code = None if is_stock else UserCode(policy, "step", contents)
    environments = {
        id(each): each for each in reach.environments + HiddenState(env_of(model, env)).environments
    }
    guard = IdleGuard(name, [] if is_stock else environments.values())
    masked = uses_masks(model, use_masking)
    space = None if wrappers.opaque else base.action_space
    greedy = partial(GreedyPolicy, policy, name, use_masking=masked, space=space, user_code=user_code)
    played = WrappedAgent(greedy(), wrappers, frozen, guard)

    quicker: Strategy | None = None
    normalizer = snapshot(wrappers.normalizer)
    if not wrappers.opaque and (is_readable(policy) or not hasattr(policy, "predict")):
        quicker = base.as_strategy(name, greedy(normalizer=normalizer, guard=guard))
        if not quicker and is_readable(policy) and (rules := bracket_rules(base)):
            exploration = getattr(_owner(model), "exploration_rate", 0.0)
            quicker = Agent(name, Actor(policy, rules, exploration, normalizer, masked), sample)
    if quicker and not played.has_memory():
        quicker.user_code = user_code
        return quicker
    if sample:
        raise PrivgymError(
            f"cannot audit the sampled mode of this policy: {why_unreadable(policy, wrappers)}"
        )
    return played


def why_unreadable(policy: object, wrappers: Wrappers) -> str:
    cause = ", ".join(wrappers.opaque) if wrappers.opaque else type(policy).__name__
    return (
        f"its action probabilities cannot be worked out through {cause}. They can for PPO, MaskablePPO, A2C, "
        "DQN and SAC without gSDE, under VecNormalize and wrappers that only record or change rewards. "
        "The environment has masks already, and needs no ActionMasker"
    )
