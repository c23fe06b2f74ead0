"""The public functions that take anything which can stand for a strategy."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from privgym.auditing.auditor import EFFORT
from privgym.auditing.verdict import Audit
from privgym.baselines import ADVERSARIES, bounds, load_adversary
from privgym.baselines.search.models import MODELS, model_of, strategies_for
from privgym.core.errors import PrivgymError
from privgym.core.importing import import_function
from privgym.core.numbers import is_finite
from privgym.core.time_limits import TIMEOUT
from privgym.search.adversary import Adversary
from privgym.search.functions import FunctionStrategy
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy

StrategyLike = Strategy | Callable[..., Any] | str | os.PathLike[str]


def _names() -> list[str]:
    """Those of every model's scripted strategies, and of the shipped agent."""
    return [*dict.fromkeys(name for model in MODELS.values() for name in model.strategies), "pretrained"]


def is_run_folder(source: object) -> bool:
    """Whether `source` would be read as a run folder. A strategy's name wins over a folder's."""
    if isinstance(source, str):
        return source not in _names() and os.path.isdir(source)
    return isinstance(source, os.PathLike)


def load_strategy(
    source: StrategyLike, problem: Problem | None = None, *, sample: bool = False, timeout: float = TIMEOUT
) -> Strategy:
    """A strategy from a name, a run folder, "file.py:function", "module:function" or a function.

    A run folder knows its own problem, and its agent acts greedily unless `sample`. A function may take
    `timeout` seconds a run, not counting the oracle's time.
    """
    if not isinstance(problem, Problem | None):
        raise PrivgymError(f"problem must be a privgym.Problem, not {problem!r}")
    if not is_finite(timeout) or timeout <= 0:
        raise PrivgymError(f"timeout must be a positive number of seconds, not {timeout!r}")
    if isinstance(source, str | os.PathLike) and (source == "pretrained" or is_run_folder(source)):
        from privgym.agents import load_agent

        source = load_agent(source if source == "pretrained" else Path(source), sample, problem)
    elif sample:
        raise PrivgymError("sample=True applies only to a run folder")
    if isinstance(source, Strategy):
        if problem not in (None, source.problem):
            raise PrivgymError(f"{source.name} is for {source.problem}, not for {problem}")
        return source
    if hasattr(source, "predict"):
        raise PrivgymError("a model becomes a strategy through privgym.from_policy(model, env)")
    if not (callable(source) or (isinstance(source, str) and (source in _names() or ":" in source))):
        raise PrivgymError(
            f"unknown strategy {source!r}: choose from {', '.join(_names())}, or give a run folder "
            "or 'file.py:function'"
        )
    if problem is None:
        raise PrivgymError(f"the strategy {source!r} needs a problem: pass a privgym.Problem")
    if callable(source):
        return FunctionStrategy(source, problem, timeout=timeout)
    if source in (fitting := strategies_for(problem)):
        return fitting[source](problem)
    if source in _names():
        raise PrivgymError(f"{source} has no form for {problem}: choose from {', '.join(fitting)}")
    return FunctionStrategy(import_function(source), problem, source, timeout)


def from_policy(
    model: Any,
    env: Any = None,
    *,
    sample: bool = False,
    name: str | None = None,
    use_masking: bool | None = None,
) -> Strategy:
    """A trained model, with the environment as it was wrapped for it, as a strategy.

    `model` is a Stable-Baselines3 model or policy, which is copied so that more training leaves the strategy
    as it is. It may also be any object with the same `predict`, or a function of the observation and,
    optionally, `action_masks`. `env` defaults to the model's own. The strategy acts greedily unless `sample`.
    A model that takes masks gets them, unless `use_masking` is False or it shows that it trained without.
    """
    from privgym.agents.policies.strategies import as_strategy

    return as_strategy(model, env, sample, name, use_masking)


def load_adversaries(adversaries: Sequence[object]) -> list[Adversary]:
    if isinstance(adversaries, str) or not isinstance(adversaries, Iterable):
        raise PrivgymError(f"adversaries must be a list, such as [{adversaries!r}]")
    return [load_adversary(each) for each in adversaries]


def audit(
    strategy: StrategyLike,
    problem: Problem | None = None,
    *,
    adversaries: Sequence[object] = (),
    effort: int = EFFORT,
    samples: int | None = None,
    seed: int | None = 0,
    certificate: bool = True,
) -> Audit:
    """Measure a strategy's queries, accuracy and leak against the best possible adversary.

    The result is exact if the strategy's tree can be walked within `effort` queries, or if it acts on public
    state and a `certificate` is allowed. Otherwise it comes from `samples` runs, drawn with `seed`. The
    scripted adversaries and any given `adversaries` are scored too.
    """
    loaded = load_strategy(strategy, problem)
    scored = dict(ADVERSARIES)
    for adversary in load_adversaries(adversaries):
        if scored.setdefault(adversary.name, adversary) is not adversary:
            raise PrivgymError(f"two adversaries are named {adversary.name!r}: give each its own name")
    found = (
        model_of(loaded.problem)
        .auditor(
            loaded, list(scored.values()), effort=effort, samples=samples, seed=seed, certificate=certificate
        )
        .audit()
    )
    return replace(found, cell_queries_bound=bounds.xu_localized(loaded.problem, 1 - found.accuracy))
