import ast
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = {"core": "src/privgym/core", "baselines": "baselines", "envs": "envs", "agents": "agents"}


@pytest.mark.parametrize("part", FOLDERS)
def test_each_part_imports_only_those_before_it(part):
    allowed = {f"privgym.{name}" for name in list(FOLDERS)[: list(FOLDERS).index(part) + 1]}
    imported = set()
    for file in (ROOT / FOLDERS[part]).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported |= {getattr(node, "module", None) or each.name for each in node.names}
    ours = {".".join(name.split(".")[:2]) for name in imported if name.startswith("privgym")}
    assert ours and ours <= allowed
    assert ("torch" in imported) == (part == "agents")


def test_the_top_level_leaves_torch_to_the_agents():
    files = list((ROOT / "src/privgym").glob("*.py"))
    assert files and not [file for file in files if b"import torch\n" in file.read_bytes()]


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
