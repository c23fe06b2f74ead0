"""A model, the episodes that it learns from and its adversary, built from a run's settings."""

import math
from functools import partial
from typing import Any

from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from privgym.agents import tensor_files
from privgym.agents.policies.vec_env import NativeVecEnv
from privgym.agents.training import opponent
from privgym.agents.training.algorithms import build_model, rollout_steps
from privgym.agents.training.callback import SuccessCallback
from privgym.agents.training.settings import Settings
from privgym.core.streams import stream
from privgym.envs.search.env import scripted_in_place_of_default

_OFF_POLICY_STEPS = 32  # The fewest steps in each copy between two evaluations of an off-policy algorithm.


class Learner:
    """Plays the rungs of a game's ladder, and updates a model on them.

    Attributes:
        env: the run's environment, with the budget of queries that is being tried.
        model: the Stable-Baselines3 model.
        adversary: the one that it trains against, if any.
        successes: collects that adversary's success, in a game that plays whole episodes.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._game = game = settings.game
        self._copies = settings.hyperparameters["copies"]
        self._set_ladder({})
        changes = self._ladder[0].changes
        env = settings.make_env(**changes) if settings.adversary else self.env
        self.adversary, self._callbacks = opponent.make_opponent(settings, env)
        self._against = {"adversary": self.adversary} if self.adversary else scripted_in_place_of_default(env)
        self.successes = SuccessCallback()
        if game.whole_episodes:
            self._callbacks.append(self.successes)
        changes = changes | self._against
        self._vec_env: Any
        if env.is_batched():
            self._vec_env = NativeVecEnv(settings.env_id, self._copies, **settings.arguments | changes)
        else:
            self._vec_env = make_vec_env(partial(settings.make_env, **changes), self._copies)
        shaped = game.rewards(self._vec_env, settings.hyperparameters)
        self.model = build_model(settings.hyperparameters, env, shaped, self.seed("weights", 0))

    def seed(self, purpose: str, index: int) -> int:
        """A seed that depends only on the run's seed, a purpose and a number."""
        return int(stream(purpose, self._settings.seed, index).integers(2**32))

    def _set_ladder(self, budget: dict[str, int]) -> None:
        self._budget = budget
        self.env: Any = self._settings.make_env(**budget)
        self._ladder = self._game.ladder(self.env, self._settings.adversary, self._settings.seed)
        self._played: dict[int, tuple[Any, Any]] = {}  # The environment and the batch of each rung.

    def _rung(self, index: int) -> tuple[Any, Any]:
        """A rung's environment and batch, which are made when they are first needed."""
        if index not in self._played:
            env = self._settings.make_env(**self._budget | self._ladder[index].changes | self._against)
            self._played[index] = env, env.batch(self._copies)
        return self._played[index]

    def learn(self, budget: dict[str, int], turn: int, share: float) -> int:
        """Play one rung, and update the model.

        Args:
            budget: `{"queries": n}` to try so many, or `{}` for the run's own.
            turn: counts the run's calls. The rungs that have joined take turns.
            share: how much of the cycle has passed.

        Returns:
            The steps that were taken.
        """
        model = self.model
        if budget != self._budget:
            self._set_ladder(budget)
        joined = [index for index, rung in enumerate(self._ladder) if rung.joins <= share]
        env, batch = self._rung(joined[turn % len(joined)])
        self._vec_env.batch = batch
        off_policy = isinstance(model, OffPolicyAlgorithm)
        goes_on = (off_policy or self._game.continues_episodes) and model.num_timesteps
        if not goes_on or (env.is_batched() and batch.over.any()):
            model._last_obs = None  # So `learn` starts new episodes.
        elif len(self._ladder) > 1:
            model._last_obs = batch.observe()
        self._game.schedule(model, share)

        hyperparameters = self._settings.hyperparameters
        steps = max(rollout_steps(hyperparameters, env), _OFF_POLICY_STEPS) if off_policy else model.n_steps
        if self._game.whole_episodes:
            steps *= math.ceil(env.queries / steps)
        before = model.num_timesteps
        model.learn(steps * self._copies, callback=self._callbacks, reset_num_timesteps=False)
        return int(model.num_timesteps - before)

    def state(self) -> tuple[tensor_files.Tensors, dict[str, Any]]:
        """What a checkpoint holds of the model, its optimiser, the adversary and the rungs' own counts."""
        policy = self.model.policy
        own = tensor_files.training_state(policy, getattr(policy, "optimizer", None), "learner")
        tensors, record = opponent.state_of(self.adversary)
        rungs = {}
        for index, (env, _) in self._played.items():
            if counts := opponent.own_counts_of(env):
                arrays, rungs[str(index)] = opponent.state_of(counts, f"rung{index}")
                tensors |= arrays
        played = {"rungs": rungs, "budget": self._budget} if rungs else {}
        return own | tensors, {"adversary": record} | played

    def restore(self, tensors: tensor_files.Tensors, record: dict[str, Any]) -> None:
        """Load what `state` gave."""
        policy = self.model.policy
        tensor_files.restore_training(policy, getattr(policy, "optimizer", None), "learner", tensors)
        opponent.restore(self.adversary, tensors, record.get("adversary"))
        if "rungs" in record:
            self._set_ladder(record["budget"])
            for index, counted in record["rungs"].items():
                opponent.restore(self._rung(int(index))[0].own_counts, tensors, counted, f"rung{index}")
