"""Whether a run can pass at all, and what to advise if it does not."""

import math
from contextlib import suppress

from privgym.agents.games.choosing import DEFAULT_ENV
from privgym.agents.training.settings import Settings
from privgym.baselines.search.models import least_queries
from privgym.core.errors import PrivgymError
from privgym.envs import AuditedEnv


def _fewest_known(settings: Settings) -> float | None:
    env = settings.make_env()
    return env.fewest_known_queries() if isinstance(env, AuditedEnv) and env.is_batched() else None


def known_to_pass(settings: Settings) -> str:
    """A sentence that names the training that is known to pass on a run's problem.

    That is the default one, wherever it serves. Elsewhere, and for a run that is the default one, it is
    empty. A strategy that the actions can express is not enough: on the grid, training often misses it.
    """
    with suppress(PrivgymError):
        usual = Settings.create(settings.problem, DEFAULT_ENV, seed=settings.seed)
        queries = usual.arguments["queries"]
        if usual != settings and (_fewest_known(usual) or math.inf) <= queries:
            return f"Training is known to pass with --env {DEFAULT_ENV} at its defaults: {queries} queries."
    return ""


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
        cause = f"No strategy is accurate and private with {queries} queries: the lower bound is {least}."
    elif (_fewest_known(settings) or 0) > queries:
        cause = (
            f"The actions of this {settings.make_env().name} environment cannot express any known strategy "
            f"that is accurate and private with {queries} queries, so training will probably fail."
        )
    else:
        return None
    return f"{cause} {known_to_pass(settings)}".rstrip()
