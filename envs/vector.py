"""A batch of episodes as a Gymnasium vector environment: what `gym.make_vec` gives."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Actions, Floats, Masks, Observations, read_whole
from privgym.envs.batch import Batch
from privgym.envs.registration import IDS, env_class, make_unwrapped
from privgym.envs.single import BatchEnv
from privgym.envs.specs import StorableSpec

_MODES = {
    key: mode for mode in (AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP) for key in (mode, mode.value)
}


def refuse_unbatched(given: Mapping[str, Any], fix: str) -> None:
    """Refuse the arguments and reset options that only separate environments can follow.

    Args:
        given: the arguments or the options.
        fix: what the error tells the user to do instead.

    Raises:
        PrivgymError: if they set a render mode, a limit on the steps or an oracle.
    """
    unsupported = {"render_mode": "render", "max_episode_steps": "truncate", "oracle": "ask an oracle"}
    for name, verb in unsupported.items():
        if given.get(name) is not None:
            raise PrivgymError(f"a native vector environment does not {verb}, and takes no {name}: {fix}")


def make_batched(env_id: str, arguments: dict[str, Any], fix: str) -> BatchEnv[Any]:
    """Make an environment without wrappers, whose batch can stand for many copies of it.

    Raises:
        PrivgymError: if its class or its arguments need separate environments. The message ends with `fix`.
    """
    refuse_unbatched(arguments, fix)
    if not env_class(env_id).is_batched():
        raise PrivgymError(f"{env_id} resets, steps or masks in its own way, which a batch would not: {fix}")
    return make_unwrapped(env_id, **arguments)


class NativeVectorEnv(VectorEnv[Observations, Actions, Any]):
    """`num_envs` episodes of `gym.make(env_id, **arguments)` in one compiled batch.

    One stream serves all copies, so `reset` takes one seed. Its options fix targets or scenarios, with one
    number for all copies or one for each.

    Args:
        env_id: a registered environment's id or short name.
        num_envs: the number of copies.
        autoreset_mode: "NextStep" restarts a copy on the step after it ends. "SameStep" restarts it at once,
            and adds `final_obs` and `final_info` to `info`.
        **arguments: the environment's, without `render_mode` or `max_episode_steps`.

    Raises:
        PrivgymError: if an argument is invalid, or the class overrides `reset`, `step` or `action_masks`.
    """

    spec: Any = StorableSpec()

    def __init__(
        self, env_id: str, num_envs: int, autoreset_mode: AutoresetMode | str = "NextStep", **arguments: Any
    ) -> None:
        if autoreset_mode not in _MODES:
            raise PrivgymError(f"autoreset_mode must be 'NextStep' or 'SameStep', not {autoreset_mode!r}")
        self.env = env = make_batched(env_id, arguments, "pass vectorization_mode='sync'")
        self.num_envs = read_whole("num_envs", num_envs, least=1)
        self.autoreset_mode = _MODES[autoreset_mode]  # TorchRL looks here, and Gymnasium in the metadata.
        self.metadata = {"autoreset_mode": self.autoreset_mode, "render_modes": []}
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space
        self.observation_space = batch_space(env.observation_space, self.num_envs)
        self.action_space = batch_space(env.action_space, self.num_envs)
        self.batch: Batch = env.batch(self.num_envs)
        self._keys = [(name, f"_{name}") for name in self.batch.info_keys]
        self._all = np.ones(self.num_envs, np.bool_)
        self._same_step = self.autoreset_mode is AutoresetMode.SAME_STEP
        self.reset()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, Any]]:
        """Restart every copy, and return the observations and `info`.

        Raises:
            PrivgymError: if the seed or an option is invalid, as an oracle or a partial `reset_mask` is.
        """
        if options and not np.all(options.get("reset_mask", True)):
            raise PrivgymError("a native vector environment resets all its copies: it takes no reset_mask")
        refuse_unbatched(options or {}, "pass vectorization_mode='sync'")
        if seed is not None:
            seed = read_whole("seed", seed, least=0)
            super().reset(seed=seed)
            self._np_random = self.batch.reseed(seed)
        self.batch.restart(self._all, self.np_random, options)
        return self.batch.observe(), self._infos()

    def step(self, actions: Actions) -> tuple[Observations, Floats, Masks, Masks, dict[str, Any]]:
        """Take an action in each copy, and restart copies as the autoreset mode says.

        Returns:
            Gymnasium's observations, rewards, terminations, truncations and `info`. It never truncates.

        Raises:
            PrivgymError: if there is not one valid action for each copy.
        """
        batch = self.batch
        was_over = batch.over.copy()
        rewards = batch.step(np.asarray(actions))
        ended = batch.over ^ was_over
        restarting = was_over
        final = {}
        if self._same_step and ended.any():
            restarting = ended
            observations = np.full(self.num_envs, None)
            observations[ended] = np.fromiter(batch.observe()[ended], object)
            final = {"final_obs": observations, "final_info": self._infos(ended)}
            final |= {"_final_obs": ended.copy(), "_final_info": ended.copy()}
        if np.count_nonzero(restarting):
            batch.restart(restarting, self.np_random)
        return batch.observe(), rewards, ended, np.zeros(self.num_envs, np.bool_), self._infos() | final

    def _infos(self, present: Masks | None = None) -> dict[str, Any]:
        """Gymnasium's form: an array for each key, and under `_key` the copies for which it holds."""
        values = self.batch.info()
        infos = {}
        present = self._all if present is None else present
        for row, (key, mask_key) in enumerate(self._keys):
            infos[key] = values[row]
            infos[mask_key] = present.copy()
        return infos

    def action_masks(self) -> Masks:
        """The actions on offer, with a row for each copy.

        Raises:
            PrivgymError: if the environment has no masks.
        """
        if (masks := self.batch.masks()) is None:
            raise PrivgymError("this environment has no action masks")
        return masks

    def call(self, name: str) -> tuple[Masks, ...]:
        """`call("action_masks")`, as Gymnasium's other vector environments have it.

        Raises:
            PrivgymError: for any other name.
        """
        if name != "action_masks":
            raise PrivgymError(f"a native vector environment has no copies on which to call {name}")
        return tuple(self.action_masks())


def __getattr__(name: str) -> Any:
    """Each environment's vector entry point, under its short name, so that a spec stays plain JSON."""
    if name not in IDS:
        raise AttributeError(name)
    return partial(NativeVectorEnv, name)
