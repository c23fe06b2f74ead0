"""Comparing strategies with the baselines and the bounds, on one problem."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from privgym.api.comparison_rows import Row, comparison_table
from privgym.api.saved_models import with_models_loaded
from privgym.api.strategies import StrategyLike, audit, is_run_folder, load_adversaries, load_strategy
from privgym.baselines import ADVERSARIES, bounds, strategies_for
from privgym.baselines.search.models import least_queries, model_of
from privgym.core.errors import PrivgymError
from privgym.core.printing import Printable
from privgym.envs.registration import env_class
from privgym.search.functions import MOST_QUERIES_A_RUN
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy, mode_of
from privgym.search.units import Maker

if TYPE_CHECKING:
    from privgym.agents import LearnedAdversary, Settings

_SAMPLED_QUERIES = 30_000


@dataclass(frozen=True, repr=False)
class Comparison(Printable):
    """The result of `compare`. It prints as a table.

    Attributes:
        problem: the problem that all the strategies play.
        rows: the strategies that were given, and then the other baselines.
    """

    problem: Problem
    rows: tuple[Row, ...]

    def __rich__(self) -> Any:
        return comparison_table(self.problem, self.rows)

    def to_json(self) -> dict[str, Any]:
        """What `privgym compare --json` prints, except for the pictures."""
        values = {name: bound.value(self.problem) for name, bound in model_of(self.problem).bounds.items()}
        return {
            "problem": self.problem.to_json(),
            "bounds": values | {"xu_localized": bounds.xu_localized(self.problem)},
            "best_lower": least_queries(self.problem),
            "rows": [row.to_json() for row in self.rows],
        }


def own_problem(sources: Sequence[StrategyLike], default: Problem | None = None) -> Problem:
    """The problem of the first source that has one of its own, or else the default problem."""
    for source in sources:
        if isinstance(source, Strategy):
            return source.problem
        if (settings := _run_settings(source)) and (problem := settings.problem):
            return problem
    return default or Problem()


def _run_settings(source: StrategyLike) -> "Settings | None":
    """Those of a source that is a run folder."""
    if not (isinstance(source, str | os.PathLike) and is_run_folder(source)):
        return None
    from privgym.agents.training.run_folder import RunFolder

    return RunFolder(Path(source)).settings


def _baselines(problem: Problem, sources: Sequence[StrategyLike], env: str | None) -> list[Strategy]:
    """The scripted strategies, and the untrained policies of `env` and of each run folder's environment."""
    baselines = [make(problem) for name, make in strategies_for(problem).items() if name not in sources]
    games = [env, *(settings.env_id for settings in map(_run_settings, sources) if settings)]
    untrained: dict[str, Maker] = {}
    for game in filter(None, games):
        untrained |= getattr(env_class(game), "baselines", {})
    for name, make in untrained.items():
        if name not in sources:
            with suppress(PrivgymError):  # Its game cannot play this problem.
                baselines.append(make(problem))
    return baselines


def with_other_mode(comparison: Comparison, seed: int) -> Comparison:
    """The comparison with a row for its first agent's other mode, below that agent's, if it has one.

    A greedy mode gets the whole audit. A sampled one gets a glance, since its whole audit can take minutes.
    """
    agent, *baselines = comparison.rows
    if agent.strategy.other_mode is None:
        return comparison
    try:
        other = agent.strategy.other_mode()
        other.name = f"its {mode_of(other)} mode"
        if mode_of(other) == "greedy":
            found = audit(other, seed=seed)
        else:
            found = model_of(other.problem).auditor(other, list(ADVERSARIES.values()), seed=seed).glance()
    except PrivgymError:  # It cannot be audited in that mode.
        return comparison
    return replace(comparison, rows=(agent, Row(other, found, is_baseline=True), *baselines))


def _samples(baseline: Strategy) -> int | None:
    """In the basic model, no script's verdict hangs on many samples, so long ones get few."""
    if baseline.problem.model != "basic" or baseline.problem.prior:
        return None
    return min(max(_SAMPLED_QUERIES // (baseline.planned_queries or 1), 100), 300)


def compare(
    *sources: StrategyLike,
    problem: Problem | None = None,
    adversaries: Sequence[object] = (),
    attacker: "type[LearnedAdversary] | Sequence[type[LearnedAdversary]] | None" = None,
    seed: int = 0,
    trust: bool = False,
    env: str | None = None,
    sample: bool | None = None,
) -> Comparison:
    """Audit the given strategies, and all the baselines for their problem.

    Args:
        sources: the strategies, each as `load_strategy` takes it.
        problem: by default, that of the first source that has one, or else `Problem()`.
        adversaries: more adversaries to score beside the scripted ones, as for `audit`.
        attacker: a class of learned adversary, or several. A new one is trained on each strategy, and scored
            on fresh runs.
        seed: of the audits and the attackers.
        trust: whether a source may be a zip file or a run of the Zoo, as `load_model` takes them.
        env: an environment whose own baselines are added, as "relative" adds "one-line-rule". Those of a run
            folder's environment always are.
        sample: whether run folders play their sampled mode. By default, each plays the mode that it kept.

    Returns:
        A row for each source, and then one for each other baseline.

    Raises:
        PrivgymError: as `audit` does, or if there is an `attacker` and the problem is not of the basic model.
    """
    sources = with_models_loaded(sources, problem, trust=trust)
    problem = problem or own_problem(sources)
    scored = load_adversaries(adversaries)
    kinds = [attacker] if isinstance(attacker, type) else list(attacker or ())
    if kinds:
        problem.check_basic("a learned adversary")
    given = [
        load_strategy(source, problem, sample=sample if is_run_folder(source) else None)
        for source in dict.fromkeys(sources)
    ]
    rows = [Row(each, audit(each, adversaries=scored, seed=seed)) for each in given]
    limit = min([MOST_QUERIES_A_RUN, *(each.most_queries for each in scored)])
    for baseline in _baselines(problem, sources, env):
        fits = (baseline.planned_queries or 0) <= limit
        found = audit(baseline, adversaries=scored, seed=seed, samples=_samples(baseline)) if fits else None
        rows.append(Row(baseline, found, is_baseline=True))
    if kinds:
        from privgym.agents.adversaries.attacking import attack_each

        most = min(kind.most_queries for kind in kinds)
        short = {at: row.strategy for at, row in enumerate(rows) if row.audit and row.audit.queries <= most}
        by_kind = (attack_each(short.values(), kind, seed=seed) for kind in kinds)
        for at, *attacks in zip(short, *by_kind, strict=True):
            rows[at] = replace(rows[at], attacks=tuple(attacks))
    return Comparison(problem, tuple(rows))
