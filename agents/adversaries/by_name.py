"""The adversaries that need torch, by name or from a file."""

import math
from pathlib import Path

from privgym.agents.adversaries.exact import ExactAdversary
from privgym.agents.adversaries.imitation import PolicyAdversary
from privgym.agents.adversaries.learned import LearnedAdversary, read_saved
from privgym.agents.adversaries.sequence import SequenceAdversary
from privgym.baselines.search.adversaries import ADVERSARIES, DEFAULT, load_adversary
from privgym.core.errors import StorageError
from privgym.search.adversary import Adversary
from privgym.search.problem import Problem

LEARNED: dict[str, type[LearnedAdversary]] = {
    "learned": PolicyAdversary,
    SequenceAdversary.name: SequenceAdversary,
    PolicyAdversary.name: PolicyAdversary,
}
"""The networks, under their names in every command."""
NAMES = (ExactAdversary.name, *LEARNED, DEFAULT)


def load_learned(
    path: str | Path, problem: Problem | None = None, sharpness: float = math.inf
) -> LearnedAdversary:
    """Load a saved adversary of either kind. It stays fixed unless it is trained again.

    Args:
        path: a file that `LearnedAdversary.save` wrote.
        problem: if given, the problem that the adversary must have been saved for.
        sharpness: as for `LearnedAdversary`. By default it guesses the heaviest window.

    Returns:
        A `SequenceAdversary` or a `PolicyAdversary`, as the file says.

    Raises:
        StorageError: if the file is damaged, holds something else, or is for another problem.
    """
    tensors, record = read_saved(Path(path))
    if record["kind"] not in LEARNED:
        raise StorageError(f"{path} holds an adversary of the unknown kind {record['kind']!r}")
    saved_for = Problem(**record["problem"])
    if problem not in (None, saved_for):
        raise StorageError(f"{path} was saved for {saved_for}, not for {problem}")
    adversary = LEARNED[record["kind"]](saved_for, sharpness=sharpness)
    adversary.restore(tensors, record)
    return adversary


def fixed_adversary(reference: str, problem: Problem) -> Adversary:
    """A scripted adversary by name, a user's as "file.py:function", or a saved one from its file."""
    if reference not in ADVERSARIES and (reference.endswith(".safetensors") or Path(reference).is_file()):
        return load_learned(reference, problem)
    return load_adversary(reference, also=NAMES)
