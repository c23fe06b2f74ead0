"""The base of the adversaries that learn from past episodes, and never read the policy.

A subclass gives a network, a loss, and a posterior. Training, guessing and saving are here.
"""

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
from privgym.core.errors import PrivgymError, StorageError, explaining
from privgym.core.numbers import Floats, read_whole
from privgym.core.streams import stream
from privgym.search.adversary import Adversary, PastEpisode, read_sharpness
from privgym.search.guesses import Guess
from privgym.search.problem import MOST_QUERIES, Problem

FORMAT = "privgym adversary"
VERSION = 1

Loss = Callable[[np.random.Generator], torch.Tensor]
"""The loss on a random minibatch."""


class LearnedAdversary(Adversary):
    """A network that estimates the target's posterior, and guesses the window with the most mass.

    Train it with `fit`, or beside a learner with `callback`. Before that, a guess raises PrivgymError.

    Args:
        problem: the one problem that it is for.
        seed: of its weights and minibatches. None takes one from the operating system.
        sharpness: if finite, it draws its window from a softmax of this times the windows' masses, which
            gives a learner a gradient.

    Raises:
        PrivgymError: if the problem is not of the basic model, or `sharpness` is not positive.
    """

    problem: Problem
    most_queries = MOST_QUERIES
    learning_rate: ClassVar[float]
    updates: ClassVar[int]
    """The gradient steps that `fit` takes by default."""

    def __init__(self, problem: Problem, seed: int | None = None, sharpness: float = math.inf) -> None:
        problem.check_basic("a learned adversary")
        self.problem = problem
        self.sharpness = read_sharpness(sharpness)
        self._seed = int(stream("adversary", seed).integers(2**63))
        self._updates_done = 0
        self._in_training = False  # Beside a learner, it must guess before its first update.
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self._seed)  # torch.manual_seed would seed each GPU too.
            self.network = self._build()
        self._optimizer = torch.optim.Adam(self.network.parameters(), self.learning_rate)

    @abstractmethod
    def _build(self) -> torch.nn.Module:
        """A fresh network."""

    @abstractmethod
    def _loss(self, episodes: Sequence[PastEpisode], prefixes: bool) -> Loss:
        """The loss on these episodes. With `prefixes`, it must also learn from unfinished transcripts."""

    @abstractmethod
    def posterior(self, transcripts: Floats) -> tuple[Floats, Floats]:
        """Estimate the target's posterior. The queries cut [0, 1) into pieces, on each of which it is flat.

        Args:
            transcripts: the queries, shaped (transcripts, n).

        Returns:
            The edges of the pieces, shaped (transcripts, n + 2), and the density on each piece, shaped
                (transcripts, n + 1).
        """

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        """Guess from the estimated posterior of each transcript.

        Raises:
            PrivgymError: if it is untrained, the problem is not its own, or there are over 1,024 queries.
        """
        self.check(problem)
        if not (self._updates_done or self._in_training):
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
        """Train on past episodes, going on from the present weights.

        Args:
            episodes: (queries, target) pairs.
            updates: the gradient steps to take. By default, the class's `updates`.
            online: whether more episodes will follow, and it will be asked about unfinished ones. The
                learning rate then stays constant, and otherwise falls to 0 in a straight line.

        Raises:
            PrivgymError: if there is no episode, or one has over 1,024 queries, a query that is not finite or
                a target outside [0, 1), or if `updates` is not a positive whole number.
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
        loss = self._loss(episodes, prefixes=online)
        random = stream("minibatches", self._seed, self._updates_done)
        for done in range(updates):
            self._optimizer.param_groups[0]["lr"] = self.learning_rate * (1 if online else 1 - done / updates)
            self._optimizer.zero_grad()
            loss(random).backward()  # type: ignore[no-untyped-call]
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
            self._optimizer.step()
        self._updates_done += updates

    def callback(self, episodes: int = 256, updates: int = 16) -> BaseCallback:
        """A callback for `learn`, which trains this adversary on the model's episodes after each rollout.

        Args:
            episodes: it waits until at least so many have ended.
            updates: the gradient steps for each `episodes` episodes.

        Raises:
            PrivgymError: if either is not a positive whole number. The callback raises it when training
                starts, if the model's environment does not have this adversary.
        """
        return _FitCallback(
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
            "steps": self._updates_done,
        }
        return tensor_files.training_state(self.network, self._optimizer, "adversary"), record

    def restore(self, tensors: tensor_files.Tensors, record: dict[str, Any]) -> None:
        """Load what `state` gave, or what `save` wrote."""
        tensor_files.restore_training(self.network, self._optimizer, "adversary", tensors)
        self._seed = record["seed"]
        self._updates_done = record["steps"]

    def save(self, path: str | Path) -> None:
        """Write the weights, without the optimiser's state, to a file that `load_learned` reads.

        Args:
            path: the file. It may replace a saved adversary.

        Raises:
            StorageError: if anything else is at that path.
        """
        path = Path(path)
        if path.exists():
            with explaining("will not replace a file that is no saved adversary: "):
                read_saved(path)
        tensors, record = self.state()
        weights = {name: tensor for name, tensor in tensors.items() if "/weights/" in name}
        tensor_files.save(path, weights, record)

    def __deepcopy__(self, memo: dict[int, Any]) -> "LearnedAdversary":
        """Copies of an environment share the adversary, so that one callback serves them all."""
        return self


def read_saved(path: Path) -> tuple[tensor_files.Tensors, dict[str, Any]]:
    """The tensors and the record of a saved adversary. Any other file raises StorageError."""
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


class _FitCallback(BaseCallback):
    """Collects the episodes that end, and fits the adversary to them after a rollout."""

    def __init__(self, adversary: LearnedAdversary, episodes: int, updates: int) -> None:
        super().__init__()
        self._adversary = adversary
        self._episodes_per_fit = episodes
        self._updates_per_fit = updates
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
            latest = self.training_env.get_attr("last_episode")
            self._episodes += [new for old, new in zip(self._latest, latest, strict=True) if new != old]
            self._latest = latest
        return True

    def _on_rollout_end(self) -> None:
        if len(self._episodes) >= self._episodes_per_fit:
            updates = self._updates_per_fit * len(self._episodes) // self._episodes_per_fit
            self._adversary.fit(self._episodes, updates, online=True)
            self._episodes = []
