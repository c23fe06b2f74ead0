"""A trained policy together with its environment and wrappers, checked and frozen."""

from dataclasses import replace
from typing import Any

from gymnasium.spaces import Discrete
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from privgym.agents.policies import networks
from privgym.agents.policies.frozen_env import FrozenEnv
from privgym.agents.policies.idle_guard import IdleGuard
from privgym.agents.policies.policy import Policy, is_stock_method
from privgym.agents.policies.provenance import check_fit, trained_with_masks
from privgym.agents.policies.wrappers import Wrappers, snapshot
from privgym.auditing.hidden_state import HiddenState
from privgym.core.errors import PrivgymError
from privgym.search.user_code import UserCode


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


def name_of(model: Any) -> str:
    """The name of a function, or of a model's class."""
    model = _model_behind(model)
    return str(getattr(model, "__name__", type(model).__name__))


class Player:
    """What the audit and the comparison of allocators play. `privgym.from_policy` documents the arguments.

    A Stable-Baselines3 policy is copied, and so are the wrappers. `vouched` says that no normaliser is
    missing from `env`, for a policy that does not show whether it had one.

    Attributes:
        wrappers: the layers of the user's environment.
        env: a frozen copy of them.
        policy: the policy, for the observations of the outermost wrapper.
        direct: the same for the environment's own observations, so that it can be asked about any state. It
            is None if a wrapper is opaque, or if the policy is a model that is not readable.

    Raises:
        PrivgymError: if it is no policy, has no privgym environment, or does not fit the environment.
    """

    def __init__(
        self,
        model: Any,
        env: Any,
        name: str | None = None,
        use_masking: bool | None = None,
        vouched: bool = False,
    ) -> None:
        name = name or name_of(model)
        model = _model_behind(model)
        # A model whose class has a `predict` of its own is more than its policy.
        is_algorithm = isinstance(model, BaseAlgorithm)
        policy = model.policy if is_algorithm and is_stock_method(model.predict) else model
        if not (callable(policy) or hasattr(policy, "predict")):
            raise PrivgymError(f"expected a model with a predict method, or a function, not {model!r}")
        env = env_of(model, env)
        self.wrappers = wrappers = Wrappers(env)
        check_fit(model, wrappers, is_algorithm and env is model.get_env(), vouched)
        masked = trained_with_masks(model) if use_masking is None else use_masking
        if masked and isinstance(policy, MaskableActorCriticPolicy) and not wrappers.masks:
            raise PrivgymError(
                f"{name} takes action masks, and this environment has none: pass it with the wrapper that "
                "gave them, or use_masking=False"
            )
        policy = snapshot(policy) if isinstance(policy, BasePolicy) else policy

        # A stock policy has no code of the user's in it or in its wrappers, so the audit need not check it.
        reachable = HiddenState(policy)
        is_stock = isinstance(policy, BasePolicy) and not reachable.has_user_code
        self.env = FrozenEnv(wrappers, None if is_stock else reachable.objects())
        is_frozen = is_stock and networks.is_readable(policy)
        contents = self.env.wrapper_contents()
        is_stock = is_stock and not HiddenState(contents).has_user_code
        self._guard = IdleGuard(
            name, [] if is_stock else reachable.environments + HiddenState(env).environments
        )
        actions = wrappers.outermost.action_space
        self.policy = Policy(
            policy,
            name,
            masked,
            space=None if wrappers.opaque else actions,
            choices=int(actions.n) if isinstance(actions, Discrete) else None,
            exploration=getattr(model, "exploration_rate", 0.0),
            user_code=None if is_stock else UserCode(policy, "step", contents),
            is_frozen=is_frozen,
        )
        self.direct: Policy | None = None
        if not wrappers.opaque and (self.policy.is_network or self.policy.is_function):
            self.direct = replace(self.policy, normalizer=snapshot(wrappers.normalizer), guard=self._guard)

    def play(self, **options: Any) -> tuple[float, dict[str, Any]]:
        """Play one episode through the wrappers, as `FrozenEnv.play` does."""
        with self._guard:
            return self.env.play(self.policy, **options)
