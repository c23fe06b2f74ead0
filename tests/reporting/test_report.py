"""The report: its page in headless Chromium, its CSV files and figures, and the viewer's posteriors."""

import csv
import errno
import io
import re
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import privgym
from privgym.agents import Settings, train
from privgym.agents.training.history import Progress
from privgym.auditing.beliefs import observe
from privgym.baselines import bounds
from privgym.benchmarking.folder import BenchmarkFolder, claim
from privgym.benchmarking.records import Key, Result
from privgym.envs import IDS
from privgym.reporting.charts import charts
from privgym.reporting.one_run import measure
from privgym.search.windows import Density, best_guess

DATA = Path(__file__).parents[1] / "data"
SMALL = privgym.Problem("1/16", "1/8", 2)
NAMES = {
    "bisect": '=HYPERLINK("x")',
    "sweep": "</script><img src=x onerror=\"document.title='taken'\"> $\\frac$ {{ 1 + 1 }}",
    "broken": "_-2+3",
}
PROBLEM = "../<b>@small</b>"


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a lone copy of a page, offline. It must ask for nothing else, and raise no error."""
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.endswith("/alone.html") or faults.append(request.url))

    def go(file):
        page.goto(Path(shutil.copy(file, tmp_path / "alone.html")).as_uri())
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 100)")
        return page

    yield go
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """The stored benchmark, under names that a page, a figure or a spreadsheet could take for code."""
    old, path = BenchmarkFolder(DATA / "benchmark-v1"), tmp_path_factory.mktemp("hostile") / "out"
    suite = old.suite.model_copy(update={"name": "<i>x", "problems": {PROBLEM: old.suite.problems["small"]}})
    with claim(path, suite, {NAMES[name]: each for name, each in old.algorithms.items()}) as folder:
        for key, result in old.results().items():
            renamed = key.model_copy(update={"problem": PROBLEM, "algorithm": NAMES.get(key.algorithm)})
            folder.save(result.model_copy(update={"key": renamed}))
    assert list(path.parent.iterdir()) == [path]
    return privgym.report(path)


def test_the_page_leads_with_the_verdict_and_keeps_text_as_text(hostile, visit):
    page = visit(hostile)
    sections = page.locator("section").evaluate_all("(all) => all.map((each) => each.id)")
    assert sections == ["verdict", "against", "curves", "scores", "episodes"]
    assert page.title() == "Benchmark: <i>x, version 1" and page.locator("img").count() == 3
    verdict = page.inner_text(".verdict")
    assert f"{NAMES['sweep']} passes in 2 of 2 runs" in verdict and "2 of 7 jobs crashed" in verdict
    assert page.locator("#headline th").all_inner_texts()[1:4] == list(NAMES.values())
    assert page.locator("#headline td").all_inner_texts()[1:4] == [
        "0/2 pass\nscore 0.500", "2/2 pass\n10 above the bound", "0/2 pass\nscore 0.000, 2 crashed"
    ]  # fmt: skip
    assert "<script>document.title = 'taken'</script>" in page.inner_text("#failures")
    assert page.locator("#problem option").all_inner_texts() == [PROBLEM]


def test_the_viewer_steps_through_the_queries_beside_the_posterior(hostile, visit):
    page = visit(hostile)
    page.fill("#step", "0")
    for step, chance in enumerate(("12.5%", "12.5%", "25.0%", "50.0%", "100.0%")):  # That of bisection.
        assert page.locator(".query").count() == step and f"chance {chance}" in page.inner_text("#caption")
        assert page.locator(".mass").count() == 128 >> max(step - 1, 0)
        page.press("#next", "Enter")
    page.click("#back")
    assert page.inner_text("#caption").startswith("Query 4 of 15")
    page.select_option("#player", "two-phase")
    page.fill("#step", page.get_attribute("#step", "max"))
    assert page.is_disabled("#next") and "chance 50.0%" in page.inner_text("#caption")
    page.click("#play")
    assert page.inner_text("#play") == "pause"
    page.wait_for_selector(".query")


@pytest.mark.parametrize(("button", "start", "end"), [("next", "14", "15"), ("back", "1", "0")])
def test_a_button_keeps_the_focus_at_the_end_of_its_steps(hostile, visit, button, start, end):
    page = visit(hostile)
    page.select_option("#player", index=2)
    page.fill("#step", start)
    page.focus(f"#{button}")
    for _ in range(2):
        page.keyboard.press("Enter")
        page.screenshot()  # A browser takes the focus away when it next draws the page.
        assert page.input_value("#step") == end and page.is_disabled(f"#{button}")
        assert page.evaluate("document.activeElement.id") == button


def test_the_orange_band_is_orange_over_the_blue_bars(hostile, visit):
    page = visit(hostile)
    page.fill("#step", "0")  # The bars are then all equal, and nearly fill the band.
    picture = Image.open(io.BytesIO(page.locator(".window").screenshot())).convert("HSV")
    hue, saturation, _ = np.reshape(picture, (-1, 3)).T / 255
    degrees = 360 * hue[saturation > 0.2]
    assert np.mean((degrees > 25) & (degrees < 40)) > 0.05 > np.mean((degrees > 45) & (degrees < 170))


@pytest.mark.parametrize(
    ("problem", "decimals"),
    [
        (privgym.Problem(2, 20, 4, low=20, high=500), 2),
        (privgym.Problem("0.3", 10, 2, low=10**11, high=10**11 + 100), 3),
        (privgym.Problem(7000, 100_000, 2, low=-(10**6), high=10**6), 0),
        (privgym.Problem("1/16", "1/8", 4, dimensions=2), 4),
    ],
)
def test_captions_have_the_decimals_that_epsilon_calls_for(problem, decimals, tmp_path, visit):
    page = visit(privgym.report("two-phase", tmp_path / "out", problem=problem))
    points = re.sub(r"The adversary.*average\.", "", page.inner_text("#caption"))
    assert max(map(len, re.findall(r"\.(\d+)", points)), default=0) == decimals


def viewer_state(page):
    return [page.input_value(f"#{name}") for name in ("player", "episode", "step")], page.inner_html("#stage")


def test_the_menus_and_the_picture_agree_after_the_back_button(hostile, visit):
    page = visit(hostile)
    page.select_option("#player", "two-phase")
    page.select_option("#episode", "2")
    page.fill("#step", "3")
    page.goto("about:blank")
    page.go_back()
    (player, episode, step), _ = restored = viewer_state(page)
    page.select_option("#player", player)
    page.select_option("#episode", episode)
    page.fill("#step", step)
    assert viewer_state(page) == restored


def test_another_player_keeps_the_target_and_the_step(hostile, visit):
    page = visit(hostile)
    first = page.input_value("#player")
    page.select_option("#episode", "2")
    page.fill("#step", "9")
    target = page.locator("#stage line").first.get_attribute("y1")
    for player, caption in (("two-phase", "Query 5 of 5"), (first, "Query 9 of 15")):
        page.select_option("#player", player)
        assert page.inner_text("#caption").startswith(caption) and page.input_value("#episode") == "2"
        assert page.locator("#stage line").first.get_attribute("y1") == target


def assert_every_table_fits(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.locator("details").evaluate_all("(all) => all.forEach((each) => (each.open = true))")
    ends = page.locator("table").evaluate_all(
        "(all) => all.map((each) => each.getBoundingClientRect().left + each.scrollWidth)"
    )
    assert ends and max(ends) <= width


def test_a_phone_shows_the_headline_table_and_the_posterior_whole(hostile, visit):
    page = visit(hostile)
    page.set_viewport_size({"width": 390, "height": 800})
    page.reload()
    boxes = [each.bounding_box() for each in page.locator("#headline td, #stage svg").all()]
    assert all(box["x"] >= 0 and 300 < box["x"] + box["width"] <= 390 for box in boxes)
    assert_every_table_fits(page, 390)
    queries, posterior = boxes[-2:]
    assert posterior["y"] >= queries["y"] + queries["height"] - 1
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_csv_has_the_same_results_and_no_formula(hostile):
    def read(name):
        with open(hostile.with_name(f"{name}.csv"), encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    assert [(row["algorithm"], row["score"], row["steps_to_pass"]) for row in read("runs")[::2]] == [
        ("'" + NAMES["bisect"], "0.5", ""),
        ("'" + NAMES["sweep"], "1.0", "100"),
        ("'" + NAMES["broken"], "0.0", ""),
    ]
    assert [row["iqm"] for row in read("summary")] == ["0.5", "1.0", "0.0"] * 2
    for name in ("runs", "summary", "curves", "baselines", "bounds"):
        assert {row["problem" if "problem" in row else "scope"] for row in read(name)} >= {"'" + PROBLEM}
    assert {row["bound"]: row["queries"] for row in read("bounds")}[
        "xxy_lower"
    ] == "-1.0"  # It stays a number.
    figures = sorted(hostile.with_name("figures").iterdir())
    assert [file.name for file in figures] == ["against.pdf", "curves.pdf", "scores.pdf"]
    assert all(
        file.read_bytes().startswith(b"%PDF") and b"/Type3" not in file.read_bytes() for file in figures
    )


def test_a_training_run_gets_a_report_and_can_get_it_again(cli, visit):
    problem = "--epsilon", "1/16", "--delta", "1/8", "--level", 2
    assert cli("train", *problem, "--steps", 1, "--out", "run")[0] == 0
    first = Path("run/report.html").read_bytes()
    page, found = visit("run/report.html"), privgym.audit("run")
    assert page.inner_text(".verdict").startswith(f"{found.verdict.capitalize()}, with 5 queries.")
    assert page.locator("img").count() == 2 and not found.passed
    assert "interquartile" not in page.inner_text("body").lower()
    assert "Replicated Bisection, the strategy of Xu (2018), takes 7." in page.inner_text(".verdict")
    assert "find a hidden target" in page.inner_text(".task") and str(SMALL) in page.inner_text(".task")
    Path("run/report.html").unlink()
    assert cli("report", Path("run").resolve())[0] == 0 and Path("run/report.html").read_bytes() == first


@pytest.mark.parametrize(
    ("name", "problem", "panels"),
    [
        ("two-phase", privgym.Problem("1/16", "1/8", 4, dimensions=2), 4),
        ("two-phase", privgym.Problem("1/16", "1/8", 2, watched="1/2"), 2),
    ],
)
def test_a_strategy_of_another_model_gets_a_report(name, problem, panels, tmp_path, visit):
    page = visit(privgym.report(name, tmp_path / "out", problem=problem))
    assert page.inner_text(".verdict").startswith("Accurate, private")
    assert page.locator("#stage svg").count() == panels and page.locator(".mass").count()
    key = page.inner_text("#key")
    assert ("orange band" in key) == bool(page.locator(".window").count()) == (problem.dimensions == 1)
    assert ("hollow" in key) == bool(page.locator(".unseen").count()) == (problem.watched < 1)


def test_under_a_prior_the_verdict_gives_the_classics_leak_and_its_fair_count(tmp_path, visit):
    problem = privgym.Problem(2, 20, 4, low=20, high=500, prior="lognorm:0.5,scale=100")
    page = visit(privgym.report("planned", tmp_path / "out", problem=problem))
    verdict = page.inner_text(".verdict")
    assert "of Xu (2018), takes 27, but is not private here (leak 0.79)." in verdict
    assert re.search(r"on the prior's quantiles, which takes 59\.", verdict)
    assert not re.search(r"\.\d{3}", page.inner_text("#caption"))


def partial_benchmark(path, outcomes):
    """The stored benchmark's problem, under several names, with runs that end as `outcomes` says.

    It maps each problem to each algorithm's two seeds: p passes, l leaks, c crashes, s is skipped, and a dash
    is unfinished.
    """
    old = BenchmarkFolder(DATA / "benchmark-v1")
    stored = {key.algorithm: result for key, result in old.results().items()}
    results = {"p": stored["sweep"], "l": stored["bisect"], "c": stored["broken"]}
    results["s"] = Result(key=Key(problem=""), status="skipped")
    suite = old.suite.model_copy(update={"problems": dict.fromkeys(outcomes, old.suite.problems["small"])})
    algorithms = dict.fromkeys(next(iter(outcomes.values())), old.algorithms["sweep"])
    with claim(path, suite, algorithms) as folder:
        for key in folder.jobs():
            if key.algorithm and (result := results.get(outcomes[key.problem][key.algorithm][key.seed])):
                folder.save(result.model_copy(update={"key": key}))
    return privgym.report(path)


def test_the_verdict_compares_an_algorithm_that_skips_problems_on_those_that_it_ran(tmp_path, visit):
    outcomes = {
        "one": {"plain": "pl", "masked": "pp", "lucky": "ss"},
        "two": {"plain": "ll", "masked": "pp", "lucky": "ss"},
        "three": {"plain": "pp", "masked": "ss", "lucky": "pp"},
    }
    page = visit(partial_benchmark(tmp_path / "out", outcomes))
    _, *sentences = page.locator(".verdict p").all_inner_texts()
    assert [each.split(", ", 2)[2].partition(". ")[0] for each in sentences] == [
        "the 2 of 3 problems with results for masked: masked passes in 4 of 4 runs, plain in 1",
        "3 problems: plain passes in 3 of 6 runs",
        "the 1 of 3 problems with results for lucky: plain passes in 2 of 2 runs, lucky in 2",
    ]
    for width in (1280, 390):
        assert_every_table_fits(page, width)


def test_crashed_and_unfinished_jobs_are_shown_as_such(tmp_path, visit):
    outcomes = {"one": {"first": "lc", "second": "p-"}, "two": {"first": "cc", "second": "--"}}
    page = visit(partial_benchmark(tmp_path / "out", outcomes))
    verdict = page.inner_text(".verdict")
    assert verdict.startswith("Unfinished: 5 of 10 jobs") and "3 of 10 jobs crashed" in verdict
    assert "no run of first passes" in verdict and "unsolved" not in page.inner_text("#headline")
    assert page.locator("#headline [data-column=second]").all_inner_texts() == [
        "unfinished\n1 to run", "unfinished\n2 to run"
    ]  # fmt: skip
    assert page.locator("#failures li").count() == 3
    assert page.locator("#player option").all_inner_texts() == ["first, seed 0", "second, seed 0"]
    assert_every_table_fits(page, 390)
    endings = page.locator("#against details").last.locator("tr:has([data-column=score]) td:last-child")
    assert endings.all_inner_texts() == ["crashed", "crashed", "unfinished", "unfinished"]


def test_a_benchmark_with_no_finished_job_has_a_page(tmp_path, visit):
    page = visit(partial_benchmark(tmp_path / "out", {"one": {"first": "--"}}))
    assert page.inner_text(".verdict").strip() == "Unfinished: 3 of 3 jobs are missing."
    assert "No job has an episode" in page.inner_text("#episodes")


def test_bounds_are_explained_unless_they_say_nothing(tmp_path, visit):
    problem = privgym.Problem("1/64", "1/16", 4)
    page = visit(privgym.report("two-phase", tmp_path / "out", problem=problem))
    rows = [row.split("\t") for row in page.locator(".bounds tr").all_inner_texts()[1:]]
    assert bounds.xu_lower(problem) == -8 and bounds.xxy_lower(problem) == 1
    titles = ["sharper lower", "Xu discrete lower", "XXY upper", "Xu upper", "L·log(1/ε)"]
    titles += ["XXY cover lower", "XXY cover upper"]
    assert [title for title, _, _ in rows] == titles
    assert "Proposition 5.3 of Xu" in rows[1][2] and len({meaning for _, _, meaning in rows}) == len(rows)


def test_a_curve_marks_restarts_and_new_budgets(tmp_path):
    history = [
        Progress(steps=1000 * at, score=0.5, accuracy=1, leak=1, queries=queries, restarted=at == 2)
        for at, queries in enumerate((117, 117, 116, 116, 115), 1)
    ]

    def labels(history):
        drawn = charts(measure("bisection", SMALL, history))
        return re.findall(
            r">([^<>]+)</text>", next(each for each in drawn if each.name == "curves").svg.decode()
        )

    marks = {"restart from new weights", "new budget of queries", "117", "116", "115"}
    assert marks <= set(labels(history)) and not marks & set(labels(history[:1]))


def test_a_new_report_leaves_nothing_of_the_last_and_all_else(hostile, tmp_path):
    out = privgym.report(hostile.parent, tmp_path / "out").parent
    (out / "figures/mine.pdf").write_text("mine")
    privgym.report("bisection", out, problem=SMALL)
    assert sorted(file.name for file in out.glob("figures/*")) == ["against.pdf", "mine.pdf"]
    assert not (out / "curves.csv").exists()


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_report_replaces_only_what_a_report_wrote(tmp_path):
    out = privgym.report("bisection", tmp_path / "out", problem=SMALL).parent
    own = shutil.copytree(DATA / "benchmark-v1", tmp_path / "own")
    mine = [out / "curves.csv", out / "figures/curves.pdf", out / "report.html.partial", own / "runs.csv"]
    for file in mine:
        file.write_text("mine")
    before = contents(out)
    privgym.report("two-phase", out, problem=SMALL)
    assert contents(out)[out / "runs.csv"] != before[out / "runs.csv"]

    before = contents(tmp_path)
    for target, name in ((out, "curves.csv"), (None, "runs.csv")):
        with pytest.raises(privgym.StorageError, match=f"{name} is in the way"):
            privgym.report(own, target)
    assert contents(tmp_path) == before and all(file.read_text() == "mine" for file in mine)


def test_without_a_list_every_file_is_the_users(tmp_path):
    privgym.report("bisection", tmp_path, problem=SMALL)
    (tmp_path / ".report.json").unlink()
    (tmp_path / "runs.csv").write_text("edited")
    before = contents(tmp_path)
    with pytest.raises(privgym.StorageError, match="is in the way"):
        privgym.report("two-phase", tmp_path, problem=SMALL)
    assert contents(tmp_path) == before


def test_a_reports_file_that_was_edited_is_the_users(hostile, tmp_path):
    out = privgym.report(hostile.parent, tmp_path / "out").parent
    (out / "curves.csv").write_text("edited")
    (out / "report.html").unlink()
    privgym.report("bisection", out, problem=SMALL)
    (out / "runs.csv").write_text("edited")
    with pytest.raises(privgym.StorageError, match="runs.csv is in the way"):
        privgym.report("bisection", out, problem=SMALL)
    assert (out / "curves.csv").read_text() == (out / "runs.csv").read_text() == "edited"


def test_a_full_disk_names_the_file_and_the_next_report_mends_the_rest(tmp_path, monkeypatch):
    out = privgym.report("bisection", tmp_path / "out", problem=SMALL).parent
    room = iter(range(3))

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left.*out/summary.csv'"):
        patch.setattr("os.fsync", fsync)
        privgym.report("two-phase", out, problem=SMALL)
    assert not list(out.rglob("*partial"))
    assert "dense" in privgym.report("dense", out, problem=SMALL).read_text("utf-8")


def test_a_budget_model_gets_a_report(tmp_path, visit, monkeypatch):
    from sb3_contrib import MaskablePPO

    from privgym.baselines.allocation.allocators import ALLOCATORS

    for name in list(ALLOCATORS)[1:]:  # They take long to tune.
        monkeypatch.delitem(ALLOCATORS, name)
    model = MaskablePPO("MlpPolicy", gym.make(IDS["budget"], questions=4), seed=0)
    page = visit(privgym.report(model, tmp_path / "out"))
    assert "of the oracle's value" in page.inner_text(".verdict")
    assert page.inner_text("#caption").startswith("Question 4 of 4") and page.locator(".query").count() == 4

    page.select_option("#player", next(iter(ALLOCATORS)))
    left = []
    charges = 0
    for step in range(5):
        page.fill("#step", str(step))
        caption = page.inner_text("#caption")
        *charge, now = map(float, re.findall(r"([\d.]+) of privacy", caption))
        if charge:
            charges += 1
            assert charge[0] == pytest.approx(left[-1] - now, abs=0.001) and charge[0] > 0
        left.append(now)
    assert charges and left[-1] < left[0]


def coin_tosser(ask, coins):
    first = ask(0.5)
    second = ask(0.75 if first != coins.flip(0.25) else 0.25)
    if second:
        ask(0.125)
    return 0.5


@pytest.mark.parametrize(
    ("source", "model"),
    [
        ("two-phase", {}),
        ("opportunistic", {"watched": "1/2"}),
        (coin_tosser, {}),
        (coin_tosser, {"noise": "0.2"}),
        ("probabilistic-bisection", {"noise": "0.2", "accuracy": "0.6"}),
        ("bisection", {"noise": "0.2", "accuracy": "0.6"}),
    ],
)
def test_each_posterior_is_that_of_many_runs_that_look_the_same(source, model):
    problem = privgym.Problem("1/16", "1/8", 2, **model)
    strategy, random = privgym.load_strategy(source, problem), np.random.default_rng(0)
    _, run, seen, posteriors = observe(strategy, 0, 0)
    targets, noise = (np.arange(3200) + 0.5) / 3200, float(problem.noise)
    others = [
        strategy.run(lambda query, x=x: (x >= query) != (random.random() < noise), seed).queries
        for seed, x in enumerate(targets)
    ]
    assert len(posteriors) == len(run.queries) + 1
    for step, pieces in enumerate(posteriors):
        alike = targets[
            [
                (len(other) == step if step == len(run.queries) else len(other) >= step)
                and all(other[at] == run.queries[at] for at in range(step) if seen[at])
                for other in others
            ]
        ]
        if len(alike) < 50:  # Under noise, long transcripts seldom repeat.
            assert noise and step > 3
            break
        total = best_guess(pieces, 1).total
        for point in np.arange(1, 16) / 16:
            below = sum(each.density * max(min(each.high, point) - each.low, 0) for each in pieces) / total
            assert below == pytest.approx(np.mean(alike < point), abs=1.7 / len(alike) ** 0.5)


@pytest.mark.parametrize("name", ["bisection", "two-phase", "planned", "dense"])
@pytest.mark.parametrize("index", range(3))
def test_a_public_strategy_has_the_posteriors_that_a_walk_finds(name, index):
    problem = privgym.Problem("1/100", "1/10", 3)
    public = privgym.load_strategy(name, problem)
    plain = privgym.load_strategy(lambda ask: public.run(ask).estimate, problem)
    for quick, walked in zip(*(observe(each, 0, index).posteriors for each in (public, plain)), strict=True):
        quick, walked = Density(quick), Density(walked)
        points = quick.edges + walked.edges
        assert list(map(quick.below, points)) == pytest.approx(list(map(walked.below, points)))


def test_tensorboard_gets_each_rollout_once_and_is_optional(tmp_path, monkeypatch):
    settings = Settings.create(SMALL, "discrete", hyperparameters={"copies": 8})
    train(settings, tmp_path / "run", 80)
    history = train(settings, tmp_path / "run", 160)
    logs = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload()
    assert [(each.step, each.value) for each in logs.Scalars("greedy/leak")] == [
        (each.steps, pytest.approx(each.leak)) for each in history
    ]
    assert len(logs.Scalars("train/entropy_loss")) == len(history) == 4
    monkeypatch.setattr("privgym.agents.training.logs.find_spec", lambda name: None)
    train(settings, tmp_path / "plain", 40)
    assert not (tmp_path / "plain/tensorboard").exists()


@pytest.mark.parametrize("name", IDS)
def test_gymnasium_records_a_video(name, tmp_path):
    from moviepy import VideoFileClip

    short = (
        {"questions": 2}
        if name in ("budget", "workload")
        else {"epsilon": "1/4", "delta": "1/2", "level": 1, "queries": 4}
    )
    env = gym.wrappers.RecordVideo(
        gym.make(IDS[name], render_mode="rgb_array", **short), str(tmp_path / "videos")
    )
    env.reset(seed=0)
    env.action_space.seed(0)
    steps = 1
    while not env.step(env.action_space.sample())[2]:
        steps += 1
    env.close()
    with VideoFileClip(next((tmp_path / "videos").glob("*.mp4"))) as clip:
        frames = list(clip.iter_frames())
    assert len(frames) == steps + 1 and np.abs(frames[0].astype(int) - frames[-1]).max() > 100
