"""Adversaries that learn from past episodes, and never read the policy."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback

from privgym.agents import tensor_files
from privgym.agents.policies.provenance import note_masking
from privgym.agents.policies.wrappers import Wrappers
from privgym.core.errors import PrivgymError, StorageError
from privgym.core.numbers import Floats, read_whole
from privgym.core.streams import stream
from privgym.search.adversary import Adversary, Guess, PastEpisode, read_sharpness
from privgym.search.problem import MOST_QUERIES, Problem

FORMAT, VERSION = "privgym adversary", 1

Loss = Callable[[np.random.Generator], torch.Tensor]
"""The loss on a random minibatch."""


class LearnedAdversary(Adversary):
    """A network that estimates the target's posterior, and guesses the window with the most mass.

    With a finite `sharpness` it draws the window from a softmax instead, which gives a learner a gradient.
    """

    problem: Problem
    most_queries = MOST_QUERIES
    learning_rate: ClassVar[float]
    updates: ClassVar[int]
    """The gradient steps that `fit` takes by default."""

    def __init__(self, problem: Problem, seed: int | None = None, sharpness: float = math.inf) -> None:
        problem.check_basic("a learned adversary")
        self.problem, self.sharpness = problem, read_sharpness(sharpness)
        self._seed = int(stream("adversary", seed).integers(2**63))
        self._steps, self._in_training = 0, False
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self._seed)  # torch.manual_seed would seed each GPU too.
            self.network = self._build()
        self._optimizer = torch.optim.Adam(self.network.parameters(), self.learning_rate)

    @abstractmethod
    def _build(self) -> torch.nn.Module:
        """A fresh network."""

    @abstractmethod
    def _loss(self, episodes: Sequence[PastEpisode], prefixes: bool) -> Loss:
        """Prepare episodes for training."""

    @abstractmethod
    def posterior(self, transcripts: Floats) -> tuple[Floats, Floats]:
        """The edges of each transcript's pieces, and the estimated density on each piece."""

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        self.check(problem)
        if not (self._steps or self._in_training):
            raise PrivgymError(
                f"the {self.name} adversary has learned nothing: fit() it first, or pass "
                "callback=adversary.callback() to learn()"
            )
        _check_length(transcripts.shape[1])
        distinct, rows = np.unique(transcripts, axis=0, return_inverse=True)
        return Guess.against(*self.posterior(distinct), problem, self.sharpness).rows(rows)

    @torch.enable_grad()  # ARS calls its callbacks with gradients turned off.
    def fit(
        self, episodes: Sequence[PastEpisode], updates: int | None = None, *, online: bool = False
    ) -> None:
        """Train on (queries, target) pairs, going on from the present weights.

        The learning rate falls to 0, unless `online` says that more episodes will follow and that the
        adversary will be asked about unfinished ones.
        """
        updates = self.updates if updates is None else read_whole("updates", updates, least=1)
        if not episodes:
            raise PrivgymError("an adversary needs at least one episode to train on")
        for queries, target in episodes:
            _check_length(len(queries))
            if not (0 <= target < 1 and math.isfinite(sum(queries))):
                raise PrivgymError(
                    f"an episode needs finite queries and a target in [0, 1): {queries}, {target}"
                )
        loss, random = self._loss(episodes, online), stream("minibatches", self._seed, self._steps)
        for done in range(updates):
            self._optimizer.param_groups[0]["lr"] = self.learning_rate * (1 if online else 1 - done / updates)
            self._optimizer.zero_grad()
            loss(random).backward()  # type: ignore[no-untyped-call]
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
            self._optimizer.step()
        self._steps += updates

    def callback(self, episodes: int = 256, updates: int = 16) -> BaseCallback:
        """A callback that trains this adversary beside a model: `updates` steps every `episodes` episodes."""
        return _Learn(
            self, read_whole("episodes", episodes, least=1), read_whole("updates", updates, least=1)
        )

    def state(self) -> tuple[tensor_files.Tensors, dict[str, Any]]:
        """All that it takes to go on training, as tensors and a JSON record."""
        record = {
            "format": FORMAT,
            "version": VERSION,
            "kind": self.name,
            "problem": self.problem.to_json(),
            "seed": self._seed,
            "steps": self._steps,
        }
        return tensor_files.training_state(self.network, self._optimizer, "adversary"), record

    def restore(self, tensors: tensor_files.Tensors, record: dict[str, Any]) -> None:
        tensor_files.restore_training(self.network, self._optimizer, "adversary", tensors)
        self._seed, self._steps = record["seed"], record["steps"]

    def save(self, path: str | Path) -> None:
        """Write the weights to one file, which may replace a saved adversary but nothing else."""
        if Path(path).exists():
            try:
                read_saved(Path(path))
            except StorageError as error:
                raise StorageError(f"will not replace a file that is no saved adversary: {error}") from error
        tensors, record = self.state()
        tensor_files.save(
            Path(path), {name: each for name, each in tensors.items() if "/weights/" in name}, record
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> "LearnedAdversary":
        """Copies of an environment share the adversary, so that one callback serves them all."""
        return self


def read_saved(path: Path) -> tuple[tensor_files.Tensors, dict[str, Any]]:
    tensors, record = tensor_files.load(path)
    if record.get("format") != FORMAT:
        raise StorageError(f"{path} is not a saved adversary")
    if record["version"] != VERSION:
        raise StorageError(f"{path} has format version {record['version']}, which needs a later privgym")
    return tensors, record


def _check_length(queries: int) -> None:
    if queries > MOST_QUERIES:
        raise PrivgymError(f"a learned adversary takes at most {MOST_QUERIES} queries, not {queries}")


def padded(transcripts: Sequence[tuple[float, ...]]) -> tuple[Floats, Floats]:
    """Transcripts as rows that are filled up with 1, which cuts nothing, and their lengths."""
    lengths = np.array([len(each) for each in transcripts], np.float64)
    rows = np.ones((len(transcripts), int(lengths.max())))
    for row, queries in zip(rows, transcripts, strict=True):
        row[: len(queries)] = queries
    return rows, lengths


class _Learn(BaseCallback):
    def __init__(self, adversary: LearnedAdversary, episodes: int, updates: int) -> None:
        super().__init__()
        self._adversary, self._wanted, self._updates = adversary, episodes, updates
        self._episodes: list[PastEpisode] = []

    def _on_training_start(self) -> None:
        Wrappers(self.training_env).check_adversary(self._adversary)
        self._adversary._in_training = True
        self._latest = self.training_env.get_attr("last_episode")
        note_masking(self)

    def _on_step(self) -> bool:
        if "dones" in self.locals:
            ended = np.flatnonzero(self.locals["dones"]).tolist()
            self._episodes += filter(None, self.training_env.get_attr("last_episode", ended))
        else:  # ARS tells its callbacks nothing, so each copy is asked whether it has a new episode.
            earlier, self._latest = self._latest, self.training_env.get_attr("last_episode")
            self._episodes += [new for old, new in zip(earlier, self._latest, strict=True) if new != old]
        return True

    def _on_rollout_end(self) -> None:
        if len(self._episodes) >= self._wanted:
            self._adversary.fit(
                self._episodes, self._updates * len(self._episodes) // self._wanted, online=True
            )
            self._episodes = []
