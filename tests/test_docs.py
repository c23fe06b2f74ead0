import re
import shlex
import shutil
from importlib.metadata import version
from pathlib import Path

import jupytext
import pytest
import typer
import yaml
from nbclient import NotebookClient

import privgym
from privgym.cli import app
from privgym.core.tables.reading import flights_file

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = [page for page in PAGES if page.name != "CONTRIBUTING.md"]  # test_extending.py runs that one.
TUTORIAL = ROOT / "docs/tutorial.md"
SLOW = re.compile("--env budget|train --env workload|--noise|--adversary learned|^benchmark|--train")


def examples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in MANUAL if examples(page) and page != TUTORIAL], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in examples(page):
        exec(example, names)
        check_promises(example, capsys.readouterr().out)


def check_promises(example, printed):
    for promised in re.findall(r"^print\(.*# (.*) \.\.\.$", example, re.MULTILINE):
        assert promised in printed


def test_the_notebook_is_the_tutorial_and_runs(tmp_path):
    notebook = jupytext.read(TUTORIAL.with_suffix(".ipynb"))
    assert [cell.source for cell in notebook.cells] == [cell.source for cell in jupytext.read(TUTORIAL).cells]
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            check_promises(cell.source, "".join(output.get("text", "") for output in cell.outputs))
    assert (tmp_path / "queries.png").is_file()


def commands(page):
    lines = (line for block in examples(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("privgym ")]


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    """What the manual's commands take for granted."""
    folder = tmp_path_factory.mktemp("user")
    with flights_file() as path:
        shutil.copy(path, folder / "flights.csv")
    shutil.copy(ROOT / "docs/flights-questions.csv", folder)
    (folder / "people.csv").write_text("age\n" + "30\n40\n" * 20_000)
    (folder / "my_file.py").write_text(examples(ROOT / "README.md")[-1])
    return folder


@pytest.mark.parametrize("page", [page for page in MANUAL if commands(page)], ids=lambda page: page.name)
def test_the_commands_run(page, cli, users_files):
    shutil.copytree(users_files, ".", dirs_exist_ok=True)
    for name, *arguments in commands(page):
        if SLOW.search(" ".join([name, *arguments])):
            typer.main.get_command(app).commands[name].make_context(name, arguments)
            continue
        if name == "compare" and "runs/mine" in arguments:
            cli("train", "--steps", 1, "--out", "runs/mine")
        status, _, error = cli(name, *arguments, *(["--steps", 1] if name == "train" else []))
        assert status == 0, error


def test_the_manuals_algorithm_runs_on_the_manuals_suite(cli):
    Path("mine.py").write_text(examples(ROOT / "docs/benchmark.md")[0])
    Path("mine.toml").write_text(examples(ROOT / "docs/formats.md", "toml")[0].replace("[0, 1]", "[0]"))
    found = privgym.benchmark("mine.toml", algorithms=["mine.py:a2c"], only=True)
    assert [(row["algorithm"], row["status"]) for row in found["runs"]] == [("a2c", "done")]
    assert found["runs"][0]["steps"] > 0 and Path(found["report"]).is_file()


def test_the_readme_trains_audits_and_reports_in_under_25_lines():
    script = examples(ROOT / "README.md")[0]
    assert len(script.splitlines()) < 25 and all(
        each in script for each in (".learn(", ".audit(", ".report(")
    )


def test_the_citation_names_this_version():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_bytes())
    assert citation["version"] == version("privgym")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]+)(?:#([^)]+))?\)", page.read_text("utf-8")):
        target = page.parent / file
        assert target.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
