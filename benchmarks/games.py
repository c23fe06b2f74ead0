"""Train in each game but the piece game as `privgym train` would, and count the runs that the audit passes.

python benchmarks/games.py [relative levels others untrained]

Seconds are processor seconds of training, on one thread.
"""

import statistics
import tempfile
import time
from functools import partial

import numpy as np
from timing import row, run_parts, table

import privgym
from privgym import Problem
from privgym.agents import Settings, train, use_one_thread
from privgym.auditing.auditor import Auditor
from privgym.baselines.search.reference import REFERENCE, at_fine_epsilon
from privgym.envs import make_unwrapped

FINE = Problem("2^-32")
LARGE_LEVELS = (Problem("1/1024", "1/64", 20), Problem("1/1024", "1/64", 32), Problem("1/1024", "1/128", 64))
UNTRAINED = 2000


def trained(settings):
    """The audit of a new agent, and the seconds that its training took."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        train(settings, folder)
        seconds = time.process_time() - started
        return privgym.audit(folder), seconds


def heading():
    table("game and problem", "seeds", "pass", "queries", "median s", "most s", "the runs that fail")


def summarize(title, problems, env=None, first_seed=0, **choices):
    """One row for a run on each of the problems. Each run has a seed of its own."""
    seeds = range(first_seed, first_seed + len(problems))
    runs = [
        trained(Settings.create(problem, env, seed=seed, **choices))
        for problem, seed in zip(problems, seeds, strict=True)
    ]
    audits, seconds = zip(*runs, strict=True)
    failures = [f"accuracy {each.accuracy:.3f}, leak {each.leak:.4f}" for each in audits if not each.passed]
    queries = [each.queries for each in audits]
    row(
        title,
        f"{seeds[0]} to {seeds[-1]}",
        f"{len(runs) - len(failures)} of {len(runs)}",
        f"{sum(queries):,} in all" if len(set(problems)) > 1 else ", ".join(map(str, sorted(set(queries)))),
        f"{statistics.median(seconds):.1f}",
        f"{max(seconds):.1f}",
        "; ".join(failures),
    )


def relative():
    trained(Settings.create(Problem()))  # It loads the kernels.
    heading()
    summarize("the default problem", [Problem()] * 20)
    summarize("the same, against `learned` alone", [Problem()] * 5, adversary="learned")
    for title, problems, first_seed in (
        ("the reference problems", REFERENCE, 0),
        ("the same at ε = 2⁻³²", [*map(at_fine_epsilon, REFERENCE)], len(REFERENCE)),
    ):
        summarize(title, problems, first_seed=first_seed)
        rules = [privgym.audit("one-line-rule", problem) for problem in problems]
        passes, queries = sum(each.passed for each in rules), sum(each.queries for each in rules)
        row("`one-line-rule` on those", "", f"{passes} of {len(rules)}", f"{queries:,} in all", "", "", "")


def levels():
    heading()
    for problem in LARGE_LEVELS:
        summarize(problem, [problem] * 2, first_seed=10)


def others():
    heading()
    summarize("the grid", [Problem()] * 3, "discrete")
    summarize("public, at ε = 2⁻³²", [FINE] * 3, "public")
    summarize("`--watched 0.1`", [Problem(watched=0.1)] * 3, "discrete", queries=12)
    summarize("two dimensions", [Problem("1/16", "1/8", 4, dimensions=2)] * 3, "multi")
    summarize("`--noise 0.1`", [Problem(noise=0.1)] * 3, "noisy", queries=99)
    summarize("continuous", [Problem()], "continuous")


def linear(weights, observation, mask):
    return np.where(True if mask is None else mask, weights @ observation, -np.inf).argmax()


def untrained():
    """Linear policies with standard normal weights, on each environment's default problem."""
    table("environment", f"pass, of {UNTRAINED:,}")
    for name in ("relative", "public"):
        env = make_unwrapped(name)
        shape = (UNTRAINED, env.action_space.n, *env.observation_space.shape)
        policies = (partial(linear, weights) for weights in np.random.default_rng(0).normal(size=shape))
        proofs = (Auditor(env.as_strategy("linear", policy)).certificate() for policy in policies)
        row(name, sum(bool(proof and proof.passed) for proof in proofs))


if __name__ == "__main__":
    use_one_thread()
    run_parts(relative, levels, others, untrained)
