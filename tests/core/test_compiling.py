"""Kernels and their cache, each time in a fresh process."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import privgym

EPISODES = """
import json, warnings, gymnasium as gym, privgym
warnings.simplefilter("error", RuntimeWarning)
played = []
cases = [(name, {}) for name in privgym.envs.IDS.values()]
cases += [("privgym/NoisySearch-v0", {"view": "public"}), ("privgym/DiscreteSearch-v0", {"watched": 0.5})]
cases += [("privgym/DiscreteSearch-v0", {"adversary": name}) for name in privgym.baselines.ADVERSARIES]
for name, arguments in cases:
    envs = gym.make_vec(name, 3, **arguments)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    for _ in range(100):
        observations, rewards, _, _, infos = envs.step(envs.action_space.sample())
        masks = envs.batch.masks()
        played += [observations.sum().item(), *rewards, sum(each.sum() for each in infos.values())]
        played.append(0 if masks is None else int(masks.sum()))
print(json.dumps([*played, privgym.audit("pretrained", privgym.Problem()).leak]))
"""
KERNEL = """
import sys, numpy as np
from privgym.envs.batch import _all_below
results = [bool(_all_below(np.array([1, 300], kind), 200)) for kind in sys.argv[1:]]
print(results, _all_below._dispatcher.stats.cache_hits.total())
"""
KINDS = ("int16", "int32", "int64", "float32", "float64")


def python(code, *arguments, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def printed(process):
    out = process.communicate(timeout=300)[0]
    assert process.returncode == 0
    return out.strip()


def test_without_the_compiler_the_episodes_are_the_same():
    """The kernels are those that users get, even if the other tests have bounds checks on."""
    plain, compiled = (python(EPISODES, NUMBA_DISABLE_JIT=off, NUMBA_BOUNDSCHECK=0) for off in (1, 0))
    np.testing.assert_allclose(json.loads(printed(plain)), json.loads(printed(compiled)), 1e-5, 1e-7)


def test_processes_that_compile_at_once_each_leave_their_own_code(tmp_path):
    """They meet before they save, and dawdle between reading the cache's index and writing it."""
    racing = f"""
import os, time, numba.core.caching as caching
from privgym.core.kernel_cache import _SafeCache
save, save_index = _SafeCache.save_overload, caching.IndexDataCacheFile._save_index
def meet(*arguments):
    open(f"{tmp_path}/ready/{{os.getpid()}}", "w").close()
    while len(os.listdir("{tmp_path}/ready")) < {len(KINDS)}:
        time.sleep(0.01)
    save(*arguments)
_SafeCache.save_overload = meet
caching.IndexDataCacheFile._save_index = lambda *arguments: (time.sleep(0.2), save_index(*arguments))
"""
    (tmp_path / "ready").mkdir()
    processes = [python(racing + KERNEL, kind, NUMBA_CACHE_DIR=tmp_path) for kind in KINDS]
    assert [printed(each) for each in processes] == ["[False] 0"] * len(KINDS)
    assert printed(python(KERNEL, *KINDS, NUMBA_CACHE_DIR=tmp_path)) == f"{[False] * len(KINDS)} {len(KINDS)}"


def test_a_cache_that_is_full_or_damaged_stops_nothing_and_heals(tmp_path):
    def hits(prefix=""):
        return printed(python(prefix + KERNEL, "int64", NUMBA_CACHE_DIR=tmp_path)).removeprefix("[False] ")

    assert hits("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))") == "0"
    assert not list(tmp_path.rglob("*.nbc")) and (hits(), hits()) == ("0", "1")
    for pattern in ("*.nbc", "*.nbi"):
        (file,) = tmp_path.rglob(pattern)
        file.write_bytes(file.read_bytes()[:50])
        assert (hits(), hits()) == ("0", "1")


def test_bounds_checks_are_not_lost_to_a_warm_cache(tmp_path):
    code = """
import numpy as np
from privgym.envs.search.rules import _narrow
room = np.zeros((2, 4))
try:
    _narrow(np.zeros(2), np.ones(2), np.ones(2), np.ones(2, bool), room[:, :1])
except IndexError:
    print("caught")
"""
    runs = [printed(python(code, NUMBA_CACHE_DIR=tmp_path, NUMBA_BOUNDSCHECK=on)) for on in (0, 1)]
    assert runs == ["", "caught"]


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    package = shutil.copytree(
        Path(privgym.__file__).parent, tmp_path / "privgym", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in [package, *(each for each in package.iterdir() if each.is_dir())]:
        (folder / "__pycache__").touch()  # A file in the folder's place stops even root.
    (tmp_path / "home").touch()
    code = (
        "import privgym, gymnasium as g; g.make('privgym/DiscreteSearch-v0').reset(); print(privgym.__file__)"
    )
    places = {
        "PYTHONPATH": str(tmp_path),
        "HOME": str(tmp_path / "home"),
        "XDG_CACHE_HOME": str(tmp_path / "home"),
    }
    assert str(package) in subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | places, text=True
    )
