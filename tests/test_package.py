import ast
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = {"core": "src/privgym/core", "baselines": "baselines", "envs": "envs", "agents": "agents"}


NEEDS_TORCH = {"torch", "stable_baselines3", "sb3_contrib"}


def imports(files):
    """The first two parts of every name that the files import, at any depth."""
    names = set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_bytes()))):
        if isinstance(node, ast.Import):
            names |= {each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level
            names |= {f"{node.module}.{each.name}" for each in node.names}
    return {tuple(name.split(".")[:2]) for name in names}


@pytest.mark.parametrize("part", FOLDERS)
def test_each_part_imports_only_those_before_it(part):
    allowed = {("privgym", name) for name in list(FOLDERS)[: list(FOLDERS).index(part) + 1]}
    ours = {name for name in imports((ROOT / FOLDERS[part]).rglob("*.py")) if name[0] == "privgym"}
    assert ours and ours <= allowed


def test_only_the_agents_use_torch():
    files = {file.resolve() for top in ("src", *FOLDERS.values()) for file in (ROOT / top).rglob("*.py")}
    users = {file.parent.name for file in files if NEEDS_TORCH & {name[0] for name in imports([file])}}
    assert users == {"agents"}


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
    assert "privgym/agents/training.py" in packed
