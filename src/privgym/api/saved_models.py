"""The public function that loads a Stable-Baselines3 zip file or a run of the RL Baselines3 Zoo."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from privgym.core.errors import PrivgymError, StorageError
from privgym.core.files import zoo_settings
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy
from privgym.search.units import for_problem


def is_saved_model(source: object) -> bool:
    """Whether `source` is the path of a zip file, or of a run of the Zoo."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(source)
    return zoo_settings(path) is not None if os.path.isdir(path) else path.suffix.lower() == ".zip"


def load_model(
    path: str | os.PathLike[str],
    problem: Problem | None = None,
    *,
    trust: bool = False,
    env: str | None = None,
    normalizer: str | os.PathLike[str] | None = None,
    **arguments: Any,
) -> Strategy:
    """Make a strategy from a Stable-Baselines3 zip file, or from a run of the RL Baselines3 Zoo.

    A run of the Zoo knows its environment, with its wrappers and its normaliser. A zip file alone does not.

    Args:
        path: a zip file, or the folder of a run of the Zoo. A zip file inside such a folder is of that run.
        problem: for a zip file, the problem that it was trained on. By default, its environment's default.
            For a run of the Zoo, the problem to play, as for `load_strategy`. By default, its own.
        trust: must be True, since loading either runs whatever code its author put in it.
        env: its environment's name or id. By default, a run's own, or the one that has the model's spaces.
        normalizer: the file of the VecNormalize that it is used with. A zip file that was trained under one
            needs it, and so does an earlier checkpoint of such a run of the Zoo, which keeps only its last.
            "none" says that there was none, for a file that does not show it.
        arguments: for a zip file, those of its environment that the spaces do not show, such as `mask`.

    Returns:
        The model's greedy mode.

    Raises:
        PrivgymError: if `trust` is not set, or the model does not fit its environment or normaliser.
        StorageError: if a file is missing or damaged.
    """
    if not os.path.exists(path):
        raise StorageError(f"{path} does not exist")
    if trust is not True:
        raise PrivgymError(
            f"loading {path} runs whatever code is in it. If you trust its author, add --trust, or in Python "
            "trust=True"
        )
    from privgym.agents.policies.saved_models import load_with_env
    from privgym.agents.policies.strategies import as_strategy

    vouched = bool(normalizer)
    model, vec_env = load_with_env(Path(path), env, problem, _normalizer_file(normalizer), vouched, arguments)
    return for_problem(as_strategy(model, vec_env, name=os.fspath(path), vouched=vouched), problem)


def _normalizer_file(normalizer: str | os.PathLike[str] | None) -> Path | None:
    return Path(normalizer) if normalizer and os.fspath(normalizer) != "none" else None


def with_models_loaded(sources: Sequence[Any], problem: Problem | None, **options: Any) -> tuple[Any, ...]:
    """The sources, with a strategy in the place of each saved model. `options` go to `load_model`.

    `problem` is what a zip file was trained on. A run of the Zoo is loaded for its own.
    """
    if _normalizer_file(options.get("normalizer")) and len({*filter(is_saved_model, sources)}) > 1:
        raise PrivgymError("a normaliser belongs to one saved model: give them one at a time")

    def load(path: Any) -> Strategy:
        is_of_zoo = zoo_settings(Path(path) if os.path.isdir(path) else Path(path).parent)
        return load_model(path, None if is_of_zoo else problem, **options)

    return tuple(load(each) if is_saved_model(each) else each for each in sources)
