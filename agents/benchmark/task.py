"""What an algorithm is given in a benchmark."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import gymnasium as gym
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from privgym.agents.policies.metering import Meter, MeteredEnv, MeteredVecEnv, MeteredVectorEnv
from privgym.agents.policies.strategies import env_of
from privgym.agents.policies.vec_env import NativeVecEnv
from privgym.agents.policies.wrappers import Wrappers
from privgym.agents.training.algorithms import use_one_thread
from privgym.core.errors import PrivgymError
from privgym.core.streams import stream
from privgym.envs import make_bare
from privgym.envs.registration import env_id_of
from privgym.envs.vector import NativeVectorEnv

_FREE = ("adversary", "penalty", "shaped")


class _Over(BaseException):
    """Ends the algorithm. Its `except Exception` lets this pass."""


class Skipped(BaseException):
    """The algorithm does not fit the problem."""


class Task:
    """One problem and one seed. Its environments count every step, and end the algorithm with the budget.

    Each `make_` method takes the arguments that change only the reward: `adversary`, `penalty` and `shaped`.
    """

    _judge: Callable[[Any, Any, int], bool]

    def __init__(
        self,
        env: str,
        arguments: dict[str, Any],
        steps: int,
        checkpoints: int,
        seed: int,
        settings: dict[str, Any],
    ) -> None:
        self.env, self.arguments, self.steps, self.seed = env, dict(arguments), steps, seed
        self.settings, self.steps_taken = settings, 0
        self._id, self._arguments, self._budget = env_id_of(env), arguments, steps
        self._due = [steps * turn // checkpoints for turn in range(checkpoints - 1, 0, -1)]
        bare = make_bare(env, **arguments)
        self.observation_space, self.action_space = bare.observation_space, bare.action_space
        self._meter, self._made = Meter(self._count), [bare]
        self._watched: tuple[Any, Any] | None = None

    def make_env(self, **reward: Any) -> gym.Env[Any, Any]:
        """A Gymnasium environment."""
        env = make_bare(self._id, **self._with(reward))
        env.reset(seed=self._next_seed(env))
        return MeteredEnv(env, self._meter)

    def make_vec(self, copies: int, **reward: Any) -> gym.vector.VectorEnv[Any, Any, Any]:
        """A Gymnasium vector environment. It also takes `autoreset_mode`."""
        mode = reward.pop("autoreset_mode", "NextStep")
        if not self._made[0].is_batched():
            return gym.vector.SyncVectorEnv([partial(self.make_env, **reward)] * copies, autoreset_mode=mode)
        env = NativeVectorEnv(self._id, copies, mode, **self._with(reward))
        env.reset(seed=self._next_seed(env.env))
        return MeteredVectorEnv(env, self._meter)

    def make_vec_env(self, copies: int = 256, **reward: Any) -> VecEnv:
        """A Stable-Baselines3 vector environment."""
        if not self._made[0].is_batched():
            return DummyVecEnv([partial(self.make_env, **reward)] * copies)
        env = NativeVecEnv(self._id, copies, **self._with(reward))
        env.seed(self._next_seed(env.env))
        env.reset()
        return MeteredVecEnv(env, self._meter)

    def watch(self, policy: Any, env: Any = None) -> None:
        """Name the policy before it is trained, so that it is judged at each checkpoint and at the end.

        It is anything that `privgym.from_policy` takes. `env` is the task's environment as it is wrapped for
        the policy. Only a Stable-Baselines3 model knows its own.
        """
        env = env_of(policy, env)
        if not any(Wrappers(env).base is each for each in self._made):
            raise PrivgymError("the policy's environment must come from the task")
        self._watched = policy, env

    def skip(self) -> NoReturn:
        """Say that the algorithm does not fit this problem, which is no failure."""
        raise Skipped

    def _with(self, reward: dict[str, Any]) -> dict[str, Any]:
        if fixed := [name for name in reward if name not in _FREE]:
            raise PrivgymError(f"the suite fixes {', '.join(fixed)}: an algorithm may set {', '.join(_FREE)}")
        return self._arguments | reward

    def _next_seed(self, env: Any) -> int:
        self._made.append(env)
        return int(stream("task", self.seed, len(self._made)).integers(2**32))

    def _count(self, steps: int) -> None:
        if self.steps_taken + steps > self._budget:
            raise _Over
        if self._watched and self._due and self.steps_taken >= self._due[-1]:
            self._due = [due for due in self._due if due > self.steps_taken]
            if self._judge(*self._watched, self.steps_taken):
                raise _Over
        self.steps_taken += steps


def perform(task: Task, algorithm: Callable[[Task], Any], judge: Callable[[Any, Any, int], bool]) -> Any:
    """Run the algorithm until it returns, its steps are spent, or `judge` accepts the policy at a checkpoint.

    The result is its last policy, and that policy's environment.
    """
    use_one_thread()
    set_random_seed(task.seed)
    task._judge = judge
    with suppress(_Over):
        algorithm(task)
    if task._watched is None:
        raise PrivgymError("the algorithm named no policy: call task.watch(policy, env) before training it")
    return task._watched
