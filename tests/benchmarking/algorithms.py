"""A user's algorithms, for the benchmark's tests. None needs Stable-Baselines3, and none learns."""

import os
import signal
import time
from pathlib import Path

import numpy as np

CELLS = 16


def _bracket_middle(observation):
    bracket = np.flatnonzero(observation[CELLS : 2 * CELLS])
    return int(bracket[0] + len(bracket) // 2)


def bisect(task):
    if task.env != "discrete":
        task.skip()
    print("this is no result")
    task.watch(_bracket_middle, task.make_env())


def sweep(task):
    """Bisects for its first 100 steps, and then asks every point in turn."""
    env = task.make_env()
    task.watch(
        lambda seen: _bracket_middle(seen) if task.steps_taken < 100 else int(seen[1:CELLS].sum()) + 1, env
    )
    while True:
        env.reset()
        while not env.step(1)[2]:
            pass


def broken(task):
    raise ValueError("<script>document.title = 'taken'</script>")


def crash(task):
    os.kill(os.getpid(), signal.SIGKILL)


def spoils(task):
    """Fails with the ids of its process and its parent, and what an earlier job left in NumPy."""
    left = getattr(np, "left_behind", None)
    np.left_behind = task.seed
    raise ValueError(f"{os.getpid()} {os.getppid()} {left}")


def stall(task):
    """With seed 1, the first try leaves the ids of its process and its parent, and waits."""
    mark = Path(os.environ["STALL_FILE"])
    if task.seed == 1 and not mark.exists():
        mark.with_suffix(".new").write_text(f"{os.getpid()} {os.getppid()}")
        mark.with_suffix(".new").rename(mark)
        time.sleep(600)
    task.watch(_bracket_middle, task.make_env())
