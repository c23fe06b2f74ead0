"""Agents under three priors, beside the planner and Replicated Bisection on quantiles.

python benchmarks/priors.py [--seeds 0 1 2] [--env relative]
"""

import argparse
import tempfile
import time

import privgym
from privgym.agents import Settings, train, use_one_thread

PROBLEMS = (
    privgym.Problem(2, 20, 4, low=20, high=500, prior="lognorm:0.5,scale=100"),
    privgym.Problem("1/128", "1/32", 4, prior="beta:2,5"),
    privgym.Problem(1, 4, 3, low=0, high=100, prior="norm:50,15"),
)


def show(label: str, found: privgym.Audit, started: float) -> None:
    seconds = time.process_time() - started
    figures = f"{found.queries} queries, accuracy {found.accuracy:.6g}, leak {found.leak:.4f}"
    print(f"  {label}: {found.finding}, {figures}, {seconds:.1f} CPU-s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--env", default="relative")
    parser.add_argument("--steps", type=int, default=500_000)
    arguments = parser.parse_args()
    use_one_thread()
    for problem in PROBLEMS:
        print(problem)
        for name in ("replicated-quantiles", "planned"):
            started = time.process_time()
            show(name, privgym.audit(name, problem), started)
        for seed in arguments.seeds:
            started = time.process_time()
            with tempfile.TemporaryDirectory() as folder:
                history = train(Settings.create(problem, arguments.env, seed=seed), folder, arguments.steps)
                show(f"seed {seed}, {history[-1].steps:,} steps", privgym.audit(folder), started)


if __name__ == "__main__":
    main()
