"""Time the documented commands, and the same from Python, on a small input and on a larger one.

python benchmarks/commands.py [--against CHECKOUT] [WORD...]

With words, only the rows whose command has one of them. With --against, the same commands run from that other
checkout of privgym too, by turns. Times are processor seconds of the whole process, start-up included.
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
REPORT = "-c 'import privgym; privgym.report(\"{}\", problem=privgym.Problem({}))'"
AUDIT = '-c \'import privgym; print(privgym.{}("two-phase", problem=privgym.Problem("{}")))\''
COMMANDS = [
    *(f"-m privgym train --epsilon {each}" for each in ("1/64", "1/640")),
    *(f"-m privgym compare --epsilon {each}" for each in ("1/64", "1/640")),
    *(f"-m privgym compare --noise 0.1 --epsilon {each}" for each in ("1/64", "1/640")),
    *(f"-m privgym compare --env budget --episodes {each}" for each in (500, 5000)),
    *(f"-m privgym sweep --vary level --epsilon {each}" for each in ("1/64", "1/640")),
    *(f"-m privgym search price.json {PRICES} --epsilon {each}" for each in (2, 0.2)),
    *(AUDIT.format(name, each) for name in ("audit", "compare") for each in ("1/64", "1/640")),
    REPORT.format("two-phase", "noise=0.1"),
    REPORT.format("planned", '"2^-32", "1/640", 40'),
]


def processor_seconds(command, checkout=None):
    """Run Python with these arguments in a new folder. A command that fails gives NaN."""
    variables = (
        os.environ | {"OMP_NUM_THREADS": "1"} | ({"PYTHONPATH": str(checkout / "src")} if checkout else {})
    )
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory() as folder:
        process = subprocess.Popen(
            [sys.executable, *shlex.split(command)], cwd=folder, env=variables, **quiet
        )
        _, status, usage = os.wait4(process.pid, 0)
    return float("nan") if status else usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=lambda path: Path(path).resolve())
    parser.add_argument("words", nargs="*")
    options = parser.parse_args()
    table("command", "s", *(["the other checkout, s", "times faster"] if options.against else []))
    for command in COMMANDS:
        if not options.words or any(word in command for word in options.words):
            ours = processor_seconds(command)
            theirs = [processor_seconds(command, options.against)] if options.against else []
            shown = command.removeprefix("-m ").removeprefix("-c 'import privgym; ").removesuffix("'")
            figures = ours, *theirs, *(each / ours for each in theirs)
            row(f"`{shown}`", *(f"{each:.1f}".replace("nan", "fails") for each in figures))


if __name__ == "__main__":
    main()
