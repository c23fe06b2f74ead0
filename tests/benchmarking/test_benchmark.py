"""Suites, tasks and scores. Jobs run in this process here, and in their own in test_pools.py."""

import itertools
import json
import re
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import vector
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

import privgym
from privgym.agents import Task, load_budget_policy
from privgym.agents.benchmark.algorithm import train
from privgym.agents.benchmark.task import run_algorithm
from privgym.agents.policies.allocators import AllocatorPolicy
from privgym.agents.policies.wrappers import Wrappers
from privgym.api.allocation import OracleEpisodes
from privgym.benchmarking import pools, worker
from privgym.benchmarking.folder import BenchmarkFolder, claim
from privgym.benchmarking.records import Job, Key, Result
from privgym.benchmarking.running import run_suite
from privgym.benchmarking.scores import Heading, MeanScore, Results
from privgym.benchmarking.suite import SUITES, Entry, Suite, load_algorithms, load_suite
from privgym.core.files import digest
from privgym.envs import IDS, make_unwrapped
from privgym.reporting.verdicts import verdict

HERE = Path(__file__).parent
DATA = HERE.parent / "data"
SMALL = {"epsilon": "1/16", "delta": "1/8", "level": 2}
SUITE = """
format = 1
name = "tiny"
version = 1
seeds = [0, 1]
algorithms = ["mine.py:bisect"]
[problems.small]
env = "discrete"
steps = 400
checkpoints = 8
arguments = { epsilon = "1/16", delta = "1/8", level = 2, queries = 15 }
"""


@pytest.fixture
def suite(tmp_path, monkeypatch):
    """A suite file beside the user's algorithms, and a list of the jobs that ran."""
    shutil.copy(HERE / "algorithms.py", tmp_path / "mine.py")
    (tmp_path / "tiny.toml").write_text(SUITE)
    ran = []
    monkeypatch.setattr(pools.Processes, "run", lambda self, job: ran.append(job.key) or worker.run(job))
    monkeypatch.setattr("privgym.benchmarking.pools._cores", lambda: 1)
    monkeypatch.setattr("privgym.reporting.writing.charts", lambda results: [])
    return ran


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


SHIPPED_ENVS = {
    "pieces",
    "relative",
    "discrete",
    "continuous",
    "public",
    "noisy",
    "multi",
    "budget",
    "workload",
}
FINGERPRINTS = {("quick", 3): "143a0516ad2f", ("standard", 3): "406019e16289", ("full", 3): "c7892bdf0b7f"}


@pytest.mark.parametrize("name", SUITES)
def test_a_shipped_suite_covers_everything_and_changes_only_with_its_version(name):
    found, listed, _ = load_suite(name)
    assert {entry.env for entry in found.problems.values()} == SHIPPED_ENVS
    assert any("prior" in entry.arguments for entry in found.problems.values())
    assert listed == ["PPO", "MaskablePPO", "DQN", "SAC", "random-search"]
    algorithms = load_algorithms([(each, HERE) for each in listed], found)
    settings = {name: algorithm.model_dump() for name, (algorithm, _) in algorithms.items()}
    assert digest([found.model_dump(), settings])[:12] == FINGERPRINTS[name, found.version]


@pytest.mark.parametrize("name", SUITES)
def test_a_shipped_suite_goes_from_the_piece_game_to_those_that_help_most(name, tmp_path):
    found = load_suite(name)[0]
    backwards = found.model_copy(update={"problems": dict(reversed(found.problems.items()))})
    with claim(tmp_path / "a", found, {}) as folder, claim(tmp_path / "b", backwards, {}) as other:
        results, sorted_again = Results.of(folder), Results.of(other)
    assert (
        list(results.problems) == list(found.problems) and next(iter(found.problems.values())).env == "pieces"
    )
    assert list(results.help.values()) == list(sorted_again.help.values())
    ranks = {found.problems[problem].env: rank for problem, rank in results.help.items()}
    assert list(dict.fromkeys(ranks.values())) == ["little", "some", "much"]
    assert [ranks[env] for env in ("pieces", "relative", "public", "noisy")] == [
        "little",
        "some",
        "much",
        "much",
    ]


def test_the_terminal_and_the_report_show_the_help_and_the_one_line_rule(suite, cli):
    small = 'epsilon = "1/8", delta = "1/4", level = 2'
    problems = [
        f'[problems.{name}]\nenv = "{env}"\nsteps = 1\narguments = {{ {small}{more} }}'
        for name, env, more in (
            ("parts", "relative", ""),
            ("short", "relative", ", queries = 3"),
            ("cuts", "pieces", ""),
        )
    ]
    head = 'format = 2\nname = "mine"\nversion = 1\nseeds = [0]\nalgorithms = ["random-search"]'
    Path("mine.toml").write_text("\n".join([head, *problems]))
    status, out, _ = cli("benchmark", "--suite", "mine.toml", "--out", "out")
    assert status == 0 and re.search(r"\ncuts +little .*\nparts +some ", out)
    page = Path("out/report.html").read_text("utf-8")
    assert page.index("little help;") < page.index("some help;")
    assert all("one-line-rule, with no training, passes on parts." in each for each in (out, page))


@pytest.mark.parametrize("name", SUITES)
def test_every_problem_of_a_shipped_suite_starts(name):
    """Each takes a first step of the algorithm that fits them all, against the adversary that it gets."""
    suite = load_suite(name)[0]
    settings = load_algorithms([("PPO", HERE)], suite)["PPO"][0].settings
    for entry in suite.problems.values():
        small = settings[entry.env] | {"copies": 2, "layers": [4], "minibatches": 1}
        given = Task(entry.env, entry.arguments, 2, 1, 0, small)
        run_algorithm(given, train, lambda *_: False)
        assert given.steps_taken == 2


def test_a_folder_of_an_earlier_shipped_suite_resumes_as_that_version(suite, cli):
    problems = {"old": Entry(env="public", steps=256, checkpoints=1, arguments=SMALL)}
    old = Suite(name="standard", version=1, seeds=[0, 1], problems=problems)
    stored = BenchmarkFolder(DATA / "benchmark-v1-stock").algorithms["DQN"]
    algorithm = stored.model_copy(update={"settings": {"public": stored.settings["public"]}})
    with claim(Path("out"), old, {"DQN": algorithm}) as folder:
        folder.save(Result(key=Key(problem="old", algorithm="DQN", seed=0), status="done", score=0.5))
    status, out, _ = cli("benchmark", "--suite", "standard", "--out", "out")
    assert status == 0 and suite == [Key(problem="old"), Key(problem="old", algorithm="DQN", seed=1)]
    assert "standard, version 1" in out and "For version 3, give a new folder" in out


@pytest.mark.parametrize(
    ("env", "named", "scripted", "stock", "own"),
    [
        ("discrete", {}, True, "exact", "truncated-proportional"),
        ("relative", {}, True, "exact", "truncated-proportional"),
        ("noisy", {"noise": "0.1", "queries": 20}, True, "truncated-proportional", "truncated-proportional"),
        ("discrete", {"adversary": "learned-counts"}, True, "learned-counts", "learned-counts"),
        ("relative", {}, False, "exact", "learned-counts"),
        ("noisy", {"noise": "0.1", "queries": 20}, False, "learned-counts", "learned-counts"),
        ("discrete", {"adversary": "prior"}, False, "prior", "prior"),
    ],
)
def test_the_adversary_of_a_suites_problem(env, named, scripted, stock, own):
    settings = {"algorithm": "PPO", "copies": 2, "layers": [4], "minibatches": 1}
    given = Task(env, SMALL | named, 2, 1, 0, settings, scripted)
    _, trained_on = run_algorithm(given, train, lambda *_: False)
    assert Wrappers(trained_on).base.game.adversary.name == stock
    assert given.make_env().unwrapped.game.adversary.name == own


@pytest.mark.parametrize(
    ("source", "stored", "adversary"),
    [
        ("tiny.toml", None, "truncated-proportional"),
        ("new.toml", None, "learned-counts"),
        ("quick", None, "learned-counts"),
        ("quick", 2, "truncated-proportional"),
    ],
)
def test_a_users_algorithm_meets_the_default_adversary_unless_the_suite_is_old(
    suite, monkeypatch, tmp_path, source, stored, adversary
):
    monkeypatch.chdir(tmp_path)
    Path("new.toml").write_text(SUITE.replace("format = 1", "format = 2"))
    Path("spy.py").write_text(
        "def spy(task):\n    raise ValueError(task.make_env().unwrapped.game.adversary.name)"
    )
    if stored:
        problems = {"small": {"env": "discrete", "steps": 400}}
        old = {"suite": {"name": source, "version": 2, "seeds": [0], "problems": problems}, "algorithms": {}}
        Path("out").mkdir()
        manifest = {"format": "privgym benchmark", "version": stored, "content": old}
        Path("out/benchmark.json").write_text(json.dumps(manifest))
    jobs = []
    monkeypatch.setattr(
        pools, "on_this_machine", lambda given, _: (each for each in jobs.extend(given) or ())
    )
    with run_suite(source, Path("out"), ["spy.py:spy"], True, None, 1, False, lambda *_: None):
        assert adversary in worker.run(next(job for job in jobs if job.algorithm)).error


def random_search_job(env, steps, seed, **arguments):
    entry = Entry(env=env, steps=steps, checkpoints=4, arguments=arguments)
    suite = Suite(name="one", version=1, seeds=[seed], problems={env: entry})
    algorithm = load_algorithms([("random-search", HERE)], suite)["random-search"][0]
    return Job(key=Key(problem=env, algorithm="random-search", seed=seed), entry=entry, algorithm=algorithm)


@pytest.mark.parametrize("seed", range(3))
def test_random_search_passes_a_trivial_problem_and_not_the_grid(seed):
    problem = {"epsilon": "1/64", "delta": "1/16", "level": 4}
    assert worker.run(random_search_job("public", 60_000, seed, **problem)).passed
    result = worker.run(random_search_job("discrete", 20_000, seed, **problem))
    assert result.status == "done" and not result.passed and result.steps <= 20_000


@pytest.mark.parametrize("env", ["continuous", "relative"])
def test_random_search_repeats_itself(env):
    first, again = (worker.run(random_search_job(env, 8000, 0, **SMALL)) for _ in range(2))
    assert first.status == "done" and (first.curve, first.episodes) == (again.curve, again.episodes)


def test_passes_lead_the_verdict_and_grade_the_problems():
    passes = {  # Of two seeds: for near, sure and random search.
        "unsolved": (0, 0, 0),
        "hard": (0, 1, 0),
        "medium": (0, 2, 1),
        "easy": (1, 2, 0),
        "trivial": (0, 0, 2),
    }
    finished = {}
    for problem, counts in passes.items():
        for (name, count), seed in itertools.product(
            zip(("near", "sure", "random-search"), counts, strict=True), (0, 1)
        ):
            key = Key(problem=problem, algorithm=name, seed=seed)
            passed = seed < count
            score = 1 if passed else 0.99 * (name == "near")
            findings = {"queries": 13 + 5 * (problem == "hard") if passed else 99}
            findings |= {"exact": True, "method": "exact walk"}
            finished[key] = Result(key=key, status="done", score=score, passed=passed, findings=findings)
    heading = Heading("search", privgym.Problem("1/64", "1/16", 4), 13, "")  # Its lower bound is 13.
    results = Results("", dict.fromkeys(passes, heading), list(finished), finished)
    assert list(results.grades.items()) == [(name, name) for name in reversed(passes)]
    group = results.by_group["search"]
    assert group["near"].score.iqm > group["sure"].score.iqm
    assert verdict(results) == [
        "Search, 5 problems: sure passes in 5 of 10 runs, random-search in 3, near in 1. Where sure passes, "
        "its queries average 1 above the lower bound.",
        "Random search passes on trivial.",
        "No run ends accurate and private on unsolved.",
    ]
    at_bound = dict.fromkeys(passes, Heading("search", privgym.Problem("1/48", "1/8", 4), 14, ""))
    assert verdict(Results("", at_bound, list(finished), finished))[0].endswith("meet the lower bound.")


def test_a_version_1_folder_of_stock_algorithms_is_migrated_and_resumes(tmp_path):
    path = shutil.copytree(DATA / "benchmark-v1-stock", tmp_path / "out")
    stored = BenchmarkFolder(path)
    stored.save(done := Result(key=Key(problem="public", algorithm="DQN", seed=0), status="done", score=0.5))
    algorithms = load_algorithms([(name, HERE) for name in stored.algorithms], stored.suite)
    with claim(path, stored.suite, {name: each[0] for name, each in algorithms.items()}) as folder:
        assert folder.algorithms == stored.algorithms
        assert folder.results() == {done.key: done} and folder.jobs() == stored.jobs()
    assert json.loads((path / "benchmark.json").read_text())["version"] == 3


def test_scores_follow_the_audit_and_a_failure_scores_zero(suite, cli):
    status, out, _ = cli(
        "benchmark",
        "--suite",
        "tiny.toml",
        "--json",
        "--algorithm",
        "mine.py:sweep",
        "--algorithm",
        "mine.py:broken",
    )
    found = json.loads(out)
    rows = {row["algorithm"]: row for row in found["problems"]}
    assert status == 1 and found["failed"] == 2
    assert (rows["bisect"]["iqm"], rows["bisect"]["share_passed"]) == (0.5, 0)  # Accurate, with a leak of 1.
    assert (rows["sweep"]["iqm"], rows["sweep"]["share_passed"], rows["sweep"]["steps_to_pass"]) == (
        1,
        1,
        100,
    )
    assert (rows["broken"]["iqm"], rows["broken"]["failed"]) == (0, 2)
    failed = found["runs"][-1]
    assert (
        failed["status"] == "failed"
        and "ValueError" in failed["error"]
        and "mine.py, line" in failed["error"]
    )


def test_a_second_call_does_only_what_is_missing(suite, cli):
    command = "benchmark", "--suite", "tiny.toml", "--out", "out", "--algorithm", "mine.py:broken"
    first = cli(*command, "--json")[1]
    assert len(suite) == 5
    Path("out/jobs/small/bisect-1.json").unlink()
    assert cli("report", "out")[0] == 0 and "1 of 5 jobs are missing" in Path("out/report.html").read_text(
        "utf-8"
    )
    assert cli(*command, "--json")[1] == first
    assert suite[5:] == [Key(problem="small", algorithm="bisect", seed=1)]
    cli(*command, "--retry-failed")
    assert [key.algorithm for key in suite[6:]] == ["broken"] * 2
    out = cli(
        "benchmark", "--suite", "tiny.toml", "--out", "out", "--only", "--algorithm", "new=mine.py:sweep"
    )[1]
    assert [key.algorithm for key in suite[8:]] == ["new"] * 2 and "bisect" in out


def test_results_of_changed_code_are_never_mixed(suite, cli):
    command = "benchmark", "--suite", "tiny.toml", "--out", "out", "--only", "--algorithm", "mine.py:broken"
    assert cli(*command)[0] == 1
    with open("mine.py", "a") as file:
        file.write("broken = bisect\n")
    assert cli(*command)[0] == 0  # It had only failed, so it may be mended.
    before = contents("out")
    with open("mine.py", "a") as file:
        file.write("broken = sweep\n")
    status, _, error = cli(*command)
    assert status == 2 and "have changed" in error and contents("out") == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 3", "format: Input should be 1 or 2"),
        ("[0, 1]", "[0, 0]", "a seed is listed twice"),
        ("[0, 1]", "[]", "seeds: List should have at least 1"),
        ("[0, 1]", "[0, 1", "is malformed"),
        ("steps = 400", "seconds = 400", "problems.small.seconds: Extra inputs"),
        ("steps = 400", "steps = 0", "problems.small.steps"),
        ('"discrete"', '"grid"', "problems.small: unknown environment 'grid'"),
        ("level = 2", "levels = 2", "problems.small: .*'levels'"),
        ('"1/16"', '"2"', "problems.small: epsilon"),
        ("level = 2", 'adversary = "os:abort"', "cannot set adversary"),
        ("mine.py:bisect", "TRPO", "unknown algorithm 'TRPO'"),
        ("mine.py:bisect", "mine.py:absent", "no function named 'absent'"),
        ("mine.py:bisect", "PPO=mine.py:bisect", "one of privgym's algorithms"),
        ('"mine.py:bisect"', '"a=mine.py:bisect", "a=mine.py:sweep"', "two algorithms are named"),
        ('["mine.py:bisect"]', "[]", "no algorithm to run"),
        ('["mine.py:bisect"]', '["SAC"]', "SAC fits none"),
    ],
)
def test_a_malformed_suite_is_refused_before_anything_is_written(suite, tmp_path, old, new, message):
    (tmp_path / "tiny.toml").write_text(SUITE.replace(old, new))
    with pytest.raises(privgym.PrivgymError, match=message):
        privgym.benchmark(tmp_path / "tiny.toml", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_suite_as_windows_saves_it(suite, tmp_path):
    path = tmp_path / "tiny.toml"
    clean = load_suite(str(path))
    path.write_text(SUITE, "utf-8-sig", newline="\r\n")
    assert load_suite(str(path)) == clean
    path.write_text(SUITE, "utf-16")
    with pytest.raises(privgym.PrivgymError, match="save it as UTF-8"):
        load_suite(str(path))


def test_a_file_that_starts_a_benchmark_when_loaded_is_refused(suite, tmp_path):
    with open(tmp_path / "mine.py", "a") as file:
        file.write(f"import privgym\nprivgym.benchmark({str(tmp_path / 'tiny.toml')!r})\n")
    with pytest.raises(privgym.PrivgymError, match="__main__"):
        privgym.benchmark(tmp_path / "tiny.toml", tmp_path / "out")


def test_other_folders_are_left_as_they_are(suite, cli):
    cli("benchmark", "--suite", "tiny.toml", "--out", "out")
    Path("other.toml").write_text(SUITE.replace("400", "500"))
    Path("notes").mkdir()
    Path("notes/runs.csv").write_text("mine")
    before = contents(".")
    for arguments, message in [
        (
            ("benchmark", "--suite", "quick", "--out", "out"),
            "holds the suite tiny, version 1, and this is quick",
        ),
        (("benchmark", "--suite", "other.toml", "--out", "out"), "with other problems or seeds"),
        (("benchmark", "--suite", "tiny.toml", "--out", "notes"), "is not empty"),
        (("benchmark", "--suite", "absent", "--out", "out"), "unknown suite 'absent'"),
        (("report", "out", "--out", "notes"), "runs.csv is in the way"),
        (("report", "notes"), "neither a run folder nor a benchmark's"),
        (("report", DATA / "benchmark-v1", "--out", "out"), "holds another benchmark"),
    ]:
        status, _, error = cli(*arguments)
        assert status == 2 and message in error
    assert contents(".") == before


def test_a_damaged_job_is_named(suite, cli):
    cli("benchmark", "--suite", "tiny.toml", "--out", "out")
    file = Path("out/jobs/small/bisect-0.json")
    for content in (file.read_bytes()[:99], file.with_stem("bisect-1").read_bytes()):
        file.write_bytes(content)
        status, _, error = cli("benchmark", "--suite", "tiny.toml", "--out", "out")
        assert status == 2 and str(file) in error and "Delete it" in error


def test_a_folder_of_format_1_opens():
    results = Results.of(BenchmarkFolder(DATA / "benchmark-v1"))
    scores = {name: each.score.iqm for name, each in results.by_problem["small"].items()}
    assert scores == {"bisect": 0.5, "sweep": 1, "broken": 0} and len(results.finished) == len(results.jobs)


def stock_job(name, env, seed=0, **arguments):
    algorithm = load_algorithms([(name, HERE)], load_suite("quick")[0])[name][0]
    small = {"copies": 16, "layers": [8]} | ({"learning_starts": 100} if name in ("DQN", "SAC") else {})
    algorithm = algorithm.model_copy(update={"settings": {env: algorithm.settings[env] | small}})
    entry = Entry(env=env, steps=1000, checkpoints=2, arguments=arguments)
    return Job(key=Key(problem=env, algorithm=name, seed=seed), entry=entry, algorithm=algorithm)


@pytest.mark.parametrize(
    ("name", "env"),
    [("PPO", "continuous"), ("MaskablePPO", "discrete"), ("DQN", "public"), ("SAC", "continuous")],
)
def test_a_stock_algorithm_repeats_itself_within_its_budget(name, env):
    first, again = (worker.run(stock_job(name, env, **SMALL)) for _ in range(2))
    assert first.status == "done", first.error
    assert (first.curve, first.episodes, first.findings) == (again.curve, again.episodes, again.findings)
    assert first.steps <= 1000 and (first.passed or [point["steps"] for point in first.curve] == [512, 992])


def task(steps=100, env="discrete", arguments=SMALL):
    return Task(env, arguments, steps, 4, 0, {})


@pytest.mark.parametrize(
    ("make", "actions", "expected"),
    [
        (lambda task: task.make_env(), 1, [25, 50, 75, 100]),
        (lambda task: task.make_vec(8, autoreset_mode="SameStep"), np.ones(8, int), [32, 56, 80, 96]),
        (lambda task: task.make_vec_env(30), np.ones(30, int), [30, 60, 90]),
    ],
)
def test_every_step_is_counted_and_none_is_taken_past_the_budget(make, actions, expected):
    def algorithm(task):
        env = make(task)
        task.watch(lambda seen: 1, env)
        for _ in range(1000):
            try:
                env.reset()
                env.step(actions)
            except Exception:  # This must not keep it going.
                pass

    judged, given = [], task()
    run_algorithm(given, algorithm, lambda policy, env, steps: judged.append(steps))
    assert [*judged, given.steps_taken] == expected


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (lambda task: task.make_env(queries=15), "the suite fixes queries"),
        (lambda task: task.watch(len, gym.make(IDS["discrete"])), "must come from the task"),
        (lambda task: task.watch(PPO("MlpPolicy", IDS["discrete"])), "must come from the task"),
        (lambda task: task.watch(PPO("MlpPolicy", task.make_env()).policy), "no environment of its own"),
        (
            lambda task: task.watch(len, vector.FlattenObservation(task.make_vec(2))),
            "through FlattenObservation",
        ),
        (lambda task: None, "named no policy"),
        (lambda task: PPO("MlpPolicy", task.make_env()).learn(task.steps), "named no policy"),
        (lambda task: SubprocVecEnv([task.make_env], "spawn"), "another process"),
    ],
)
def test_an_algorithm_cannot_change_the_problem_or_step_uncounted(algorithm, message):
    with pytest.raises(privgym.PrivgymError, match=message):
        run_algorithm(task(), algorithm, lambda *_: False)


@pytest.mark.parametrize(
    "make",
    [
        lambda task: vector.NormalizeObservation(vector.RecordEpisodeStatistics(task.make_vec(4))),
        lambda task: vector.NormalizeReward(
            vector.NormalizeObservation(gym.vector.SyncVectorEnv([task.make_env]))
        ),
        lambda task: gym.vector.SyncVectorEnv([lambda: gym.wrappers.NormalizeObservation(task.make_env())]),
    ],
)
def test_a_policy_is_shown_what_a_gymnasium_vector_environment_would_show_it(make):
    given, shown, weight = task(env="continuous"), [], torch.zeros(1, requires_grad=True)
    envs = make(given)
    given.watch(policy := lambda seen: shown.append(seen) or weight * 2, envs)
    with pytest.raises(privgym.PrivgymError, match="has no statistics"):
        privgym.from_policy(policy, envs)
    envs.reset(seed=0)
    for action in (0.5, -0.3, 0.1):
        envs.step(np.full((envs.num_envs, 1), action))
    privgym.from_policy(policy, envs).run(lambda query: True)
    layer = envs
    while not hasattr(layer, "obs_rms"):
        layer = layer.envs[0] if hasattr(layer, "envs") else layer.env
    layer.update_running_mean = False
    assert shown[0] == pytest.approx(envs.reset()[0][0], rel=1e-5) and shown[0].min() < 0


def test_a_path_may_hold_an_equals_sign(tmp_path):
    (tmp_path / "lr=0.1").mkdir()
    shutil.copy(HERE / "algorithms.py", tmp_path / "lr=0.1/mine.py")
    references = "lr=0.1/mine.py:bisect", "low=lr=0.1/mine.py:bisect"
    assert list(load_algorithms([(each, tmp_path) for each in references], load_suite("quick")[0])) == [
        "bisect",
        "low",
    ]


def test_an_allocator_is_played_through_its_wrappers():
    """The shipped policy behind a wrapper that shifts what it sees, against the same arithmetic by hand."""
    arguments = {"questions": 12}
    yardstick, policy = (
        OracleEpisodes.of(make_unwrapped("budget", **arguments).market, 6, 0),
        load_budget_policy(),
    )
    env = VecNormalize(DummyVecEnv([lambda: gym.make(IDS["budget"], **arguments)]), epsilon=0)
    env.obs_rms.mean += 0.3

    def by_hand(shift):
        def choose(seen, action_masks):
            return policy.predict(seen - shift, deterministic=True, action_masks=action_masks)[0]

        return (
            AllocatorPolicy(choose, gym.make(IDS["budget"], **arguments))
            .earnings(yardstick.scenarios)
            .tolist()
        )

    assert AllocatorPolicy(policy, env).earnings(yardstick.scenarios).tolist() == by_hand(0.3) != by_hand(0)


def test_an_allocation_run_scores_its_share_of_the_oracle(monkeypatch):
    monkeypatch.setattr("privgym.benchmarking.judges.EPISODES", 20)
    result = worker.run(stock_job("MaskablePPO", "budget", questions=5))
    oracle = OracleEpisodes.of(make_unwrapped("budget", questions=5).market, 20, 0).oracle.mean()
    assert result.score == pytest.approx(result.findings["value"] / oracle) and 0 < result.score <= 1
    assert result.passed is None and len(result.episodes[0]["decisions"]) == 5


def test_the_interquartile_mean_and_its_interval_match_brute_force():
    table = [[0.0, 0.2, 1.0], [0.5, 0.6, 0.9], [0.1, 0.1, 0.3], [0.7, 0.8, 1.0]]
    resamples = itertools.product(*(itertools.product(row, repeat=3) for row in table))
    means = np.sort(np.reshape(list(resamples), (-1, 12)))[:, 3:9].mean(axis=1)
    found = MeanScore.of(table)
    assert found.iqm == pytest.approx((0.2 + 0.3 + 0.5 + 0.6 + 0.7 + 0.8) / 6)
    assert found[1:] == pytest.approx(np.quantile(means, [0.025, 0.975]), abs=0.01)
    assert MeanScore.of([[0.4], [0.6]]) == (0.5, None, None)


def test_skipping_what_is_hard_earns_nothing():
    heading = Heading("discrete", privgym.Problem(), 13, "")
    skips = {"all": [], "a problem": [("b", 0), ("b", 1)], "a seed": [("b", 1)]}
    finished = {}
    for name, problem, seed in itertools.product(skips, "ab", (0, 1)):
        key, skipped = Key(problem=problem, algorithm=name, seed=seed), (problem, seed) in skips[name]
        finished[key] = Result(key=key, status="skipped" if skipped else "done", score=float(not skipped))
    results = Results("", {"a": heading, "b": heading}, list(finished), finished)
    assert list(results.by_group[heading.group]) == ["all", "a seed"]
    assert results.by_problem["b"]["a seed"].score.iqm == 0.5
