import json
import os
import signal
import stat
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import privgym
from privgym import PrivgymError, Problem, StorageError, StrategyError, bin_weights
from privgym.search.coins import coins_from

PRICE = Problem(2, 20, 4, low=20, high=500, prior="lognorm:0.5,scale=100")
PRICE_OPTIONS = ["--epsilon", 2, "--delta", 20, "--range", 20, 500, "--prior", "lognorm:0.5,scale=100"]


def shuffled(ask, coins):
    points = list(range(1, 8))
    coins.shuffle(points)
    return (sum(ask(point / 8) for point in points) + 0.5) / 8


def deep(ask, coins, rounds=20):
    low = 0.0
    for step in range(1, rounds):
        ask(coins.randrange(1000) / 1000)
        low += ask(low + 2**-step) * 2**-step
    return low


def answer(search, target, count):
    for _ in range(count):
        search.tell(target >= search.query)
    return search


@pytest.mark.parametrize(
    ("source", "problem", "target", "is_listed"),
    [
        ("planned", PRICE, [137.3], True),
        (
            "replicated-quantiles",
            Problem(8, 8, 2, low=-9, high=99, prior=bin_weights([3, 0, 1])),
            [98.0],
            True,
        ),
        (shuffled, Problem("1/8", "1/4", 4), [0.3], True),
        ("opportunistic", Problem(), [0.251], True),
        ("planned-with-coins", Problem(10, 40, 3, low=0, high=640), [314.1], True),
        ("two-phase", Problem("2^-14"), [0.7], False),
        ("two-phase", Problem("1/16", "1/8", 4, dimensions=2), [0.7, 0.2], False),
        ("bisection", Problem("1/8", "1/8", 2, noise=0.1), [0.7], False),
    ],
)
def test_a_search_resumed_after_every_answer_asks_what_an_unbroken_one_does(
    tmp_path, source, problem, target, is_listed
):
    strategy = privgym.load_strategy(source, problem)
    file = tmp_path / "search.json"
    strategy.start(check=False).save(file)
    stored = json.loads(file.read_text())["content"]
    assert bool(stored["runs"]) == is_listed
    while (search := privgym.resume(file)).query is not None:
        assert search.estimate is None
        search.tell(target[search.axis] >= search.query)
        search.save(file)
    run = strategy.run(lambda query, axis=0: target[axis] >= query, stored["coin_seed"])
    assert (search.queries, search.responses, search.estimate) == (run.queries, run.responses, run.estimate)
    with pytest.raises(PrivgymError, match="is over"):
        search.tell(True)


def test_the_coins_are_fresh_unless_seeded():
    strategy = privgym.load_strategy(shuffled, Problem("1/8", "1/4", 4))
    fresh = {answer(strategy.start(check=False), 0.3, 7).queries for _ in range(5)}
    seeded = {answer(strategy.start(3, check=False), 0.3, 7).queries for _ in range(5)}
    assert len(fresh) > 1 and len(seeded) == 1


def test_a_large_function_must_be_given_again_and_unchanged(tmp_path):
    problem = Problem("2^-19")
    file = tmp_path / "search.json"
    search = answer(privgym.load_strategy(deep, problem).start(check=False), 0.3, 5)
    search.save(file)
    with pytest.raises(PrivgymError, match="give it again"):
        privgym.resume(file)
    with pytest.raises(StrategyError, match="does not ask what"):
        privgym.resume(file, lambda ask, coins: deep(ask, coins, 19))
    assert answer(privgym.resume(file, deep), 0.3, 33).queries == answer(search, 0.3, 33).queries


def test_a_strategy_that_does_not_pass_is_refused():
    with pytest.raises(StrategyError, match="not private for .*lognorm.* leak 0.384.*check=False"):
        privgym.load_strategy("two-phase", PRICE).start()
    with pytest.raises(StrategyError, match="not accurate"):
        privgym.load_strategy(lambda ask: 0.5, Problem()).start()
    assert privgym.load_strategy("two-phase", PRICE).start(check=False).query == 260


def test_the_refusal_does_not_round_a_rare_miss_away():
    with pytest.raises(StrategyError, match="not accurate.*accuracy 0.99999,"):
        privgym.load_strategy(lambda ask: 0.75 if ask(0.50001) else 0.25, Problem("1/2", "1/2", 1)).start()


def test_a_bad_answer_changes_nothing():
    search = privgym.load_strategy("replicated-bisection", Problem(low=0, high=100)).start()
    search.tell(False)
    for bad, cause in (
        (True, "cannot be at least 50.0: answer 1 said .* below 25.0"),
        ("no", "True or False"),
    ):
        with pytest.raises(PrivgymError, match=cause):
            search.tell(bad)
    assert (search.query, search.responses) == (50, (False,))


def test_the_file_is_private_and_no_answer_is_overwritten(tmp_path):
    strategy = privgym.load_strategy("two-phase", Problem())
    file = tmp_path / "search.json"
    Path(f"{file}.privgym-partial").write_text("left by a crash")
    answer(strategy.start(0), 0.3, 1).save(file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    behind, other = privgym.resume(file), answer(privgym.resume(file), 0.1, 1)
    answer(privgym.resume(file), 0.3, 1).save(file)
    for search in (behind, other, strategy.start(0)):
        with pytest.raises(StorageError, match="has answers that this search does not"):
            search.save(file)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(StorageError, match="in the way"):
        behind.save(tmp_path / "notes.txt")
    assert privgym.resume(file).responses == (False, True) and (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("problem", [Problem("1/32", "1/8", 2), Problem("1/16", "1/4", 2, noise=0.1)])
def test_a_mistyped_answer_is_taken_back_and_the_search_asks_what_it_would_have(problem, tmp_path):
    strategy, file = privgym.load_strategy("two-phase", problem), tmp_path / "search.json"
    right = strategy.run(lambda query: query <= 0.3, 0)
    search = strategy.start(0, check=False)
    for response, following in zip(right.responses[:5], right.queries[1:], strict=False):
        try:
            search.tell(not response)
        except PrivgymError:  # It contradicts an earlier one.
            search.tell(response)
        search.save(file)
        stale, search = privgym.resume(file), privgym.resume(file)
        assert ("as high as 1" in search.undo()) == (stale.query != following)
        search.tell(response)
        search.save(file)
        with pytest.raises(StorageError, match="has answers that this search does not"):
            stale.save(file)
    assert privgym.resume(file).queries == right.queries[:5]


def test_only_the_latest_answer_can_be_taken_back(cli):
    cli("search", "s.json", "--strategy", "bisection", "--no-check")
    with pytest.raises(PrivgymError, match="no answer to take back"):
        privgym.resume("s.json").undo()
    for said in ("yes", "no"):
        cli("search", "s.json", "--answer", said)
    assert "--undo 2" in cli("search", "s.json", "--to", 2, "--answer", "yes")[2]
    assert "the next query has been answered" in cli("search", "s.json", "--undo", 1)[2]
    status, out, _ = cli("search", "s.json", "--undo", 2)
    assert (
        status == 0 and "0.625, has not been sent" in out and "Query 2: is the target at least 0.75?" in out
    )
    assert "has no answer to take back" in cli("search", "s.json", "--undo", 2)[2]
    assert "the next query has been answered" in cli("search", "s.json", "--undo", 1)[2]
    assert "at least 0.875?" in cli("search", "s.json", "--to", 2, "--answer", "yes")[1]


def test_the_size_of_the_file_shows_no_answer(tmp_path):
    strategy, sizes = privgym.load_strategy("two-phase", Problem(7, 60, 4, low=-3, high=1000)), set()
    for target in (0, 333, 999):
        search, file = strategy.start(check=False), tmp_path / f"{target}.json"
        while search.query is not None:
            search.tell(search.query <= target)
            search.save(file)
            sizes.add(file.stat().st_size)
    assert len(sizes) == 1


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: len(text) // 2], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: "[]", "is damaged"),
        (lambda text: text.replace('"responses": [false', '"responses": [true'), "checksum"),
        (lambda text: text.replace('"content"', '"contents"'), "is damaged"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "later privgym"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, cause):
    file = tmp_path / "search.json"
    answer(privgym.load_strategy("two-phase", Problem()).start(), 0.3, 2).save(file)
    file.write_text(damage(file.read_text()))
    with pytest.raises(StorageError, match=cause):
        privgym.resume(file)


def test_a_stored_search_of_version_1_goes_on():
    search = privgym.resume(Path(__file__).parent.parent / "data/search-v1.json")
    assert (search.responses, search.query) == ((False, True), 3.0)
    while search.query is not None:
        search.tell(search.query <= 3.2)
    assert search.estimate == 3.5


def test_a_stored_search_with_keyed_coins_goes_on():
    search = privgym.resume(Path(__file__).parent.parent / "data/search-v2.json")
    assert search.to_json()["strategy"] == "planned-with-coins" and len(search.responses) == 5
    while search.query is not None:
        search.tell(search.query <= 0.3141)
    assert (len(search.queries), search.queries[-1]) == (120, 0.3765638864340902)
    assert abs(search.estimate - 0.3141) <= 2**-21


def test_the_command_uses_coins_where_they_are_cheaper(cli):
    def started(file, level):
        return json.loads(cli("search", file, "--level", level, "--json")[1])

    assert started("four.json", 4)["strategy"] == "planned"
    for file in ("a.json", "b.json"):
        state = started(file, 3)
        assert state["strategy"] == "planned-with-coins" and "11 queries at most" in state["verdict"]
    keys = {json.loads(Path(file).read_text())["content"]["coin_seed"] for file in ("a.json", "b.json")}
    assert [len(bytes.fromhex(key)) for key in keys] == [32, 32]


def test_keyed_coins_are_fair_and_follow_their_key():
    coins = coins_from("a key")
    draws = Counter((coins.randrange(3), coins.flip(0.25)) for _ in range(12_000))
    for (_, flip), count in draws.items():
        assert count == pytest.approx(1000 if flip else 3000, abs=200)
    first, again, other = (coins_from(key).randrange(2**200) for key in ("a key", "a key", "another"))
    assert len(draws) == 6 and 2**150 < first == again != other


_KILLED = """
import os, signal, sys
import privgym

def kill_at(line):
    def trace(frame, event, argument):
        nonlocal line
        if frame.f_code.co_name not in ("save", "write_atomically"):
            return None
        if not (line := line - 1):
            os.kill(os.getpid(), signal.SIGKILL)
        return trace
    sys.settrace(trace)

for line in range(1, 60):
    before = privgym.resume("search.json").responses
    if not (child := os.fork()):
        search = privgym.resume("search.json")
        search.tell(0.3 >= search.query)
        kill_at(line)
        search.save("search.json")
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    after = privgym.resume("search.json").responses
    assert after[: len(before)] == before
    print(status, len(after) - len(before))
    if not status:
        break
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_kill_at_any_line_of_saving_loses_no_acknowledged_answer(tmp_path):
    privgym.load_strategy("dense", Problem("1/32")).start().save(tmp_path / "search.json")
    done = subprocess.run([sys.executable, "-c", _KILLED], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    killed = -signal.SIGKILL
    assert set(done.stdout.splitlines()) == {f"{killed} 0", f"{killed} 1", "0 1"}


def test_the_command_finds_a_price(cli):
    status, out, _ = cli("search", "price.json", *PRICE_OPTIONS)
    assert status == 0 and "accurate, private" in out and "lognorm" in out and "at least 160.0?" in out
    assert cli("search", "price.json", *PRICE_OPTIONS)[1] == out
    state = json.loads(cli("search", "price.json", "--json")[1])
    while state["query"] is not None:
        said = "yes" if state["query"] <= 337.9 else "NO"
        command = "search", "price.json", "--answer", said, "--to", state["answered"] + 1, "--json"
        state = json.loads(cli(*command)[1])
        assert json.loads(cli(*command)[1]) == state
    assert state["estimate"] == 337 and "The estimate is 337.0" in cli("search", "price.json")[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["new.json", "--answer", "yes"], "no search in new.json"),
        (["new.json", "--strategy", "bisection"], "--no-check"),
        (["new.json", "--range", 5, 1], "reversed"),
        (["new.json", "--prior", "weights:1,-1"], "negative"),
        (["old.json", "--level", 2], "choose a new file"),
        (["old.json", "--strategy", "dense"], "does not ask what"),
        (["old.json", "--answer", "no", "--to", 1], "already has the other answer"),
        (["old.json", "--answer", "no", "--to", 3], "has not been asked"),
        (["old.json", "--answer", "maybe"], "yes"),
    ],
)
def test_the_command_refuses_and_changes_nothing(cli, arguments, cause):
    assert cli("search", "old.json", "--strategy", "bisection", "--no-check")[0] == 0
    cli("search", "old.json", "--answer", "yes")
    before = Path("old.json").read_bytes()
    status, _, error = cli("search", *arguments)
    assert status == 2 and cause in error
    assert Path("old.json").read_bytes() == before and not Path("new.json").exists()
