"""Train an agent on the grid against each adversary, and set their successes beside its leak.

python benchmarks/cross_play.py [--seed S] [--steps N] [ADVERSARY...]
"""

import argparse
import tempfile

from timing import row, table

import privgym
from privgym.agents import Settings, train, use_one_thread
from privgym.baselines import ADVERSARIES

USUAL = ("last-query", "truncated-proportional", "learned-counts", "learned-policy", "exact")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adversaries", nargs="*", default=USUAL)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=1_500_000)
    arguments = parser.parse_args()
    use_one_thread()
    table("trained against", "the best scripted adversary's success", "leak", "accuracy")
    for name in arguments.adversaries:
        settings = Settings.create(privgym.Problem(), "discrete", adversary=name, seed=arguments.seed)
        with tempfile.TemporaryDirectory() as folder:
            train(settings, folder, arguments.steps)
            found = privgym.audit(folder)
        scripted = max(found.adversaries[each] for each in ADVERSARIES)
        row(f"`{name}`", *(f"{each:.3f}" for each in (scripted, found.leak, found.accuracy)))


if __name__ == "__main__":
    main()
