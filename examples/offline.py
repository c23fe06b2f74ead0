"""Offline learning: record two-phase as a Minari data set, and clone it. The agent never sees a reward.

python examples/offline.py [SEED]
"""

import os
import sys
import tempfile
import warnings

import gymnasium as gym
import minari
import numpy as np
import torch
from torch import nn

import privgym

SEED = int(sys.argv[1]) if len(sys.argv) > 1 else 0
torch.set_num_threads(1)
torch.manual_seed(SEED)
folder = tempfile.TemporaryDirectory()
os.environ["MINARI_DATASETS_PATH"] = folder.name  # Leave this out to keep the data set.
warnings.filterwarnings("ignore", module="minari")  # It asks for an author, as for one to be published.

collector = minari.DataCollector(gym.make("privgym/RelativeSearch-v0"))
teacher = privgym.load_strategy("two-phase", collector.unwrapped.problem)
for episode in range(200):
    privgym.play(teacher, collector, seed=1000 * SEED + episode)
collector.create_dataset("privgym/two-phase-v0", algorithm_name="two-phase", description="Private search")

data = minari.load_dataset("privgym/two-phase-v0")
seen = torch.tensor(np.concatenate([episode.observations[:-1] for episode in data]))
taught = torch.tensor(np.concatenate([episode.actions for episode in data]))
network = nn.Sequential(nn.Linear(seen.shape[1], 64), nn.ReLU(), nn.Linear(64, data.action_space.n))
optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
for _ in range(400):
    optimizer.zero_grad()
    nn.functional.cross_entropy(network(seen), taught).backward()
    optimizer.step()


def clone(observations):
    return network(torch.as_tensor(observations)).softmax(dim=1)


print(f"By imitation of two-phase: {privgym.audit(privgym.from_policy(clone, data.recover_environment()))}")
