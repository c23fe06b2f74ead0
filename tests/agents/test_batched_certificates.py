"""A certificate asks a network about many states at once, and must find what one row at a time would."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from privgym.agents import PartsPolicy, PiecesPolicy
from privgym.agents.policies.policy import Policy
from privgym.api.sweeps import measure


def untrained(kind, env_id, seed, **arguments):
    """An environment, and a policy for it with weights large enough to ask all kinds of queries."""
    torch.manual_seed(seed)
    env = gym.make(env_id, **arguments).unwrapped
    network = kind(env.observation_space, env.action_space, lambda _: 0.0)
    for weights in network.parameters():
        weights.data += 0.3 * torch.randn_like(weights)
    return env, Policy(network)


@pytest.mark.parametrize("seed", range(3))
def test_the_relative_games_certificate_is_that_of_single_rows(seed):
    env, policy = untrained(PartsPolicy, "privgym/RelativeSearch-v0", seed, level=8)
    by_rows = env.as_strategy("agent", lambda seen, mask: policy(seen, mask))
    assert policy.prefers_batches
    assert env.as_strategy("agent", policy).certificate() == by_rows.certificate()


@pytest.mark.parametrize("seed", range(3))
def test_the_piece_games_certificate_is_that_of_single_rows_and_is_worked_out_once(seed):
    env, policy = untrained(PiecesPolicy, "privgym/PieceSearch-v0", seed)
    rows = []

    def row_by_row(observations, masks):
        rows.extend(observations)
        return np.array([policy(*row) for row in zip(observations, masks, strict=True)])

    agent = env.as_strategy("agent", row_by_row)
    found = agent.certify(1000)
    assert found == env.as_strategy("agent", policy).certify(1000)
    rows.clear()
    assert measure(agent).leak == float(found.leak) and not rows
