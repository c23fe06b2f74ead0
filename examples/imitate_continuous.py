"""An accurate and private network for ContinuousSearch-v0, by imitating two-phase and not from the reward.

It shows that such a policy exists, with the environment's own observations and real actions.

python examples/imitate_continuous.py [SEED]
"""

import sys

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import privgym

torch.set_num_threads(1)
torch.manual_seed(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
env = gym.make("privgym/ContinuousSearch-v0")
teacher = privgym.load_strategy("two-phase", env.unwrapped.problem)

seen, taught = [], []
for target in (np.arange(64) + 0.5) / 64:
    observation, _ = env.reset(options={"target": target})
    for query in teacher.run(target.__ge__).queries:
        seen.append(observation)
        taught.append([2 * query - 1])
        observation, *_ = env.step(taught[-1])
seen, taught = torch.tensor(np.array(seen)), torch.tensor(taught)
mean, spread = seen.mean(dim=0), seen.std(dim=0) + 1e-3

network = nn.Sequential(
    nn.Linear(len(mean), 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 1)
)
optimizer = torch.optim.Adam(network.parameters(), lr=3e-3)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 6000)
for _ in range(6000):
    errors = network((seen - mean) / spread) - taught
    if errors.abs().max() < 0.9 / 64:  # Queries are rounded to 1/64, so each is now exactly the teacher's.
        break
    optimizer.zero_grad()
    errors.pow(4).mean().pow(0.25).backward()  # Only the worst error counts.
    optimizer.step()
    schedule.step()


def imitation(observation):
    return network((torch.as_tensor(observation) - mean) / spread)


print(f"By imitation of two-phase: {privgym.audit(privgym.from_policy(imitation, env))}")
