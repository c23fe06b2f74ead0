"""The benchmark's own algorithms: Stable-Baselines3's, unmodified, with the stock hyperparameters."""

from privgym.agents.adversaries.exact import ExactAdversary
from privgym.agents.benchmark.task import Task
from privgym.agents.training.algorithms import build_model
from privgym.envs import AuditedEnv, make_unwrapped


def train(task: Task) -> None:
    """Train the algorithm of `task.settings`, against the exact adversary where that can read the policy.

    An adversary that the suite names comes first.
    """
    env = make_unwrapped(task.env, **task.arguments)
    is_readable = isinstance(env, AuditedEnv) and env.has_sampled_mode() and env.has_valid_shortcuts()
    is_open = "adversary" in env.parameters() and "adversary" not in task.arguments
    adversary = ExactAdversary() if is_readable and is_open else None
    vec_env = task.make_vec_env(task.settings["copies"], **({"adversary": adversary} if adversary else {}))
    model = build_model(task.settings, env, vec_env, task.seed)
    task.watch(model)
    model.learn(task.steps, callback=adversary and adversary.callback())
