"""Train both kinds of attacker on each scripted strategy and on planted leaks, and print a table.

python benchmarks/attacks.py [--seed S]
"""

import argparse
import sys
import time
from pathlib import Path

import torch

import privgym
from privgym.agents import PolicyAdversary, SequenceAdversary, attack

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import planted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    torch.set_num_threads(1)
    problem = privgym.Problem("1/256", "1/16", 4)
    sources = {name: name for name in privgym.baselines.STRATEGIES} | {
        "replicated, true part first": planted.replicated(problem, "order"),
        "replicated, stops at the true part": planted.replicated(problem, "stop"),
        "fixed queries, order alone leaks": planted.by_order,
        "fixed points, length alone leaks": planted.by_length,
    }
    print("| strategy | exact leak | learned-sequence | s | learned-policy | s |\n" + "|---" * 6 + "|")
    for name, source in sources.items():
        strategy = privgym.load_strategy(source, problem)
        cells = [name, f"{privgym.audit(strategy).leak:.3f}"]
        for kind in (SequenceAdversary, PolicyAdversary):
            started = time.monotonic()
            found = attack(strategy, kind, seed=seed)
            low, high = found.interval
            cells += [f"{found.success:.3f} ({low:.3f}–{high:.3f})", f"{time.monotonic() - started:.0f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
