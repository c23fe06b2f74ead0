"""PPO in plain torch against the exact adversary, from the reward alone.

python examples/ppo_exact.py [SEED]
"""

import sys

import gymnasium as gym
import torch
from torch import nn

import privgym
from privgym.agents import ExactAdversary

SEED = int(sys.argv[1]) if len(sys.argv) > 1 else 0
COPIES, PARTS, QUERIES = 64, 16, 13
torch.set_num_threads(1)
torch.manual_seed(SEED)


class Actor(nn.Module):
    """One small network scores every part, from that part's four features, its place and the shared three."""

    def __init__(self):
        super().__init__()
        self.score = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))
        self.order = nn.Parameter(torch.zeros(1))
        self.places = torch.linspace(-1, 1, PARTS)

    def forward(self, observations):
        group, *flags = observations[:, :-3].chunk(4, dim=1)
        group = (group - 0.5) * torch.where(group < 0.5, 32, 8)  # 1/2 stands for a group of L parts.
        own = torch.stack([group, *flags, self.places.expand_as(group)], dim=2)
        features = torch.cat([own, observations[:, None, -3:].expand(-1, PARTS, -1)], dim=2)
        return self.score(features)[..., 0] + 8 * self.order * self.places


def probabilities(observations):
    """The policy, for the adversary and the audit: a batch of observations to action probabilities."""
    return actor(torch.as_tensor(observations)).softmax(dim=1)


@torch.no_grad()
def collect(envs):
    """Play one episode in each copy, and estimate the advantages by GAE."""
    observations = envs.reset()[0]
    steps = []
    for _ in range(QUERIES):
        seen = torch.as_tensor(observations)
        policy = torch.distributions.Categorical(logits=actor(seen))
        actions = policy.sample()
        observations, rewards, *_ = envs.step(actions.numpy())
        steps.append((seen, actions, policy.log_prob(actions), torch.as_tensor(rewards).float()))
    seen, actions, log_chances, rewards = map(torch.stack, zip(*steps, strict=True))
    values = critic(seen)[..., 0]
    advantages = rewards + torch.cat([values[1:], torch.zeros(1, COPIES)]) - values
    for step in reversed(range(QUERIES - 1)):
        advantages[step] += 0.5 * advantages[step + 1]
    return [each.flatten(0, 1) for each in (seen, actions, log_chances, advantages, advantages + values)]


def update(rollout):
    for _ in range(4):
        for batch in torch.randperm(COPIES * QUERIES).chunk(3):
            seen, actions, old_log_chances, advantages, returns = (each[batch] for each in rollout)
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
            policy = torch.distributions.Categorical(logits=actor(seen))
            ratios = (policy.log_prob(actions) - old_log_chances).exp()
            gain = torch.min(ratios * advantages, ratios.clamp(0.8, 1.2) * advantages).mean()
            # Entropy is penalised, or the learner would hide in randomness that its greedy mode lacks.
            loss = (
                0.08 * policy.entropy().mean() - gain + 0.5 * (critic(seen)[:, 0] - returns).square().mean()
            )
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 0.5)
            optimizer.step()


envs = gym.make_vec("privgym/RelativeSearch-v0", COPIES, adversary=ExactAdversary(policy=probabilities))
envs.reset(seed=SEED)
for rollout in range(600):
    if rollout % 40 == 0:  # A policy that has not passed by now is in a local optimum, so start again.
        actor = Actor()
        critic = nn.Sequential(nn.Linear(4 * PARTS + 3, 64), nn.ReLU(), nn.Linear(64, 1))
        optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], lr=0.02)
    update(collect(envs))
    if rollout % 10 == 9 and (found := privgym.audit(privgym.from_policy(probabilities, envs))).passed:
        break
print(f"After {(rollout + 1) * COPIES * QUERIES:,} steps: {found}")
