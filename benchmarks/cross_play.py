"""Train an agent against each adversary, score it by each and by the audit, and print the table.

python benchmarks/cross_play.py [--seed S] [--steps N] [--out DIR]
"""

import argparse
from pathlib import Path

import torch

import privgym
from privgym.agents import Settings, attack, train
from privgym.agents.adversaries.by_name import LEARNED
from privgym.baselines import ADVERSARIES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=1_500_000)
    parser.add_argument("--out", type=Path, default=Path("runs/cross-play"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    columns = ["trained against", *ADVERSARIES, *LEARNED, "leak", "accuracy"]
    print(f"| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")
    for name in (*ADVERSARIES, "learned-counts", *LEARNED, "exact"):
        folder = arguments.out / f"{name}-{arguments.seed}"
        train(
            Settings.create(privgym.Problem(), "discrete", adversary=name, seed=arguments.seed),
            folder,
            arguments.steps,
        )
        agent = privgym.load_strategy(folder)
        attackers = [attack(agent, kind, seed=arguments.seed).adversary for kind in LEARNED.values()]
        found = privgym.audit(agent, adversaries=attackers)
        figures = (*found.adversaries.values(), found.leak, found.accuracy)
        print(f"| {name} | {' | '.join(f'{figure:.3f}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    main()
