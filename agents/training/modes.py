"""Whether a run keeps its greedy mode or its sampled one.

A policy is two strategies: the greedy mode takes its likeliest action, and the sampled mode draws one. They
leak differently, since private coins can hide what a fixed rule shows. Training follows the greedy mode. If
that never passes, the sampled mode is judged once, when the run ends.
"""

from dataclasses import replace
from typing import Any, NamedTuple

from privgym.agents import tensor_files
from privgym.agents.games.table import ACROSS_PROBLEMS
from privgym.agents.policies.strategies import as_strategy
from privgym.agents.training import run_folder
from privgym.agents.training.algorithms import fresh_policy
from privgym.agents.training.history import Progress
from privgym.agents.training.settings import Settings
from privgym.auditing.verdict import Audit, score_of
from privgym.baselines.search.models import model_of
from privgym.core.errors import PrivgymError
from privgym.envs import AuditedEnv
from privgym.search.strategy import Strategy

SAMPLED = "sampled.safetensors"
"""The file of the policy whose sampled mode a run kept. Without it, the run kept the greedy mode."""

_ROUNDING = 1e-9  # Scores that are this close are equal.


class Stored(NamedTuple):
    """A policy's weights, and its entry in the history."""

    weights: tensor_files.Tensors
    progress: Progress

    @classmethod
    def read(cls, run: run_folder.RunFolder, name: str) -> "Stored":
        """The policy in one of a run's files."""
        weights, record = run.load(name)
        return cls(weights, Progress(**record["progress"]))

    def policy(self, settings: Settings, env: Any) -> Any:
        """The Stable-Baselines3 policy with these weights."""
        policy = fresh_policy(settings.hyperparameters, env)
        policy.load_state_dict(self.weights)
        return policy

    def env(self, settings: Settings) -> Any:
        """The environment of a search run, with the queries that this policy had."""
        env: Any = settings.make_env()
        queries = self.progress.queries
        return env if queries in (None, env.queries) else settings.make_env(queries=queries)

    def strategy(self, settings: Settings, sample: bool, name: str | None = None) -> Strategy:
        """One of its modes."""
        env = self.env(settings)
        return as_strategy(self.policy(settings, env), env, sample, name)


def kept_sampled(run: run_folder.RunFolder) -> Stored | None:
    """The policy whose sampled mode a run kept, with that mode's figures. None if it kept the greedy mode."""
    if not run.has(SAMPLED) or Stored.read(run, run_folder.POLICY).progress.passed:
        return None
    return Stored.read(run, SAMPLED)


def choose_mode(run: run_folder.RunFolder, latest: Stored) -> None:
    """Keep a sampled mode if it is a better strategy than the best greedy one.

    The candidates are the best greedy policy, the latest policy, and the one that was kept before the run was
    continued. A greedy mode that passed is always kept, since it needs no coins and may serve other ε.
    """
    settings = run.settings
    best = Stored.read(run, run_folder.POLICY)
    is_search = isinstance(settings.make_env(), AuditedEnv) and settings.variant != ACROSS_PROBLEMS
    if best.progress.passed or not is_search:
        (run.path / SAMPLED).unlink(missing_ok=True)
        return
    candidates = {each.progress.steps: each for each in (latest, best, kept_sampled(run)) if each}
    try:
        glances = [(_glance(each.strategy(settings, sample=True)), each) for each in candidates.values()]
    except PrivgymError:  # This policy has no sampled mode that can be audited.
        return
    found, chosen = max(glances, key=lambda each: (each[0].passed, _may_count(each[0]), each[0].score))
    if _may_count(found) and found.score > (to_beat := _greedy_score(best, settings)):
        if not found.exact:
            found = model_of(found.problem).auditor(chosen.strategy(settings, sample=True)).measure()
        if found.passed or (_may_count(found) and _least_score(found) > to_beat + _ROUNDING):
            figures = Progress.of(found, found.problem)
            progress = replace(figures, steps=chosen.progress.steps, queries=chosen.progress.queries)
            run.save(SAMPLED, chosen.weights, {"mode": "sampled", "progress": progress.to_json()})
            return
    (run.path / SAMPLED).unlink(missing_ok=True)


def _glance(strategy: Strategy) -> Audit:
    return model_of(strategy.problem).auditor(strategy).glance()


def _may_count(found: Audit) -> bool:
    """Whether an audit can show a mode to be better. From samples, it must look accurate and leak under 1."""
    return found.exact or (found.accuracy >= found.problem.accuracy and found.leak < 1)


def _least_score(found: Audit) -> float:
    """The score at the unfavourable end of each confidence interval."""
    accuracy = found.accuracy if found.miss_bound is None else 1 - found.miss_bound
    return score_of(accuracy, found.leak_interval[1], found.problem)


def _greedy_score(best: Stored, settings: Settings) -> float:
    """The exact score if that is quick to find. Otherwise the history's, which may come from validation."""
    found = _glance(best.strategy(settings, sample=False))
    return found.score if found.exact else best.progress.score
