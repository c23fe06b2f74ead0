"""Measure the default adversary against fixed strategies and against stock PPO, and the examples.

python benchmarks/default_adversary.py [fixed stock relative_actions examples]
"""

import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from timing import row, run_parts, seconds, table

import privgym
from privgym.agents import AuditCallback, PartsPolicy, use_one_thread
from privgym.agents.training.callback import SuccessCallback
from privgym.baselines import strategies_for
from privgym.envs import IDS, RelativeActions

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests"))
import planted  # noqa: E402

WITH_ADVERSARY = ("relative", "discrete", "continuous", "multi", "noisy")
LEFT_OUT = ("guessing-bisection", "dense", "planned", "planned-with-coins")


def successes(strategy, name, **arguments):
    """In episodes 1,001 to 3,000: the mean, and its 95% interval's half-width."""
    env = gym.make(IDS[name], **arguments)
    env.reset(seed=7)
    later = np.array([privgym.play(strategy, env).info["cost"] for _ in range(3000)][1000:])
    return f"{later.mean():.3f} ± {1.96 * later.std() / len(later) ** 0.5:.3f}"


def fixed():
    table("environment", "strategy", "success", "leak")
    planted_leaks = {
        "bisection, then far decoys": planted.far_decoys,
        "bisection, then random decoys": planted.random_decoys,
        "bisection among random decoys": planted.interleaved_decoys,
        "replicated, true part first": planted.replicated(privgym.Problem(), "order"),
    }
    for name in WITH_ADVERSARY:
        problem = gym.make(IDS[name]).unwrapped.problem
        sources = {each: each for each in strategies_for(problem) if each not in LEFT_OUT}
        for title, source in (sources | (planted_leaks if name == "discrete" else {})).items():
            strategy = privgym.load_strategy(source, problem)
            found = privgym.audit(strategy)
            exact = {"resolution": None} if name == "continuous" else {}
            try:
                success = successes(strategy, name, queries=found.queries, **exact)
            except privgym.PrivgymError:  # Its actions cannot express that strategy.
                continue
            low, high = found.leak_interval
            row(name, title, success, f"{found.leak:.3f}" if found.exact else f"{low:.2f} to {high:.2f}")


def stock():
    """Stock PPO for 100,000 steps, and then 1,500 episodes of its greedy mode."""
    table("id", "success, sampled", "success, greedy", "audited leak", "audited accuracy")
    for name in (*WITH_ADVERSARY, "public"):
        env = gym.make(IDS[name])
        model = PPO("MlpPolicy", env, seed=0).learn(90_000)
        model.learn(10_000, callback=(last := SuccessCallback()), reset_num_timesteps=False)
        costs = []
        for _ in range(1500):
            observation, over = env.reset()[0], False
            while not over:
                observation, _, over, _, info = env.step(model.predict(observation, deterministic=True)[0])
            costs.append(info["cost"])
        found = privgym.audit(privgym.from_policy(model))
        figures = last.take_mean(), np.mean(costs[1000:]), found.leak, found.accuracy
        row(f"`{IDS[name].removeprefix('privgym/')}`", *(f"{each:.3f}" for each in figures))


def relative_actions():
    """PPO from the continuous environment's own reward, with unrounded queries and relative actions."""
    table("seed", "steps", "accuracy", "leak")
    for seed in range(3):
        adversary = privgym.baselines.CountingAdversary()
        arguments = {"adversary": adversary, "resolution": None}
        envs = make_vec_env(IDS["continuous"], 64, seed, wrapper_class=RelativeActions, env_kwargs=arguments)
        model = PPO(
            PartsPolicy, envs, n_steps=13, batch_size=416, n_epochs=4, gamma=1, gae_lambda=0.9,
            ent_coef=-0.03, learning_rate=0.02, seed=seed,
        )  # fmt: skip
        model.learn(300_000, callback=(audits := AuditCallback(every=10_000)))
        found = privgym.audit(audits.best)
        row(seed, f"{model.num_timesteps:,}", f"{found.accuracy:.3f}", f"{found.leak:.3f}")


def examples():
    table("example", "accurate and private, of seeds 1 to 5", "longest, s")
    for file in sorted((ROOT / "examples").glob("*.py")):
        outputs = []
        commands = [[sys.executable, file, str(seed)] for seed in range(1, 6)]
        times = [seconds(lambda: outputs.append(subprocess.check_output(each))) for each in commands]  # noqa: B023
        row(
            f"`{file.name}`",
            sum(b"accurate, private" in each.replace(b"not accurate", b"") for each in outputs),
            f"{max(times):.0f}",
        )


if __name__ == "__main__":
    use_one_thread()
    run_parts(fixed, stock, relative_actions, examples)
