"""Self-play through PettingZoo: a learner and an adversary both start from nothing, and learn from rewards.

python examples/self_play.py [SEED]
"""

import sys

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import privgym
from privgym.envs import two_player

SEED = int(sys.argv[1]) if len(sys.argv) > 1 else 0
PROBLEM = {"epsilon": "1/32", "delta": "1/8", "level": 2}
COPIES, PARTS, QUERIES = 64, 8, 7
PLACES = torch.linspace(-1, 1, PARTS)
torch.set_num_threads(1)
torch.manual_seed(SEED)


class Player(nn.Module):
    """Both players act by naming a part. One small network scores every part, from that part's features."""

    def __init__(self, features):
        super().__init__()
        self.score = nn.Sequential(nn.Linear(features, 16), nn.ReLU(), nn.Linear(16, 1))
        self.optimizer = torch.optim.Adam(self.parameters(), lr=0.05)

    def forward(self, features):
        return self.score(features)[..., 0]

    def learn(self, loss):
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()


class Learner(Player):
    """It also learns a preference for the left or the right, which can order its queries without a leak."""

    def __init__(self):
        super().__init__(features=5)
        self.order = nn.Parameter(torch.zeros(1))
        self.optimizer.add_param_group({"params": [self.order]})

    def forward(self, features):
        return super().forward(features) + 16 * self.order * PLACES


def probabilities(observations):
    """The learner's policy. A part's features are the four that it observes, and the part's place."""
    group, *flags = torch.as_tensor(observations)[:, :-3].chunk(4, dim=1)
    group = (group - 0.5) * torch.where(group < 0.5, 32, 8)  # 1/2 stands for a group of L parts.
    return learner(torch.stack([group, *flags, PLACES.expand_as(group)], dim=2)).softmax(dim=1)


def beliefs(observations):
    """The adversary's chance of success in each part. A part's features say which queries fell into it."""
    parts = (torch.as_tensor(observations)[:, None, -QUERIES:] * PARTS).floor()
    return adversary((parts == torch.arange(PARTS)[:, None]).float()).sigmoid()


def stacked(dictionaries):
    return {name: np.array([each[name] for each in dictionaries], np.float32) for name in dictionaries[0]}


def step(name, actions):
    """One player moves in every game. Returns the observations and the rewards, each by player."""
    results = [game.step({name: action}) for game, action in zip(games, actions.tolist(), strict=True)]
    observations, rewards, *_ = zip(*results, strict=True)
    return stacked(observations), stacked(rewards)


def play_and_learn():
    """Play one episode of every game, and update both players. Returns the adversary's mean success."""
    seen = stacked([game.reset()[0] for game in games])
    log_chances, entropies, earned = [], [], []
    for _ in range(QUERIES):
        policy = torch.distributions.Categorical(probabilities(seen["learner"]))
        actions = policy.sample()
        seen, rewards = step("learner", actions)
        log_chances.append(policy.log_prob(actions))
        entropies.append(policy.entropy())
        earned.append(rewards["learner"])
    guesses = torch.multinomial(beliefs(seen["adversary"]) ** 3 + 0.001, 1)  # Mostly its best guess.
    _, rewards = step("adversary", guesses[:, 0])
    earned[-1] += rewards["learner"]

    # The adversary learns to predict its reward. It takes several steps, to keep up with the learner.
    successes = torch.as_tensor(rewards["adversary"])[:, None]
    for _ in range(4):
        adversary.learn(nn.BCELoss()(beliefs(seen["adversary"]).gather(1, guesses), successes))

    # REINFORCE. Entropy is penalised, or the learner would hide in randomness that its greedy mode lacks.
    returns = torch.as_tensor(np.array(earned)).flip(0).cumsum(0).flip(0)
    advantages = returns - returns.mean(dim=1, keepdim=True)
    gain = torch.stack(log_chances) * advantages / (advantages.std() + 1e-8)
    learner.learn(0.01 * torch.stack(entropies).mean() - gain.mean())
    return successes.mean()


def looks_private():
    """A quick check of the greedy policy: it is accurate in every part, and parts share their transcripts."""
    transcripts = set()
    for part in range(PARTS):
        observation, _ = alone.reset(options={"target": part / PARTS})
        for _ in range(QUERIES):
            observation, *_, info = alone.step(probabilities(observation[None]).argmax().item())
        if info["accuracy"] < 1:
            return False
        transcripts.add(tuple(alone.unwrapped.last_episode.queries))
    return len(transcripts) <= PARTS / PROBLEM["level"]


games = [two_player.parallel_env("relative", **PROBLEM) for _ in range(COPIES)]
for copy, game in enumerate(games):
    game.reset(seed=SEED * COPIES + copy)
alone = gym.make("privgym/RelativeSearch-v0", **PROBLEM)  # The learner sees what a single player sees.
for rollout in range(400):
    if rollout % 100 == 0:  # A learner that has not passed by now is in a local optimum, so start again.
        learner, adversary = Learner(), Player(features=QUERIES)
    success = play_and_learn()
    if rollout % 10 == 9:
        print(f"After {(rollout + 1) * COPIES:,} episodes, the adversary wins {success:.0%}.")
    if looks_private():
        break
found = privgym.audit(privgym.from_policy(probabilities, alone))
print(f"After {(rollout + 1) * COPIES:,} episodes: {found}")
