import ast
import graphlib
import pkgutil
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from privgym.auditing import hidden_state

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "src/privgym"  # Its links lead to envs/, agents/ and baselines/.
NEEDS_TORCH = {"torch", "stable_baselines3", "sb3_contrib"}
REFERENCE = re.compile(r"(privgym(?:\.\w+)+)(:[\w.]*)?")

# Each part may import itself, the parts that it names, and whatever those may import.
MAY_IMPORT = {
    "core": [],
    "search": ["core"],
    "auditing": ["search"],
    "baselines.bounds": ["search"],
    "baselines.search": ["auditing", "baselines.bounds"],
    "mining": ["core"],
    "baselines.estimators": ["mining"],
    "baselines.statistics": ["mining"],
    "envs.batch": ["search"],
    "envs.rendering": ["core"],
    "envs.single": ["envs.batch", "envs.rendering"],
    "envs.budget": ["mining", "envs.single"],
    "baselines.allocation": ["envs.budget"],
    "baselines": ["baselines.search"],
    "envs": ["baselines", "envs.budget"],
    "agents": ["envs", "baselines.allocation"],
    "": ["agents"],  # The public functions.
    "benchmarking": [""],
    "reporting": ["benchmarking"],
    "api.publishing": ["reporting"],
    "api.trained_sweeps": ["benchmarking"],
    "commands": ["api.publishing", "api.trained_sweeps"],
    "cli": ["commands"],
    "__init__": ["api.publishing", "api.trained_sweeps"],
    "__main__": ["cli"],
}


def modules():
    """The file of each module, by its name inside the package."""
    folders = {"": PACKAGE} | {f"{name}/": ROOT / name for name in ("agents", "baselines", "envs")}
    names = {
        (prefix + file.relative_to(folder).as_posix()).removesuffix(".py").removesuffix("/__init__"): file
        for prefix, folder in folders.items()
        for file in folder.rglob("*.py")
    }
    return {name.replace("/", "."): file for name, file in names.items()}


def imports(file):
    """Every name that the file imports, at any depth, or that it gives in a string as "module:name"."""
    names = set()
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Constant) and (named := REFERENCE.fullmatch(str(node.value))):
            names.add(named[1])
        elif isinstance(node, ast.Import):
            names |= {each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level
            names |= {f"{node.module}.{each.name}" for each in node.names}
    return names


def longest_prefix(name, known):
    return max((each for each in known if f"{name}.".startswith(f"{each}.")), key=len, default="")


@pytest.fixture(scope="module")
def graph():
    known = modules()
    return {
        module: {
            longest_prefix(name.removeprefix("privgym."), known) or "__init__"
            for name in imports(file)
            if name.startswith("privgym")
        }
        for module, file in known.items()
    }


def below(part):
    return {part}.union(*map(below, MAY_IMPORT[part]))


def test_imports_run_one_way(graph):
    assert len(graph) > 100
    part = {module: longest_prefix(module, MAY_IMPORT) for module in graph}
    assert not [
        (module, other)
        for module in graph
        for other in graph[module]
        if part[other] not in below(part[module])
    ]
    assert "search" not in below("mining") and "mining" not in below("baselines.search")
    for module, others in graph.items():  # The environments share a base, but not their subjects.
        subjects = {part[other] for other in others} & {"search", "mining"}
        if module.count(".") > 1 and module.startswith("envs."):
            assert subjects <= {"mining" if part[module] == "envs.budget" else "search"}, module


def test_no_module_imports_itself_through_others(graph):
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)


def test_a_module_that_is_named_in_a_string_counts_as_imported(tmp_path):
    file = tmp_path / "hidden.py"
    file.write_text('load("privgym.a.b:C"), load(f"privgym.d:{name}"), print("see privgym.e for more")')
    assert imports(file) == {"privgym.a.b", "privgym.d"}


def test_the_games_hold_no_files_on_training_and_their_table_needs_no_torch():
    assert not list((ROOT / "envs").rglob("*.toml"))
    code = "import sys, privgym.cli, privgym.agents.games.hyperparameters; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_only_the_agents_use_torch():
    users = {
        module
        for module, file in modules().items()
        if NEEDS_TORCH & {name.split(".")[0] for name in imports(file)}
    }
    assert {module.split(".")[0] for module in users} == {"agents"}


def test_the_wheel_has_every_source_file_under_one_name(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info")
    )
    subprocess.run(
        [sys.executable, "-m", "build", "-nw", "-o", tmp_path, source], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    package = shutil.copytree(
        ROOT / "src/privgym", tmp_path / "privgym", ignore=shutil.ignore_patterns("__pycache__")
    )
    assert packed == {file.relative_to(tmp_path).as_posix() for file in package.rglob("*") if file.is_file()}
    assert "privgym/agents/training/loop.py" in packed


def test_every_class_that_is_known_by_name_exists():
    groups = hidden_state._GENERATORS, hidden_state._ENVIRONMENTS, hidden_state._IGNORED
    for name in set().union(*groups, {hidden_state._SPACE, hidden_state._STRATEGY, hidden_state._TENSOR}):
        kind = pkgutil.resolve_name(name)
        assert f"{kind.__module__}.{kind.__name__}" == name
