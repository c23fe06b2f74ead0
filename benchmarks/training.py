"""Run `privgym train` from nothing on several seeds, and print one table row for each.

python benchmarks/training.py --seeds 0 1 2 -- --epsilon 1/128
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile


def measure(options: list[str], seed: int) -> str:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-m", "privgym", "train", "--json", "--out", folder, f"--seed={seed}"]
        with subprocess.Popen(command + options, stdout=subprocess.PIPE, stderr=log) as process:
            assert process.stdout is not None
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        seconds = usage.ru_utime + usage.ru_stime
        if status:
            log.seek(0)
            sys.exit(log.read())
    result = json.loads(output)
    agent = result["rows"][0]
    return (
        f"| {seed} | {agent['queries']} | {agent['accuracy']:.4g} | {agent['leak']:.4g} "
        f"| {result['steps']:,} | {result['seconds']:.0f} | {seconds:.1f} | {usage.ru_maxrss / 1024:.0f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(10)))
    parser.add_argument("options", nargs="*", help="passed to `privgym train`, after --")
    arguments = parser.parse_args()
    print(
        "| seed | queries | accuracy | leak | steps | training, s | whole command, CPU s | peak memory, MB |"
    )
    print("|---" * 8 + "|")
    for seed in arguments.seeds:
        print(measure(arguments.options, seed), flush=True)


if __name__ == "__main__":
    main()
