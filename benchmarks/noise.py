"""Xu's question: is probabilistic bisection still private when it is replicated, and at how many queries?

python benchmarks/noise.py
"""

from timing import row, table

import privgym

NAMES = (
    "replicated-probabilistic-bisection",
    "two-stage-probabilistic-bisection",
    "replicated-bisection",
    "two-phase",
)

if __name__ == "__main__":
    table("noise", "strategy", "queries", "accuracy", "leak", "bounds on the leak", "verdict")
    for noise in (0.05, 0.1, 0.2):
        for name in NAMES:
            found = privgym.audit(name, privgym.Problem("1/128", "1/16", 4, noise=noise))
            interval = "exact" if found.exact else "{:.4f} to {:.4f}".format(*found.leak_interval)
            verdict = found.verdict.removesuffix(" (statistical)")
            row(
                noise,
                f"`{name}`",
                found.queries,
                f"{found.accuracy:.3f}",
                f"{found.leak:.4f}",
                interval,
                verdict,
            )
