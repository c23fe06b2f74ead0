"""The benchmark's own algorithms: Stable-Baselines3's, unmodified, with the stock hyperparameters."""

from privgym.agents.adversaries.exact import ExactAdversary
from privgym.agents.benchmark.task import Task
from privgym.agents.policies.strategies import bracket_rules
from privgym.agents.training.algorithms import build_model
from privgym.envs import make_unwrapped


def train(task: Task) -> None:
    """Train the algorithm of `task.settings`, against the exact adversary where that can read the policy."""
    env = make_unwrapped(task.env, **task.arguments)
    adversary = ExactAdversary() if bracket_rules(env) and "adversary" in env.parameters() else None
    vec_env = task.make_vec_env(task.settings["copies"], **({"adversary": adversary} if adversary else {}))
    model = build_model(task.settings, env, vec_env, task.seed)
    task.watch(model)
    model.learn(task.steps, callback=adversary and adversary.callback())
