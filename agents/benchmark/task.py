"""The task that a benchmark gives an algorithm: its environments, its seed and its budget of steps.

An algorithm can come from any library, so the benchmark cannot hook into its training loop. It hooks into the
environments instead. Each one that a task makes reports its steps before it takes them. At a checkpoint the
task has the policy judged, inside that call of `step`. Once the budget is spent or the policy passes, `step`
raises an exception that unwinds the algorithm, and `run_algorithm` catches it.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import gymnasium as gym
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from privgym.agents.policies.metering import Meter, MeteredEnv, MeteredVecEnv, MeteredVectorEnv
from privgym.agents.policies.player import env_of
from privgym.agents.policies.vec_env import NativeVecEnv
from privgym.agents.policies.wrappers import Wrappers
from privgym.agents.training.algorithms import use_one_thread
from privgym.core.errors import PrivgymError
from privgym.core.streams import stream
from privgym.envs import make_unwrapped
from privgym.envs.registration import env_id_of
from privgym.envs.search.env import scripted_in_place_of_default
from privgym.envs.vector import NativeVectorEnv

_REWARD_ARGUMENTS = ("adversary", "penalty", "shaped")


class _StopTraining(BaseException):
    """Ends the algorithm. It is no Exception, so that the algorithm's `except Exception` cannot catch it."""


class Skipped(BaseException):
    """The algorithm does not fit the problem."""


class Task:
    """One problem and one seed. Its environments count every step, and stop the algorithm at the budget.

    If `scripted`, they have a scripted adversary in place of the default one, as a suite of format 1 means.

    Attributes:
        env: the name of the environment.
        arguments: the environment's arguments, which the suite fixes.
        steps: the budget, over all the environments that the task makes.
        steps_taken: how much of it is spent.
        seed: the run's seed. Python's, NumPy's and torch's global generators have it already.
        settings: the hyperparameters of one of privgym's algorithms. It is empty for a user's.
        observation_space: that of one copy of the environment.
        action_space: that of one copy of the environment.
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
        scripted: bool = False,
    ) -> None:
        self.env = env
        self.arguments = dict(arguments)
        self.steps = steps
        self.steps_taken = 0
        self.seed = seed
        self.settings = settings
        # The algorithm can assign to the attributes above, so the task goes by these.
        self._id = env_id_of(env)
        self._arguments = arguments
        self._budget = steps
        # The steps of the checkpoints to come. The last checkpoint is the end of the run, and is not listed.
        self._checkpoints = [steps * number // checkpoints for number in range(1, checkpoints)]
        bare = make_unwrapped(env, **arguments)
        self.observation_space = bare.observation_space
        self.action_space = bare.action_space
        self._adversary = scripted_in_place_of_default(bare) if scripted else {}
        self._meter = Meter(self._count_steps)
        self._made = [bare]  # Every environment of this task, unwrapped.
        self._watched: tuple[Any, Any] | None = None  # The policy that is judged, and its environment.

    def make_env(self, **reward: Any) -> gym.Env[Any, Any]:
        """Make a seeded Gymnasium environment, whose steps count against the budget.

        Args:
            reward: any of `adversary`, `penalty` and `shaped`, which change only the reward.

        Raises:
            PrivgymError: on any other argument.
        """
        env = make_unwrapped(self._id, **self._env_arguments(reward))
        env.reset(seed=self._next_seed(env))
        return MeteredEnv(env, self._meter)

    def make_vec(self, copies: int, **reward: Any) -> gym.vector.VectorEnv[Any, Any, Any]:
        """Make a seeded Gymnasium vector environment, whose steps count against the budget.

        Args:
            copies: the episodes that are played side by side. Each one's step counts.
            reward: as for `make_env`, and `autoreset_mode`: "NextStep" (the default) or "SameStep".

        Raises:
            PrivgymError: on any other argument.
        """
        mode = reward.pop("autoreset_mode", "NextStep")
        if not self._made[0].is_batched():
            return gym.vector.SyncVectorEnv([partial(self.make_env, **reward)] * copies, autoreset_mode=mode)
        env = NativeVectorEnv(self._id, copies, mode, **self._env_arguments(reward))
        env.reset(seed=self._next_seed(env.env))
        return MeteredVectorEnv(env, self._meter)

    def make_vec_env(self, copies: int = 256, **reward: Any) -> VecEnv:
        """Make a seeded Stable-Baselines3 vector environment, whose steps count against the budget.

        Args:
            copies: the episodes that are played side by side. Each one's step counts.
            reward: as for `make_env`.

        Raises:
            PrivgymError: on any other argument.
        """
        if not self._made[0].is_batched():
            return DummyVecEnv([partial(self.make_env, **reward)] * copies)
        env = NativeVecEnv(self._id, copies, **self._env_arguments(reward))
        env.seed(self._next_seed(env.env))
        env.reset()
        return MeteredVecEnv(env, self._meter)

    def watch(self, policy: Any, env: Any = None) -> None:
        """Name the policy that is judged at each checkpoint and at the end. Call it before training.

        Args:
            policy: anything that `privgym.from_policy` takes.
            env: an environment of this task, as it is wrapped for the policy. A Stable-Baselines3 model needs
                none, since it knows its own.

        Raises:
            PrivgymError: if there is no environment, or it does not come from this task.
        """
        env = env_of(policy, env)
        if not any(Wrappers(env).base is each for each in self._made):
            raise PrivgymError("the policy's environment must come from the task")
        self._watched = policy, env

    def skip(self) -> NoReturn:
        """End the algorithm, because it does not fit this problem. The job is skipped, and has not failed."""
        raise Skipped

    def _env_arguments(self, reward: dict[str, Any]) -> dict[str, Any]:
        if fixed := [name for name in reward if name not in _REWARD_ARGUMENTS]:
            raise PrivgymError(
                f"the suite fixes {', '.join(fixed)}: an algorithm may set {', '.join(_REWARD_ARGUMENTS)}"
            )
        return self._adversary | self._arguments | reward

    def _next_seed(self, env: Any) -> int:
        """Note a new environment as this task's, and return a seed of its own for it."""
        self._made.append(env)
        return int(stream("task", self.seed, len(self._made)).integers(2**32))

    def _count_steps(self, steps: int) -> None:
        """Called before steps are taken. It judges the policy at a checkpoint, and may stop the algorithm."""
        if self.steps_taken + steps > self._budget:
            raise _StopTraining
        if self._watched and self._checkpoints and self.steps_taken >= self._checkpoints[0]:
            self._checkpoints = [due for due in self._checkpoints if due > self.steps_taken]
            if self._judge(*self._watched, self.steps_taken):
                raise _StopTraining
        self.steps_taken += steps


def run_algorithm(
    task: Task, algorithm: Callable[[Task], Any], judge: Callable[[Any, Any, int], bool]
) -> Any:
    """Run an algorithm until it returns, its steps are spent, or its policy passes at a checkpoint.

    Args:
        task: the task, whose seed goes to the global generators.
        algorithm: a function of the task.
        judge: gets the policy, its environment and the steps taken, and says whether the policy passes.

    Returns:
        The policy that the algorithm named last, and that policy's environment.

    Raises:
        Skipped: if the algorithm calls `task.skip()`.
        PrivgymError: if it names no policy.
    """
    use_one_thread()
    set_random_seed(task.seed)
    task._judge = judge
    with suppress(_StopTraining):
        algorithm(task)
    if task._watched is None:
        raise PrivgymError("the algorithm named no policy: call task.watch(policy, env) before training it")
    return task._watched
