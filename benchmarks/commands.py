"""Time the documented commands, and the same from Python, on a small input and on a larger one.

python benchmarks/commands.py [--against CHECKOUT] [WORD...]

With words, only the commands that have one of them, and those that share their run. With --against, the same
commands run from that other checkout of privgym too, by turns. Times are processor seconds of the whole
process and its workers, start-up included.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import row, table

PRICES = "--range 20 500 --delta 20 --level 4 --prior lognorm:0.5,scale=100"
PROBLEM = "problem=privgym.Problem({})"
FINE = PROBLEM.format('"2^-32", "1/640", 40')


def python(code):
    return f"-c 'import privgym; {code}'"


def piece_run(options):
    """Train in the piece game, and then use that run in each way."""
    return [
        f"-m privgym train --env pieces {options} --out run",
        python('print(privgym.audit("run").explain())'),
        "-m privgym compare run",
        "-m privgym report run",
    ]


SINGLE = [
    *(f"-m privgym train --epsilon {each}" for each in ("1/64", "1/640")),
    "-m privgym train --epsilon 2^-12 --delta 1/128 --level 64",
    *(f"-m privgym train --queries least --epsilon {each}" for each in ("1/64", "2^-12")),
    *(f"-m privgym compare --epsilon {each}" for each in ("1/64", "1/640")),
    *(f"-m privgym compare --noise 0.1 --epsilon {each}" for each in ("1/64", "1/640")),
    *(f"-m privgym compare --env budget --episodes {each}" for each in (200, 2000)),
    *(f"-m privgym sweep --vary level --epsilon {each}" for each in ("1/64", "1/640")),
    "-m privgym sweep --train --seeds 0,1,2 --values 1/64,1/256",
    python('print(privgym.train_sweep(values=["1/64"], seeds=[0]))'),
    *(f"-m privgym search price.json {PRICES} --epsilon {each}" for each in (2, 0.2)),
    *(
        python(f'print(privgym.{name}("two-phase", {PROBLEM.format(each)}))')
        for name in ("audit", "compare")
        for each in ('"1/64"', '"1/640"')
    ),
    *(
        python(f"print(privgym.audit({arguments}, {problem}){then})")
        for arguments, then in (('"planned-with-coins"', ""), ('"guessing-bisection"', ".explain()"))
        for problem in (PROBLEM.format('"1/100", "1/20", 3'), FINE)
    ),
    python(f'privgym.report("two-phase", {PROBLEM.format("noise=0.1")})'),
    python(f'privgym.report("planned", {FINE})'),
]
SEQUENCES = [
    piece_run("--epsilon 1/64"),
    piece_run("--epsilon 2^-40 --steps 600"),
    *([command] for command in SINGLE),
]
"""Each has a new folder, in which its commands run one after another."""


def processor_seconds(commands, checkout=None):
    """Run Python with each of these arguments, and yield its time. A command that fails gives NaN."""
    variables = (
        os.environ | {"OMP_NUM_THREADS": "1"} | ({"PYTHONPATH": str(checkout / "src")} if checkout else {})
    )
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory() as folder:
        for command in commands:
            process = subprocess.Popen(
                [sys.executable, *shlex.split(command)], cwd=folder, env=variables, **quiet
            )
            _, status, usage = os.wait4(process.pid, 0)
            yield float("nan") if status else usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=lambda path: Path(path).resolve())
    parser.add_argument("words", nargs="*")
    options = parser.parse_args()
    table("command", "s", *(["the other checkout, s", "times faster"] if options.against else []))
    checkouts = [None, options.against] if options.against else [None]
    for commands in SEQUENCES:
        if options.words and not any(word in command for word in options.words for command in commands):
            continue
        timings = (processor_seconds(commands, checkout) for checkout in checkouts)
        for command, ours, *theirs in zip(commands, *timings, strict=True):
            shown = command.removeprefix("-m ").removeprefix("-c 'import privgym; ").removesuffix("'")
            shown += " (the run above)" * (command != commands[0])
            figures = ours, *theirs, *(each / ours for each in theirs)
            row(f"`{shown}`", *(f"{each:.1f}".replace("nan", "fails") for each in figures))


if __name__ == "__main__":
    main()
