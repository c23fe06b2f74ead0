"""Trained policies as strategies."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from privgym.agents.actor import Actor, is_readable
from privgym.agents.wrappers import Wrappers, snapshot
from privgym.core.coins import Coins
from privgym.core.errors import PrivgymError
from privgym.core.posterior import Posterior
from privgym.core.rules import GridRules, Rules, narrow
from privgym.core.strategy import Ask, Strategy
from privgym.core.windows import Piece

_LIBRARIES = ("stable_baselines3.", "sb3_contrib.")


class _Policy(Strategy):
    query_cost = 100

    def __init__(
        self, name: str, rules: Rules, policy: Callable[..., Any], sample: bool, own_masks: bool = False
    ) -> None:
        self._masked = "action_masks" in inspect.signature(policy).parameters
        details = ["sampled" if sample else "greedy", rules.description]
        if isinstance(rules, GridRules):
            mask = "custom" if own_masks else rules.mask
            details.append(f"mask: {mask if self._masked else 'all'}")
        super().__init__(name, rules.problem, ", ".join(details))
        self.planned_queries = rules.queries


class Agent(_Policy):
    """A readable policy with nothing opaque between it and the rules. It estimates its bracket's middle."""

    def __init__(self, name: str, actor: Actor, sample: bool = False) -> None:
        super().__init__(name, actor.rules, actor.policy.predict, sample)
        self.actor, self.sample = actor, sample
        self._posterior = Posterior(actor)

    def play(self, ask: Ask, coins: Coins) -> float:
        transcript, low, high = np.zeros((1, 0)), np.zeros(1), np.ones(1)
        for _ in range(self.actor.rules.queries):
            if self.sample:
                uniform = np.array([(coins.randrange(2**52) + 0.5) / 2**52])
                query = self.actor.sample(transcript, low, high, uniform)
            else:
                query = self.actor.greedy(transcript, low, high)
            low, high = narrow(low, high, query, np.array([ask(float(query[0]))]))
            transcript = np.hstack([transcript, query[:, None]])
        return float(low[0] + high[0]) / 2

    def posterior(self, queries: tuple[float, ...]) -> list[Piece] | None:
        if not self.sample:
            return None
        edges, density = (row[0].tolist() for row in self._posterior(np.array([queries])))
        return [Piece(*piece) for piece in zip(edges[:-1], edges[1:], density, strict=True) if piece[2]]


class WrappedAgent(_Policy):
    """Any policy, run through a frozen copy of its wrappers, with its recurrent state if it has one."""

    query_cost = 200

    def __init__(self, name: str, policy: Any, wrappers: Wrappers) -> None:
        self._has_predict = hasattr(policy, "predict")
        self._predict = policy.predict if self._has_predict else policy
        super().__init__(name, wrappers.base.rules, self._predict, False, wrappers.has_own_masks)
        self._rig = wrappers.frozen()

    def play(self, ask: Ask, coins: Coins) -> float:
        state, first = None, True

        def act(observation: Any) -> Any:
            nonlocal state, first
            masks = {"action_masks": self._rig.env.get_wrapper_attr("action_masks")()} if self._masked else {}
            if not self._has_predict:
                return self._predict(observation, **masks)
            action, state = self._predict(
                observation, state=state, episode_start=np.array([first]), deterministic=True, **masks
            )
            first = False
            return action

        return self._rig.search(ask, act)


def as_strategy(model: Any, env: Any = None, sample: bool = False, name: str | None = None) -> Strategy:
    """The work of `privgym.from_policy`."""
    if getattr(model, "__name__", None) == "predict":
        model = getattr(model, "__self__", model)
    # A model whose class has a `predict` of its own is more than its policy.
    stock = isinstance(model, BaseAlgorithm) and model.predict.__module__.startswith(_LIBRARIES)
    policy = model.policy if stock else model
    if not (callable(policy) or hasattr(policy, "predict")):
        raise PrivgymError(f"expected a model with a predict method, or a function, not {model!r}")
    wrappers = Wrappers(model.get_env() if env is None and isinstance(model, BaseAlgorithm) else env)
    if isinstance(model, BaseAlgorithm):
        _check_fit(model, wrappers)
    if isinstance(policy, BasePolicy):
        policy = snapshot(policy)
    name = name or str(getattr(model, "__name__", type(model).__name__))
    if is_readable(policy) and not wrappers.opaque:
        exploration = getattr(model, "exploration_rate", 0.0)
        return Agent(
            name, Actor(policy, wrappers.base.rules, exploration, snapshot(wrappers.normalizer)), sample
        )
    if sample:
        raise PrivgymError(
            f"cannot audit the sampled mode of this policy: {why_unreadable(policy, wrappers)}"
        )
    return WrappedAgent(name, policy, wrappers)


def why_unreadable(policy: object, wrappers: Wrappers) -> str:
    cause = ", ".join(wrappers.opaque) if wrappers.opaque else type(policy).__name__
    return (
        f"its action probabilities cannot be worked out through {cause}. They can for PPO, MaskablePPO, A2C, "
        "DQN and SAC without gSDE, under VecNormalize and wrappers that only record or change rewards. "
        "The environment has masks already, and needs no ActionMasker"
    )


def _check_fit(model: BaseAlgorithm, wrappers: Wrappers) -> None:
    normalizer = model.get_vec_normalize_env()
    if normalizer is not None and normalizer.norm_obs and type(normalizer) not in map(type, wrappers.outer):
        raise PrivgymError("the model was trained under VecNormalize: pass the environment as it was wrapped")
    env: Any = [wrappers.base, *wrappers.inner, *wrappers.outer][-1]
    if (model.observation_space.shape, model.action_space) != (env.observation_space.shape, env.action_space):
        raise PrivgymError(
            f"the model takes observations of shape {model.observation_space.shape} and acts in "
            f"{model.action_space}, but the environment has {env.observation_space.shape} and "
            f"{env.action_space}: pass the environment as it was made and wrapped for training"
        )
