"""Run `privgym train` from nothing on several seeds, and print one table row for each.

python benchmarks/training.py --seeds 0 1 2 -- --epsilon 1/128

With --sbx, compare its steps a second on the public game with those of SBX's PPO, on one core. That needs
Linux, and `pip install sbx-rl`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from statistics import median

from timing import row, table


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


def against_sbx(seeds: list[int], epsilon: str, steps: int = 150_000) -> None:
    """Both get the same network, settings and vector environment, and take turns on each seed.

    Ours is all of `train`, with its evaluations and checkpoints. SBX's is `learn` alone, once compiled.
    """
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    import jax
    import sbx

    import privgym
    from privgym.agents import NativeVecEnv, Settings, train, use_one_thread

    use_one_thread()
    problem = privgym.Problem(epsilon)
    usual = Settings.create(problem, "public", queries=privgym.audit("two-phase", problem).queries - 1)
    tuned = usual.hyperparameters  # With one query fewer than two-phase's, no pass ends the run early.
    theirs = sbx.PPO(
        "MlpPolicy",
        NativeVecEnv("public", tuned["copies"], **usual.arguments),
        n_steps=tuned["rollout_steps"],
        batch_size=tuned["copies"] * tuned["rollout_steps"] // tuned["minibatches"],
        gamma=1,
        ent_coef=tuned["entropy_bonus"][0],
        policy_kwargs={"net_arch": tuned["layers"], "activation_fn": jax.nn.relu},
        **{name: tuned[name] for name in ("n_epochs", "learning_rate", "gae_lambda")},
    ).learn(20_000)
    with tempfile.TemporaryDirectory() as folder:
        train(usual, folder, 20_000)  # It loads the kernels.

    table("seed", "privgym train, steps a CPU second", "SBX's PPO", "ratio")
    ratios = []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            started = time.process_time()
            ours = train(replace(usual, seed=seed), folder, steps)[-1].steps / (time.process_time() - started)
        started = time.process_time()
        rival = theirs.learn(steps).num_timesteps / (time.process_time() - started)
        ratios.append(ours / rival)
        row(seed, f"{ours:,.0f}", f"{rival:,.0f}", f"{ours / rival:.2f}")
    print(f"\nThe median ratio is {median(ratios):.2f}, and the target is 1.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(10)))
    parser.add_argument("options", nargs="*", help="passed to `privgym train`, after --")
    parser.add_argument("--sbx", nargs="?", const="1/1024", metavar="EPSILON", help="compare with SBX")
    arguments = parser.parse_args()
    if arguments.sbx:
        against_sbx(arguments.seeds, arguments.sbx)
        return
    print(
        "| seed | queries | accuracy | leak | steps | training, s | whole command, CPU s | peak memory, MB |"
    )
    print("|---" * 8 + "|")
    for seed in arguments.seeds:
        print(measure(arguments.options, seed), flush=True)


if __name__ == "__main__":
    main()
