"""PPO's hyperparameters for the RL Baselines3 Zoo, on each of privgym's environments.

python -m rl_zoo3.train --algo ppo --env privgym/PublicSearch-v0 --conf-file privgym.agents.zoo \\
    --gym-packages privgym
"""

from typing import Any

from privgym.envs import IDS

# Episodes are short and end by themselves, so nothing is discounted. Copies are stepped one by one there.
_USUAL: dict[str, Any] = {
    "policy": "MlpPolicy",
    "n_timesteps": 1_000_000,
    "n_envs": 16,
    "n_steps": 128,
    "batch_size": 512,
    "n_epochs": 4,
    "gamma": 1.0,
    "gae_lambda": 0.8,
    "learning_rate": 0.001,
    "ent_coef": 0.01,
}
_CHANGES: dict[str, dict[str, Any]] = {
    "relative": {
        "policy": "privgym.agents.PartsPolicy",
        "n_timesteps": 200_000,
        "n_envs": 4,  # Each has its own adversary, which learns faster if they are few.
        "n_steps": 208,
        "batch_size": 416,
        "gae_lambda": 0.5,
        "learning_rate": 0.02,
        "ent_coef": -0.08,
    },
    "pieces": {
        "policy": "privgym.agents.PiecesPolicy",
        "n_envs": 4,
        "n_steps": 104,
        "batch_size": 208,
        "gae_lambda": 0.95,
        "learning_rate": 0.005,
        "ent_coef": 0.0,
    },
    "public": {
        "n_timesteps": 40_000,
        "n_steps": 32,
        "batch_size": 128,
        "learning_rate": 0.003,
        "ent_coef": 0.03,
    },
    "continuous": {"normalize": True, "ent_coef": 0.0, "policy_kwargs": "dict(log_std_init=-1)"},
    "budget": {"normalize": True, "gae_lambda": 0.95},
}

hyperparams = {env_id: _USUAL | _CHANGES.get(name, {}) for name, env_id in IDS.items()}
"""By Gymnasium id, under the name that the Zoo looks for."""
