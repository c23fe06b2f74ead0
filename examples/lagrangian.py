"""Constrained learning: earn the reward for accuracy alone, and keep the mean of info["cost"] at most 1/L.

The cost is the success of the default adversary, which learns as the agent does.

python examples/lagrangian.py [SEED]
"""

import sys

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnvWrapper

import privgym
from privgym.agents import NativeVecEnv, PartsPolicy, use_one_thread

SEED = int(sys.argv[1]) if len(sys.argv) > 1 else 0
COPIES, QUERIES, LIMIT = 128, 13, 1 / 4
use_one_thread()


class Lagrangian(VecEnvWrapper):
    """Takes the cost off the reward at a price, which rises for as long as the constraint is broken."""

    price = 4.0

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        costs = np.array([info["cost"] for info in infos])
        rewards = rewards - self.price * costs
        if dones.all():  # The episodes end together, and all of their cost comes on that step.
            self.price = max(self.price + costs.mean() - LIMIT, 0)
        return observations, rewards, dones, infos


envs = NativeVecEnv("privgym/RelativeSearch-v0", COPIES, penalty=0)
for turn in range(160):
    if turn % 20 == 0:  # A policy that has not passed by now is in a local optimum, so start again.
        model = PPO(
            PartsPolicy, Lagrangian(envs), n_steps=QUERIES, batch_size=COPIES * QUERIES // 4, n_epochs=4,
            gamma=1, gae_lambda=0.9, ent_coef=-0.03, learning_rate=0.02, seed=1000 * SEED + turn,
        )  # fmt: skip
    model.learn(5 * COPIES * QUERIES, reset_num_timesteps=False)
    # Meeting the constraint shows only that this adversary fails. The audit is against the best one.
    if (found := privgym.audit(privgym.from_policy(model.policy, envs))).passed:
        break
print(f"After {(turn + 1) * 5 * COPIES * QUERIES:,} steps, at a price of {model.env.price:.1f}: {found}")
