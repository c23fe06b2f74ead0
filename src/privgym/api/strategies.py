"""The public functions that load a strategy and audit it."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from privgym.api.explanations import Explanation
from privgym.api.saved_models import is_saved_model
from privgym.auditing.auditor import EFFORT
from privgym.auditing.verdict import Audit
from privgym.baselines import ADVERSARIES, bounds, load_adversary
from privgym.baselines.search.models import MODELS, model_of, strategies_for
from privgym.core.errors import PrivgymError
from privgym.core.importing import import_function
from privgym.core.numbers import is_finite
from privgym.core.time_limits import TIMEOUT
from privgym.envs import RelativeSearch
from privgym.search.adversary import Adversary
from privgym.search.functions import FunctionStrategy
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy
from privgym.search.units import Maker, for_problem

StrategyLike = Strategy | Callable[..., Any] | str | os.PathLike[str]


def _strategy_names() -> list[str]:
    """The names of every search model's scripted strategies, of untrained policies and the shipped agent."""
    scripted = dict.fromkeys(name for model in MODELS.values() for name in model.strategies)
    return [*scripted, *RelativeSearch.baselines, "pretrained"]


def named_strategies(problem: Problem) -> dict[str, Maker]:
    """What makes each of a problem's scripted strategies, and each untrained policy, by name."""
    return strategies_for(problem) | RelativeSearch.baselines


def is_run_folder(source: object) -> bool:
    """Whether `source` would be read as a run folder. A strategy's name wins over a folder's."""
    if isinstance(source, str):
        return source not in _strategy_names() and os.path.isdir(source)
    return isinstance(source, os.PathLike)


def load_strategy(
    source: StrategyLike,
    problem: Problem | None = None,
    *,
    sample: bool | None = None,
    timeout: float = TIMEOUT,
) -> Strategy:
    """Make a strategy from anything that can stand for one.

    Args:
        source: a scripted strategy's name, "one-line-rule", "pretrained", a run folder, a search function,
            "file.py:function", "module:function", or a strategy, which is returned as it is. A search
            function takes `ask`, and optionally coins, and returns its estimate: see docs/audit.md.
        problem: the problem to play. A strategy and a run folder for one problem know their own. An agent
            of the relative or the public environment may be given another, such as one with a finer ε. It
            then gets the fewest queries with which it is certified there.
        sample: whether a run folder's agent plays its sampled mode, and not its greedy one. By default, it
            plays the mode that the run kept.
        timeout: the seconds that a function may take in one run, not counting the oracle's time.

    Returns:
        The strategy, which can be `run` on an oracle, or audited.

    Raises:
        PrivgymError: if the source is unknown or cannot be loaded, if it needs a problem, or if it does not
            fit this one.
        StorageError: if a run folder is damaged.
        StrategyError: if an agent fails on a problem that is not its own.
    """
    if not isinstance(problem, Problem | None):
        raise PrivgymError(f"problem must be a privgym.Problem, not {problem!r}")
    if not is_finite(timeout) or timeout <= 0:
        raise PrivgymError(f"timeout must be a positive number of seconds, not {timeout!r}")
    if is_saved_model(source):
        raise PrivgymError(f"{source} runs code when it is loaded: use privgym.load_model(path, trust=True)")
    if isinstance(source, str | os.PathLike) and (source == "pretrained" or is_run_folder(source)):
        from privgym.agents import load_agent

        source = load_agent(
            source if source == "pretrained" else Path(source), sample, problem and problem.unit
        )
    elif sample:
        raise PrivgymError("sample=True applies only to a run folder")
    if isinstance(source, Strategy):
        return for_problem(source, problem)
    if hasattr(source, "predict"):
        raise PrivgymError("a model becomes a strategy through privgym.from_policy(model, env)")
    if not (callable(source) or (isinstance(source, str) and (source in _strategy_names() or ":" in source))):
        raise PrivgymError(
            f"unknown strategy {source!r}: choose from {', '.join(_strategy_names())}, or give a run folder "
            "or 'file.py:function'"
        )
    if problem is None:
        raise PrivgymError(f"the strategy {source!r} needs a problem: pass a privgym.Problem")
    if callable(source):
        return FunctionStrategy(source, problem, timeout=timeout)
    if make := named_strategies(problem).get(source):
        return make(problem)
    if source in _strategy_names():
        raise PrivgymError(
            f"{source} has no form for {problem}: choose from {', '.join(strategies_for(problem))}"
        )
    return FunctionStrategy(import_function(source), problem, source, timeout)


def from_policy(
    model: Any,
    env: Any = None,
    *,
    sample: bool = False,
    name: str | None = None,
    use_masking: bool | None = None,
    normalizer: Literal["none"] | None = None,
) -> Strategy:
    """Make a strategy from a trained policy, and the environment as it was wrapped for it.

    The wrappers are part of the policy. They are copied, with running statistics frozen, and so is a
    Stable-Baselines3 policy, so more training leaves the strategy as it is. A function is not copied.

    Args:
        model: a Stable-Baselines3 model or policy, any object with the same `predict`, or a function of one
            observation with an optional `action_masks` parameter.
        env: a search environment with all its wrappers, alone or in a vector environment. By default, the
            model's own.
        sample: whether the strategy is the policy's sampled mode, and not its greedy one. The two have
            different leaks.
        name: the strategy's name. By default, that of the function or of the model's class.
        use_masking: whether a policy that takes action masks gets them. By default it does, unless the model
            shows that it was trained without.
        normalizer: "none" says that the policy was trained with no VecNormalize on its observations. That is
            needed only where a Stable-Baselines3 policy does not show it, and the error then asks for it.

    Returns:
        The strategy, for the environment's problem.

    Raises:
        PrivgymError: if there is no search environment, if the model cannot have been trained on one that is
            wrapped like this, or if `sample` is set and its action probabilities cannot be worked out.
    """
    from privgym.agents.policies.strategies import as_strategy

    if normalizer not in (None, "none"):
        raise PrivgymError(f"normalizer can only be 'none', not {normalizer!r}: wrap `env` in a VecNormalize")
    return as_strategy(model, env, sample, name, use_masking, vouched=normalizer == "none")


def load_adversaries(adversaries: Sequence[object]) -> list[Adversary]:
    """An adversary for each name, function or object in a list. Anything else raises PrivgymError."""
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
    """Measure a strategy's queries, its accuracy, and its leak to the best possible adversary.

    The result is exact if the strategy acts on public state and so gets a certificate, or if its tree of
    responses and coins can be walked. Otherwise it is sampled, and the leak has a confidence interval.

    Args:
        strategy: anything that `load_strategy` takes.
        problem: the problem to play, unless the strategy knows its own.
        adversaries: more adversaries to score beside the scripted ones, as names, functions or objects.
        effort: the work that a certificate or a walk may take, in queries of a plain function.
        samples: the runs of a sampled audit. By default, as many as their cost allows.
        seed: of the samples and the replays. None takes one from the operating system.
        certificate: whether a certificate may take the place of a walk.

    Returns:
        The figures and the verdict, whose causes `explain()` gives. docs/audit.md describes each field.

    Raises:
        StrategyError: if the strategy raises, does not stop, or does not repeat itself on replay.
        PrivgymError: if the strategy cannot be loaded, an argument is out of range, two adversaries have one
            name, or floats are too coarse for the problem.
    """
    loaded = load_strategy(strategy, problem)
    scored = dict(ADVERSARIES)
    for adversary in load_adversaries(adversaries):
        if scored.setdefault(adversary.name, adversary) is not adversary:
            raise PrivgymError(f"two adversaries are named {adversary.name!r}: give each its own name")
    auditor = model_of(loaded.problem).auditor(
        loaded, list(scored.values()), effort=effort, samples=samples, seed=seed, certificate=certificate
    )
    result = auditor.audit()
    result = replace(result, cell_queries_bound=bounds.xu_localized(loaded.problem, 1 - result.accuracy))
    result.explain_by(Explanation(result, loaded, auditor))
    return result
