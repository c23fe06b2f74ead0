"""One agent or strategy as results, so that it gets the report that a benchmark does."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from privgym.allocation import AllocatorComparison, in_words
from privgym.api import from_policy, is_run_folder
from privgym.benchmarking import findings
from privgym.benchmarking.records import Key, Result
from privgym.benchmarking.scores import Heading, Results
from privgym.comparison import Comparison, compare
from privgym.envs import AuditedEnv, BudgetAllocation
from privgym.envs.registration import env_class
from privgym.envs.single import GENERAL
from privgym.search.problem import Problem

if TYPE_CHECKING:
    from privgym.agents.training.history import Progress
    from privgym.agents.training.settings import Settings


def compare_run(
    folder: Path, settings: "Settings", problem: Problem | None = None
) -> Comparison | AllocatorComparison:
    """The best agent of a run beside the baselines."""
    from privgym.benchmarking.judges import judge_of

    return judge_of(settings.env_id, settings.arguments).compare(folder, problem, settings.seed)


def measure(source: Any, problem: Problem | None, history: Sequence["Progress"]) -> Results:
    """Audit or play a run folder, a model, or anything that can stand for a strategy."""
    if is_run_folder(source):
        from privgym.agents.training.loop import read_history
        from privgym.agents.training.run_folder import RunFolder

        run = RunFolder(Path(source))
        return results_of(compare_run(run.path, run.settings, problem), read_history(run), run.settings)
    if hasattr(source, "get_env"):
        from privgym.agents.policies.strategies import env_of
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
    """The comparison's first row is the agent."""
    if isinstance(comparison, Comparison):
        agent, problem = comparison.rows[0], comparison.problem
        assert agent.audit
        name, title, found = (
            agent.strategy.name,
            str(problem),
            findings.of_strategy(agent.strategy, agent.audit),
        )
        group = env_class(settings.env_id).group if settings else AuditedEnv.group
        heading = Heading(group, problem, agent.audit.queries, agent.strategy.description)
        scripts = findings.of_baselines(replace(comparison, rows=comparison.rows[1:]))
        label = "score on validation problems" if settings and settings.variant == GENERAL else "score"
    else:
        row, title = comparison.rows[0], in_words(comparison.arguments)
        name, found = (
            row.strategy,
            findings.of_allocator(row.value, row.share_of_oracle, row.interval, comparison.example),
        )
        heading = Heading(BudgetAllocation.group, None, None, f"{comparison.episodes:,} paired episodes")
        scripts = {"findings": replace(comparison, rows=comparison.rows[1:]).to_json()}
        label = "value earned on validation episodes"
    steps = history[-1].steps if history else None
    if settings:  # A run folder keeps its best policy, and its path means nothing to the report's readers.
        from privgym.agents.training.history import best_of

        name, steps = Path(name).resolve().name, best_of(history).steps if history else None
    own = Result(
        key=Key(problem=title, algorithm=name, seed=settings.seed if settings else None),
        status="done",
        steps=steps,
        curve=[asdict(entry) for entry in history],
        **found,
    )
    finished = {each.key: each for each in (Result(key=Key(problem=title), status="done", **scripts), own)}
    return Results(f"Report: {name}", {title: heading}, list(finished), finished, label)
