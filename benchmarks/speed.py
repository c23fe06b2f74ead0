"""Measure each speed beside its peer in one run, on one core.

python benchmarks/speed.py [targets environments sweep share training walk start]
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc

os.environ["OMP_NUM_THREADS"] = "1"

import gymnasium as gym
from timing import row, run_parts, seconds, table, with_peak

import privgym
from privgym.envs.registration import env_class

IDS = [name for name in gym.registry if name.startswith("privgym/")]
CARTPOLE = "CartPole-v1"
TARGETS = {
    "privgym/RelativeSearch-v0": 0.5,
    "privgym/DiscreteSearch-v0": 0.5,
    "privgym/NoisySearch-v0": 0.2,
    "privgym/BudgetWorkload-v0": 0.1,
}
"""For vector forms of 1,024 copies with their default arguments, as multiples of CartPole's rate."""


def peak_megabytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def processor_seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def stepper(name, copies, **arguments):
    """A function that takes random steps, with resets, and the number of steps that it takes."""
    env = gym.make_vec(name, copies, **arguments) if copies else gym.make(name, **arguments)
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(280 if copies else 3000)]

    def steps():
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if not copies and (terminated or truncated):
                env.reset()

    return steps, len(actions) * (copies or 1)


def rates(copies, repeats=7, with_scripted=False, ids=IDS):
    """Steps a processor second: the best of several turns, which the environments take in rotation."""
    steppers = {name: stepper(name, copies) for name in (CARTPOLE, *ids)}
    for name in ids if with_scripted else ():
        if "adversary" in env_class(name).parameters():
            steppers[f"{name}, scripted"] = stepper(name, copies, adversary="truncated-proportional")
    turns = [
        {name: count / processor_seconds(steps) for name, (steps, count) in steppers.items()}
        for _ in range(repeats)
    ]
    return {name: max(turn[name] for turn in turns) for name in steppers}


def short(name):
    return name.removeprefix("privgym/")


def targets():
    found = rates(1024, ids=TARGETS)
    table("1,024 copies", "× CartPole", "target", "")
    for name, target in TARGETS.items():
        ratio = found[name] / found[CARTPOLE]
        row(short(name), f"{ratio:.3f}", target, "met" if ratio >= target else "missed")


def environments():
    many, one = rates(1024, with_scripted=True), rates(None, with_scripted=True)
    table("", "1,024 copies, steps/s", "× CartPole", "single, steps/s", "× CartPole")
    for name in many:
        row(
            short(name),
            *(
                cell
                for each in (many, one)
                for cell in (f"{each[name]:,.0f}", f"{each[name] / each[CARTPOLE]:.2f}")
            ),
        )


def sweep():
    table("copies", *(short(name).partition("-")[0] for name in (CARTPOLE, *IDS)))
    for copies in (1, 4, 16, 64, 256, 1024, 4096, 16384):
        row(f"{copies:,}", *(f"{rate / 1e6:.3g}" for rate in rates(copies, 3).values()))
    table("", "time, 10,240 copies / 1,024", "memory, the same")
    few, many = rates(1024, 3), rates(10240, 3)
    for name in few:
        sizes = []
        for copies in (1024, 10240):
            env = gym.make_vec(name, copies)
            action = env.action_space.sample()
            sizes.append(peak_megabytes(lambda: (env.reset(), env.step(action))))  # noqa: B023
        row(short(name), f"{10 * few[name] / many[name]:.1f}", f"{sizes[1] / sizes[0]:.1f}")


def share():
    """The time inside the vector environment's methods, as a share of the time of training."""
    from privgym.agents import NativeVecEnv, Settings, train

    inside = []

    def timed(method):
        def call(*arguments, **options):
            started = time.perf_counter()
            result = method(*arguments, **options)
            inside.append(time.perf_counter() - started)
            return result

        return call

    for name in ("step_wait", "reset", "env_method"):
        setattr(NativeVecEnv, name, timed(getattr(NativeVecEnv, name)))
    table("training", "steps a second", "share in the environment")
    problem = privgym.Problem()
    for name, settings in {
        "discrete, scripted": Settings.create(problem, "discrete", adversary="truncated-proportional"),
        "continuous, scripted": Settings.create(problem, "continuous", adversary="truncated-proportional"),
        "public": Settings.create(problem, "public"),
        "budget": Settings.create(None, "budget"),
        "relative, exact adversary": Settings.create(problem, "relative", queries=12),
        "discrete, exact adversary": Settings.create(problem, "discrete"),
    }.items():
        with tempfile.TemporaryDirectory() as folder:
            first = train(settings, folder, 1)[-1]  # It loads the kernels.
            inside.clear()
            last = train(settings, folder, first.steps + 200_000)[-1]
        spent = last.seconds - first.seconds
        row(name, f"{(last.steps - first.steps) / spent:,.0f}", f"{sum(inside) / spent:.1%}")


def training():
    """The model that `privgym train` builds, against a stock one with the same network and settings."""
    from privgym.agents import NativeVecEnv, Settings
    from privgym.agents.games.hyperparameters import default_algorithm
    from privgym.agents.training.algorithms import build_model

    table("environment", "steps a second", "stock", "ratio")
    for name in ("relative", "discrete", "continuous", "public", "budget"):
        settings = Settings.create(None if name == "budget" else privgym.Problem(), name)
        env = settings.make_env()
        scripted = {"adversary": "truncated-proportional"} if settings.adversary else {}
        models = []
        for changes in ({}, {"algorithm": default_algorithm(env)}):
            envs = NativeVecEnv(name, settings.hyperparameters["copies"], **settings.arguments | scripted)
            models.append(build_model(settings.hyperparameters | changes, env, envs, 0))
        best = [0, 0]
        for _ in range(4):
            for index, model in enumerate(models):
                started = time.process_time()
                model.learn(15_000)
                best[index] = max(best[index], model.num_timesteps / (time.process_time() - started))
        row(name, *(f"{each:,.0f}" for each in best), f"{best[0] / best[1]:.2f}")


WALK = """
import sys, time, privgym
agent = privgym.load_strategy("pretrained", privgym.Problem(sys.argv[1]))
privgym.audit("two-phase", privgym.Problem())
started = time.perf_counter()
found = privgym.audit(agent, certificate=False, effort=10**9)
assert "walk" in found.method
print(time.perf_counter() - started)
"""


def walk():
    table("ε", "walk, s", "peak memory of the process, MB", "every cell one by one, s", "ratio")
    for bits in (14, 17, 20):
        (walked, memory), slow = with_peak(WALK, f"2^-{bits}"), None
        if bits == 14:
            agent = privgym.load_strategy("pretrained", privgym.Problem("2^-14"))
            targets = [(cell + 0.5) / 2**14 for cell in range(2**14)]
            slow = seconds(lambda: [agent.run(lambda query, x=x: x >= query) for x in targets])  # noqa: B023
        row(
            f"2^-{bits}",
            f"{walked:.2f}",
            f"{memory:.0f}",
            *((f"{slow:.0f}", f"{slow / walked:.0f}") if slow else ("", "")),
        )


def start():
    commands = {
        "import gymnasium": ["-c", "import gymnasium"],
        "import privgym": ["-c", "import privgym"],
        "privgym --help": ["-m", "privgym", "--help"],
    }
    turns = [
        [
            seconds(lambda each=each: subprocess.check_output([sys.executable, *each]))
            for each in commands.values()
        ]
        for _ in range(15)
    ]
    best = [min(column) for column in zip(*turns, strict=True)]
    table("", "seconds", "× import gymnasium")
    for name, taken in zip(commands, best, strict=True):
        row(f"`{name}`", f"{taken:.3f}", f"{taken / best[0]:.2f}")


if __name__ == "__main__":
    run_parts(targets, environments, sweep, share, training, walk, start)
