"""A training run: PPO from nothing, audited after each rollout, kept in a run folder."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger

from privgym.agents import runs
from privgym.agents.actor import Actor
from privgym.agents.auditing import quick_audit
from privgym.agents.exact_adversary import ExactAdversary
from privgym.agents.policies import Agent
from privgym.agents.settings import Settings
from privgym.agents.storage import Tensors
from privgym.agents.vec_env import SearchVecEnv
from privgym.core.errors import RunFolderError
from privgym.core.numbers import read_whole
from privgym.core.streams import stream
from privgym.envs import IDS

STEPS = 3_000_000
_CHECKPOINT_SECONDS = 2.0


@dataclass(frozen=True)
class Progress:
    """The audit of the greedy policy after a rollout, and the adversary's success in that rollout."""

    steps: int
    seconds: float
    accuracy: float
    leak: float
    score: float
    passed: bool
    adversary_success: float


def best_of(history: list[Progress]) -> Progress:
    """The first entry with the highest score."""
    return max(history, key=lambda entry: (entry.passed, entry.score))


def train(
    settings: Settings,
    folder: str | Path,
    steps: int = STEPS,
    report: Callable[[list[Progress]], None] = lambda history: None,
) -> list[Progress]:
    """Train until a policy is accurate and private, or for `steps`, and return the history.

    The folder keeps the policy with the best score. If it holds this run already, the run goes on from its
    checkpoint as if it had never stopped. `report` gets the history on resuming and after each rollout.
    """
    steps = read_whole("steps", steps, least=1)
    with runs.claim(Path(folder), settings) as run:
        trainer = _Trainer(settings)
        history = trainer.restore(run)
        kept = Progress(**run.load(runs.POLICY)[1]["progress"]) if history or run.has(runs.POLICY) else None
        if history:
            report(history)
        saved = time.monotonic()
        while not (history and (history[-1].passed or history[-1].steps >= steps)):
            history.append(trainer.rollout(history))
            if improved := kept is None or best_of([kept, history[-1]]) is not kept:
                kept = history[-1]
                run.save(runs.POLICY, trainer.model.policy.state_dict(), {"progress": asdict(kept)})
            done = history[-1].passed or history[-1].steps >= steps
            if done or improved or time.monotonic() > saved + _CHECKPOINT_SECONDS:
                run.save(runs.CHECKPOINT, trainer.state(), {"history": [asdict(each) for each in history]})
                saved = time.monotonic()
            report(history)
    return history


def load_agent(folder: str | Path, sample: bool = False) -> Agent:
    """The best policy of a run folder, as a strategy."""
    run = runs.RunFolder(Path(folder))
    if not (run.has(runs.POLICY) or run.has(runs.CHECKPOINT)):
        raise RunFolderError(
            f"{folder} has no {runs.POLICY}: it is damaged, or its first rollout never ended"
        )
    weights, _ = run.load(runs.POLICY)
    env = run.settings.make_env()
    with torch.random.fork_rng([]):
        policy = _algorithm(run.settings).policy_aliases["MlpPolicy"](
            env.observation_space, env.action_space, lambda _: 0.0, **_network(run.settings)
        )
    policy.load_state_dict(weights)
    return Agent(str(folder), Actor(policy, env.rules), sample)


def _algorithm(settings: Settings) -> type[PPO] | type[MaskablePPO]:
    return MaskablePPO if settings.env_id == IDS["discrete"] else PPO


def _network(settings: Settings) -> dict[str, Any]:
    chosen = settings.hyperparameters
    spread = {"log_std_init": chosen["log_std_init"]} if "log_std_init" in chosen else {}
    return {"net_arch": chosen["layers"], "activation_fn": torch.nn.ReLU, **spread}


class _Trainer:
    """The model and its adversary. A rollout is one whole episode in each copy, with seeds of its own."""

    def __init__(self, settings: Settings) -> None:
        self._settings, chosen = settings, settings.hyperparameters
        self._exact = ExactAdversary(chosen["sharpness"]) if settings.adversary == "exact" else None
        self._env = SearchVecEnv(
            settings.env_id,
            chosen["copies"],
            adversary=self._exact or settings.adversary,
            **settings.arguments,
        )
        rules = self._env.game.rules
        self.model = _algorithm(settings)(
            "MlpPolicy",
            self._env,
            n_steps=rules.queries,
            batch_size=math.ceil(chosen["copies"] * rules.queries / chosen["minibatches"]),
            n_epochs=chosen["n_epochs"],
            learning_rate=chosen["learning_rate"],
            gamma=1.0,
            gae_lambda=chosen["gae_lambda"],
            policy_kwargs=_network(settings),
            seed=self._seed("weights", 0),
            device="cpu",
        )
        self.model.set_logger(Logger(None, []))
        self._agent = Agent("agent", Actor(self.model.policy, rules))

    def _seed(self, purpose: str, index: int) -> int:
        return int(stream(purpose, self._settings.seed, index).integers(2**32))

    def rollout(self, history: list[Progress]) -> Progress:
        started, model, chosen = time.monotonic(), self.model, self._settings.hyperparameters
        steps, seconds = (history[-1].steps, history[-1].seconds) if history else (0, 0.0)
        model.set_random_seed(self._seed("rollout", len(history)))
        model.ent_coef = chosen["entropy_bonus"] * max(0.0, 1 - steps / chosen["entropy_steps"])
        model.learn(1, callback=self._exact.callback() if self._exact else None)
        found = quick_audit(self._agent)
        return Progress(
            steps=steps + model.num_timesteps,
            seconds=seconds + time.monotonic() - started,
            accuracy=found.accuracy,
            leak=found.leak,
            score=found.score,
            passed=found.passed,
            adversary_success=float(self._env.finished.success.mean()),
        )

    def state(self) -> Tensors:
        policy = self.model.policy
        moments = policy.optimizer.state_dict()["state"]
        return {f"policy/{name}": tensor for name, tensor in policy.state_dict().items()} | {
            f"optimizer/{index}/{name}": tensor
            for index in moments
            for name, tensor in moments[index].items()
        }

    def restore(self, run: runs.RunFolder) -> list[Progress]:
        """Take up the run's checkpoint, if it has one, and return its history."""
        if not run.has(runs.CHECKPOINT):
            return []
        tensors, record = run.load(runs.CHECKPOINT)
        policy = self.model.policy
        policy.load_state_dict({name: tensors[f"policy/{name}"] for name in policy.state_dict()})
        optimizer = policy.optimizer.state_dict()
        for name, tensor in tensors.items():
            if name.startswith("optimizer/"):
                _, index, moment = name.split("/")
                optimizer["state"].setdefault(int(index), {})[moment] = tensor
        policy.optimizer.load_state_dict(optimizer)
        return [Progress(**entry) for entry in record["history"]]
