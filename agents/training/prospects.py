"""Whether a run can pass at all, worked out before it trains."""

import math
from contextlib import suppress

from privgym.agents.training.settings import Settings
from privgym.baselines.search.models import least_queries
from privgym.core.errors import PrivgymError
from privgym.envs import IDS, AuditedEnv
from privgym.search.problem import Problem


def _fewest_known(settings: Settings) -> float | None:
    env = settings.make_env()
    return env.fewest_known_queries() if isinstance(env, AuditedEnv) and env.is_batched() else None


def _env_that_can(problem: Problem, queries: int) -> str | None:
    """The first environment in which a known strategy passes with so many queries, if there is one."""
    for name in IDS:
        with suppress(PrivgymError):  # It does not serve the problem.
            if (_fewest_known(Settings.create(problem, name, queries=queries)) or math.inf) <= queries:
                return name
    return None


def why_hopeless(settings: Settings) -> str | None:
    """Why a run is not expected to end accurate and private, and what to change. None if it can.

    Its queries may be below the lower bound, or its environment's actions may express no known strategy that
    passes with so few.
    """
    problem = settings.problem
    queries = settings.arguments.get("queries")
    if problem is None or queries is None:
        return None
    if queries < (least := least_queries(problem)):
        return f"No strategy is accurate and private with {queries} queries: the lower bound is {least}."
    if (known := _fewest_known(settings)) is None or known <= queries:
        return None
    able = _env_that_can(problem, queries)
    is_same_env = able is not None and IDS[able] == settings.env_id
    remedies = ["its default options"] if is_same_env else [f"--env {able}"] if able else []
    remedies += [f"--queries {known:.0f}"] if known < math.inf else []
    return (
        f"The actions of this {settings.make_env().name} environment cannot express any known strategy that "
        f"is accurate and private with {queries} queries, so training will probably fail. "
        f"One exists with {' or with '.join(remedies or ['--env relative and its default queries'])}."
    )
