"""Putting one agent or strategy into the form of a benchmark's results, so that it gets the same report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from privgym.agents.games.table import ACROSS_PROBLEMS, game_of
from privgym.api.allocation import AllocatorComparison, in_words
from privgym.api.comparisons import Comparison, compare, with_other_mode
from privgym.api.strategies import from_policy, is_run_folder
from privgym.benchmarking import findings
from privgym.benchmarking.records import Key, Result
from privgym.benchmarking.scores import Heading, Results
from privgym.envs import AuditedEnv, BudgetAllocation
from privgym.envs.registration import env_class
from privgym.search.problem import Problem

if TYPE_CHECKING:
    from privgym.agents.training.history import Progress
    from privgym.agents.training.settings import Settings


def compare_run(
    folder: Path, settings: "Settings", problem: Problem | None = None
) -> Comparison | AllocatorComparison:
    """Compare the best agent of a run with the baselines, and with its other mode, by its game's judge."""
    from privgym.benchmarking.judges import judge_of

    found = judge_of(settings.env_id, settings.arguments).compare(folder, problem, settings.seed)
    return with_other_mode(found, settings.seed) if isinstance(found, Comparison) else found


def measure(source: Any, problem: Problem | None, history: Sequence["Progress"]) -> Results:
    """Audit or play one source, and the baselines. `privgym.report` documents the arguments."""
    if is_run_folder(source):
        from privgym.agents.training.loop import read_history
        from privgym.agents.training.run_folder import RunFolder

        run = RunFolder(Path(source))
        return results_of(compare_run(run.path, run.settings, problem), read_history(run), run.settings)
    if hasattr(source, "get_env"):
        from privgym.agents.policies.player import env_of
        from privgym.agents.policies.wrappers import Wrappers
        from privgym.benchmarking.judges import judge_of

        base = Wrappers(env_of(source, None)).base
        if base.spec:
            arguments = {name: value for name, value in base.spec.kwargs.items() if name != "render_mode"}
            return results_of(judge_of(base.spec.id, arguments).compare(source, problem, 0), history)
        source = from_policy(source)
    return results_of(compare(source, problem=problem), history)


def results_of(
    comparison: Comparison | AllocatorComparison,
    history: Sequence["Progress"],
    settings: "Settings | None" = None,
) -> Results:
    """The results of one problem with two jobs: the agent's, and the baselines'.

    Args:
        comparison: its first row is the agent. Its other mode may follow, and the rest are the baselines.
        history: the agent's learning curve, which may be empty.
        settings: those of the run folder that the agent comes from, if any.
    """
    if isinstance(comparison, Comparison):
        agent = comparison.rows[0]
        assert agent.audit
        name = agent.strategy.name
        title = str(comparison.problem)
        group = game_of(env_class(settings.env_id) if settings else AuditedEnv).group
        heading = Heading(group, comparison.problem, agent.audit.queries, agent.strategy.description)
        agent_fields = findings.of_strategy(agent.strategy, agent.audit)
        baselines = comparison.rows[1:]
        if baselines[0].strategy.other_mode:
            agent_fields["findings"]["other_mode"] = baselines[0].to_json()
            baselines = baselines[1:]
        baseline_fields = findings.of_baselines(replace(comparison, rows=baselines))
        label = (
            "score on validation problems" if settings and settings.variant == ACROSS_PROBLEMS else "score"
        )
    else:
        row = comparison.rows[0]
        name = row.strategy
        title = in_words(comparison.arguments)
        heading = Heading(
            game_of(BudgetAllocation).group, None, None, f"{comparison.episodes:,} paired episodes"
        )
        agent_fields = findings.of_allocator(row.value, row.share_of_oracle, row.interval, comparison.example)
        baseline_fields = findings.of_scripted_allocators(replace(comparison, rows=comparison.rows[1:]))
        label = "value earned on validation episodes"
    steps = history[-1].steps if history else None
    if settings:
        from privgym.agents.training.history import best_of
        from privgym.agents.training.modes import kept_sampled
        from privgym.agents.training.run_folder import RunFolder

        sampled = kept_sampled(RunFolder(Path(name)))
        name = Path(name).resolve().name  # The folder's path means nothing to the report's readers.
        if history and not settings.game.keeps_latest:
            steps = (sampled.progress if sampled else best_of(history)).steps
    scripts = Result(key=Key(problem=title), status="done", **baseline_fields)
    run = Result(
        key=Key(problem=title, algorithm=name, seed=settings.seed if settings else None),
        status="done",
        steps=steps,
        curve=[entry.to_json() for entry in history],
        **agent_fields,
    )
    finished = {scripts.key: scripts, run.key: run}
    return Results(f"Report: {name}", {title: heading}, list(finished), finished, label)
