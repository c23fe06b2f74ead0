"""Measure training on the relative environment, and how often untrained policies pass.

python benchmarks/relative.py [reference learned untrained]
"""

import tempfile
from functools import partial

import numpy as np
from timing import row, run_parts, table

import privgym
from privgym.agents import Settings, train, use_one_thread
from privgym.auditing.auditor import Auditor
from privgym.baselines.search.models import least_queries, two_phase_queries
from privgym.baselines.search.reference import REFERENCE, at_fine_epsilon
from privgym.envs import make_unwrapped

UNTRAINED = 2000


def trained(problem, **choices):
    """The queries of a new agent, or "fails" if the audit does not pass it, and the seconds of training."""
    with tempfile.TemporaryDirectory() as folder:
        history = train(Settings.create(problem, "relative", **choices), folder)
        found = privgym.audit(folder, samples=1)
    return found.queries if found.passed else "fails", f"{history[-1].seconds:.1f}"


def reference():
    """Each row has two seeds of its own: its number, and that plus 24."""
    columns = "lower bound", "two-phase", "agent", "s"
    table("ε", "δ", "L", *columns, *(f"{each} at 2⁻³²" for each in columns))
    for number, problem in enumerate(REFERENCE):
        cells = []
        for each, seed in ((problem, number), (at_fine_epsilon(problem), number + len(REFERENCE))):
            cells += [least_queries(each), two_phase_queries(each), *trained(each, seed=seed)]
        row(problem.epsilon, problem.delta, problem.level, *cells)


def learned():
    table("problem", "seed", "queries", "training, s")
    for problem in (privgym.Problem("1/100", "1/10", 3), privgym.Problem()):
        for seed in range(5):
            row(problem, seed, *trained(problem, adversary="learned", seed=seed))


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
    run_parts(reference, learned, untrained)
