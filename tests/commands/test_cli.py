import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

import privgym
from privgym.figures import episode_figure, queries_figure

SMALL = ("--epsilon", "2^-3", "--delta", "0.25", "--level", 2, "--steps", 50_000)
STORED = Path(__file__).parents[1] / "data" / "run-v1"
BASELINES = [
    "bisection",
    "replicated-bisection",
    "two-phase",
    "opportunistic",
    "guessing-bisection",
    "dense",
    "planned",
    "planned-with-coins",
]


def test_train_finds_a_private_agent_and_a_second_call_only_reports(cli):
    status, out, err = cli("train", *SMALL, "--json")
    result = json.loads(out)
    agent, sampled, *baselines = result["rows"]
    assert (result["mode"], sampled["strategy"], sampled["mode"]) == ("greedy", "its sampled mode", "sampled")
    assert status == 0 and result["passed"] and "The agent is accurate and private" in err
    assert (agent["queries"], agent["accuracy"], agent["leak"], agent["private"]) == (4, 1, 0.5, True)
    assert "relative moves" in agent["description"]
    assert [row["strategy"] for row in baselines] == [*BASELINES, "one-line-rule"]
    assert all(imread(picture).std() > 0.05 for picture in result["pictures"])

    status, out, _ = cli("train", *SMALL)
    assert status == 0 and f"This run has {result['steps']:,} steps" in out
    assert json.loads(cli("train", *SMALL, "--seed", 1, "--steps", 1, "--json")[1])["run"] != result["run"]


def test_a_stored_run_is_taken_up_with_its_own_hyperparameters_and_no_other_settings(cli):
    shutil.copytree(STORED, "stored")
    command = ("train", "--epsilon", "1/16", "--delta", "1/8", "--level", 2, "--out", "stored")
    status, out, _ = cli(*command)
    assert status == 0 and "This run has" in out
    status, _, err = cli(*command, "--queries", 6)
    assert status == 2 and "queries is 5 there and 6 here" in err


def test_an_option_of_the_grid_selects_it_and_a_hopeless_run_is_told_where_to_go(cli):
    problem = ("--epsilon", "1/100", "--delta", "1/10", "--level", 3)
    status, out, _ = cli("train", *problem, "--mask", "midpoints", "--steps", 1)
    assert status == 0 and "grid of 100 cells" in out
    assert out.index("cannot express") < out.index("--env relative") < out.index("steps")


def test_train_says_plainly_when_it_found_nothing(cli):
    status, out, _ = cli("train", "--queries", 8, "--steps", 1)
    assert status == 0 and "the lower bound is 13" in out
    assert "No accurate and private policy was found" in out and "The agent is accurate" not in out


def test_compare_prints_only_json_even_if_the_strategy_prints(cli):
    Path("mine.py").write_text("print('hello')\ndef search(ask): return 0.75 if ask(0.5) else 0.25")
    status, out, _ = cli("compare", "mine.py:search", "two-phase", "--epsilon", "1/256", "--json")
    result = json.loads(out)
    rows = {row["strategy"]: row for row in result["rows"]}
    assert status == 0 and len(result["rows"]) == 9 and result["bounds"]["sharper_lower"] == 21
    assert (rows["mine.py:search"]["accuracy"], rows["mine.py:search"]["leak"]) == (1 / 128, 1 / 16)
    assert rows["two-phase"].keys() >= {"queries", "accuracy", "leak", "exact", "private"}
    assert rows["two-phase"]["adversaries"].keys() == privgym.baselines.ADVERSARIES.keys()


def test_the_table_has_agents_baselines_and_bounds_and_keeps_names_as_text(cli):
    name = "[red]$x_{$ :smile:"
    shutil.copytree(STORED, name)
    Path("attack.py").write_text("def guess(queries): return 0.5")
    status, out, _ = cli("compare", name, "--adversary", "prior", "--adversary", "attack:guess")
    rows = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0 and "ε = 1/16, δ = 1/8, L = 2" in rows
    assert any(row.startswith(f"{name} 5 1 yes 0.500") and row.endswith("0.125 0.125") for row in rows)
    assert "L·log(1/ε) 8" in rows and "Xu lower –" in rows and "given = attack:guess" in out


def test_a_fine_problem_is_sampled_and_marked_so(monkeypatch):
    monkeypatch.setattr("privgym.auditing.sampling._SAMPLING_EFFORT", 0)
    comparison = privgym.compare(problem=privgym.Problem("2^-22", "1/4", 2))
    rows = {row["strategy"]: row for row in comparison.to_json()["rows"]}
    assert (rows["two-phase"]["exact"], rows["opportunistic"]["exact"]) == (True, False)
    assert (rows["dense"]["queries"], rows["dense"]["private"]) == (2**22 - 1, None)
    assert "opportunistic: ~ statistical" in (text := str(comparison))
    assert "two-phase: certificate" in text


def test_the_pictures_show_the_tables_numbers():
    lines = queries_figure(privgym.compare()).axes[0].lines
    curves = {line.get_label(): dict(zip(*line.get_data(), strict=True)) for line in lines}
    wanted = {"two-phase": 21, "replicated-bisection": 27, "sharper lower": 21, "L·log(1/ε)": 32}
    assert {name: curves[name][8] for name in wanted} == wanted

    axes = episode_figure(privgym.load_strategy("bisection", privgym.Problem())).axes[0]
    window, target = axes.patches[-1], axes.lines[0].get_ydata()[0]
    assert window.get_y() <= target <= window.get_y() + window.get_height()
    assert sum(len(line.get_xdata()) for line in axes.lines[1:]) == 6


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("train", "--epsilon", "nan"), "epsilon must be a finite number"),
        (("train", "--delta", "1/2"), "at most 1/level"),
        (("train", "--queries", 3), "too few queries"),
        (("train", "--env", "discrete", "--epsilon", "2^-20"), "limit is 1024"),
        (("train", "--env", "discrete", "--parts", 4), "--parts"),
        (("train", "--env", "grid"), "unknown environment 'grid'"),
        (("train", "--adversary", "nobody"), "unknown adversary 'nobody'"),
        (("compare", "nothing"), "unknown strategy 'nothing'"),
        (("compare", "."), "no run.json"),
        (("compare", STORED, "--epsilon", "1/64"), "is for ε = 1/16"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(cli, arguments, cause):
    status, out, err = cli(*arguments, "--json")
    assert (status, out) == (2, "") and cause in err and "Traceback" not in err
    assert not list(Path().iterdir())


def test_pictures_replace_only_earlier_pictures(cli):
    problem = SMALL[:6]
    Path("figures").mkdir()
    unmarked = queries_figure(privgym.compare(problem=privgym.Problem("1/4", "1/2", 2)))
    unmarked.savefig("figures/queries.png")  # The user's own, though it has the same size.
    mine = Path("figures/queries.png").read_bytes()
    assert cli("compare", *problem)[0] == 2 and Path("figures/queries.png").read_bytes() == mine
    Path("figures/queries.png").unlink()
    assert cli("compare", *problem)[0] == cli("compare", *problem, "--dimensions", 2)[0] == 0
    for save in (Figure().savefig, lambda name: Path(name).write_text("mine")):
        save("figures/episode.png")
        mine = Path("figures/episode.png").read_bytes()
        status, _, err = cli("compare", *problem)
        assert status == 2 and "episode.png is in the way" in err
        assert Path("figures/episode.png").read_bytes() == mine


def test_each_adversary_gets_a_column(cli, monkeypatch):
    for kind in ("SequenceAdversary", "PolicyAdversary"):
        monkeypatch.setattr(f"privgym.agents.{kind}.updates", 1)
    Path("guess.py").write_text("def middle(queries): return 0.5\ndef outside(queries): return 9")
    both = ("--adversary", "guess.py:middle", "--adversary", "guess.py:outside")
    printed = cli("compare", *SMALL[:6], "--adversary", "prior", *both)[1]
    rows = [" ".join(line.split()) for line in printed.splitlines()]
    assert rows[1].endswith("prior given1 given2") and rows[3].endswith("0.250 0.250 0.000")
    assert any("given1 = guess.py:middle, given2 = guess.py:outside" in row for row in rows)

    learned = ("--adversary", "learned-sequence", "--adversary", "learned")
    _, out, err = cli("compare", *SMALL[:6], *learned, *both, "--json")
    assert "learned1 99% interval learned2 99% interval given1 given2 fixed" in " ".join(err.split())
    attacks = json.loads(out)["rows"][0]["attacks"]
    assert [each["kind"] for each in attacks] == ["learned-sequence", "learned-policy"]
    status, _, err = cli("train", *both)
    assert status == 2 and "one --adversary" in err


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        (("compare", *SMALL[:6]), 0, "eps = 1/8, delta = 1/4"),
        (("train", *SMALL[:6], "--steps", 1, "--out", "λ"), 0, r"Run \u03bb"),
        (("train", "--help"), 0, "leak <= 1/L"),
        (("compare", STORED, "--epsilon", "1/64"), 2, "is for eps = 1/16"),
        (("mine",), 2, "Missing argument"),
    ],
)
def test_output_in_a_windows_code_page_stops_nothing(arguments, status, expected, tmp_path):
    command = [sys.executable, "-m", "privgym", *map(str, arguments)]
    variables = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(command, capture_output=True, cwd=tmp_path, env=variables, encoding="cp1252")
    assert done.returncode == status and expected in done.stdout + done.stderr
