"""The exact adversary: it reads the policy that is being trained, so a learner cannot fool it.

`posterior.py` has its reasoning in one dimension, and `boxes.py` in several. The relative and piece games
keep the posterior themselves, and ask only for the policy's probabilities.
"""

import copy
from collections.abc import Callable
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from privgym.agents.adversaries.boxes import BoxPosterior
from privgym.agents.adversaries.posterior import Posterior
from privgym.agents.policies.bracket import BracketAgent
from privgym.agents.policies.player import name_of
from privgym.agents.policies.policy import Policy
from privgym.agents.policies.provenance import note_masking, trained_with_masks
from privgym.agents.policies.wrappers import Wrappers
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats, Masks, Observations
from privgym.envs.noisy.episodes import NoisyRules
from privgym.envs.relative.rules import RelativeRules
from privgym.envs.search.rules import GridRules, RealRules
from privgym.search.adversary import Adversary, read_sharpness
from privgym.search.guesses import Guess
from privgym.search.problem import Problem

SHARPNESS = 10.0
_NO_POLICY = "the exact adversary has seen no policy: pass callback=adversary.callback() to learn()"


class ExactAdversary(Adversary):
    """Works out the exact posterior of the target under the sampled mode of the policy in training.

    Give it to the environment as `adversary`. With Stable-Baselines3, give its `callback()` to `learn`, and
    until it has read a policy a guess raises PrivgymError. With any other library, give it `policy`.

    Args:
        sharpness: it draws its window from a softmax of this times the windows' posterior masses, so that
            near ties give the learner a gradient too. Infinity takes the heaviest window.
        policy: a function from a batch of the environment's own observations (and `action_masks`, if it has
            that parameter) to the probabilities of the discrete actions. It is called on each step, so it
            follows a network that is trained in place.

    Raises:
        PrivgymError: if `sharpness` is not positive, or `policy` is no function.
    """

    name = "exact"
    catches_up = True
    knows_policy = True

    def __init__(self, sharpness: float = SHARPNESS, *, policy: Callable[..., Any] | None = None) -> None:
        if policy is not None and not callable(policy):
            raise PrivgymError(
                f"policy must be a function that returns action probabilities, not {policy!r}. For a "
                "Stable-Baselines3 model, leave it out and pass callback() to learn()"
            )
        self.sharpness = read_sharpness(sharpness)
        self._function = policy
        self._policy: Policy | None = None
        self._posterior: Any = None

    def for_episodes(self, rules: Any, count: int) -> Adversary:
        """With a function, which may change at any time, the posteriors last for these episodes alone."""
        if self._function is None:
            return self
        if isinstance(rules, RealRules | NoisyRules):
            raise PrivgymError(
                "ExactAdversary(policy=...) needs discrete actions and no noise: use the default adversary"
            )
        choices = rules.layout.parts if isinstance(rules, RelativeRules) else rules.choices
        self._policy = Policy(self._function, name_of(self._function), choices=choices)
        if isinstance(rules, GridRules):
            self._read(BracketAgent(self._policy, rules))
        return copy.copy(self)

    def _read(self, agent: BracketAgent) -> None:
        self._posterior = Posterior(agent) if agent.problem.dimensions == 1 else BoxPosterior(agent)

    def callback(self) -> BaseCallback:
        """A callback for `learn`, which calls `watch` before each rollout and when training ends."""
        return _WatchCallback(self)

    def watch(self, model: BaseAlgorithm, use_masking: bool | None = None) -> None:
        """Read a model's policy. Call it again after each update, as the callback does.

        Args:
            model: a Stable-Baselines3 model whose environment has this adversary.
            use_masking: whether the policy gets action masks. By default, as the model was trained.

        Raises:
            PrivgymError: if the environment has another adversary or is noisy, or if the policy's action
                probabilities cannot be worked out.
        """
        wrappers = Wrappers(model.get_env())
        base = wrappers.check_adversary(self)
        if not base.has_sampled_mode():
            raise PrivgymError(
                "the exact adversary does not train under noise, where the public view needs none"
            )
        masked = trained_with_masks(model) if use_masking is None else use_masking
        exploration = getattr(model, "exploration_rate", 0.0)
        policy = Policy(model.policy, name_of(model), masked, wrappers.normalizer, exploration=exploration)
        if wrappers.opaque or not policy.is_network:
            raise PrivgymError(
                "the exact adversary cannot read this policy: its action probabilities cannot be worked out "
                f"through {', '.join(wrappers.opaque) or type(model.policy).__name__}. They can for PPO, "
                "MaskablePPO, A2C, DQN and SAC without gSDE, under VecNormalize and wrappers that only "
                "record or change rewards. The environment has masks already, and needs no ActionMasker"
            )
        self._policy = policy
        if base.observes_bracket:
            self._read(BracketAgent(policy, base.rules))

    def _current_posterior(self) -> Any:
        if self._posterior is None:
            raise PrivgymError(_NO_POLICY)
        return self._posterior

    def action_probabilities(self, observations: Observations, masks: Masks | None = None) -> Floats:
        if self._policy is None:
            raise PrivgymError(_NO_POLICY)
        return self._policy.probabilities(observations, masks)

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        edges, density = self._current_posterior()(transcripts)
        return Guess.against(edges, density, problem, self.sharpness)

    def box_success(self, transcripts: Floats, low: Floats, high: Floats, problem: Problem) -> Floats:
        chances: Floats = self._current_posterior().success(transcripts, low, high, self.sharpness)
        return chances

    def __deepcopy__(self, memo: dict[int, Any]) -> "ExactAdversary":
        """Copies of an environment share the adversary, so that one callback serves them all."""
        return self


class _WatchCallback(BaseCallback):
    def __init__(self, adversary: ExactAdversary) -> None:
        super().__init__()
        self._adversary = adversary

    def _on_rollout_start(self) -> None:
        self._adversary.watch(self.model, note_masking(self))

    _on_training_end = _on_rollout_start

    def _on_step(self) -> bool:
        return True
