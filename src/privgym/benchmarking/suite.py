"""Suites of problems and seeds, and the algorithms that run on them. docs/formats.md has the format."""

import hashlib
import importlib.util
import os
import sys
import threading
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError, ValidationInfo, field_validator

from privgym.agents.games.hyperparameters import (
    ALGORITHMS,
    algorithms_for,
    stock_hyperparameters,
    training_table,
)
from privgym.baselines.search.adversaries import ADVERSARIES, DEFAULT
from privgym.core.errors import PrivgymError
from privgym.core.importing import import_function
from privgym.envs import make_unwrapped
from privgym.envs.audited import AuditedEnv
from privgym.envs.registration import env_class, load_env
from privgym.search.prior_reading import upgraded
from privgym.search.problem import Problem

SUITES = ("quick", "standard", "full")
STOCK_FUNCTION = "privgym.agents.benchmark.algorithm:train"
RANDOM_SEARCH = "random-search"
MOST_JOBS = 100_000
_HERE = Path(__file__).parent
_LOADING = threading.Lock()
_FORBIDDEN_ARGUMENTS = ("problems", "public_table", "render_mode", "workload")


class Strict(BaseModel):
    """An immutable record that refuses unknown fields, and converts no types."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)


class Entry(Strict):
    """One problem of a suite.

    Attributes:
        env: the name of its environment.
        steps: the budget of each run.
        checkpoints: how many times a run is judged, at even intervals.
        arguments: the environment's.
    """

    env: str
    steps: Annotated[int, Field(ge=1)]
    checkpoints: Annotated[int, Field(ge=1, le=1000)] = 20
    arguments: dict[str, JsonValue] = {}

    def search(self) -> tuple[Problem, int] | None:
        """The search problem and the queries that it allows, or None for allocation."""
        env = make_unwrapped(self.env, **self.arguments)
        return (env.problem, env.queries) if isinstance(env, AuditedEnv) else None


class Suite(Strict):
    """The problems and the seeds. Results are comparable only if their suites are equal.

    Where a problem names no adversary, it has the environment's default, or in `format` 1 a scripted one.
    """

    format: Literal[1, 2] = 1
    name: str
    version: int
    seeds: Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1)]
    problems: Annotated[dict[str, Entry], Field(min_length=1)]

    @field_validator("problems")
    @classmethod
    def _with_todays_priors(cls, problems: dict[str, Entry], info: ValidationInfo) -> dict[str, Entry]:
        if info.data.get("format") != 1:
            return problems
        return {
            name: entry.model_copy(update={"arguments": upgraded(entry.arguments)})
            for name, entry in problems.items()
        }

    def __str__(self) -> str:
        return f"{self.name}, version {self.version}"


class _SuiteFile(Suite):
    """A suite as its TOML file has it. The algorithms are no part of the suite, since more can be added."""

    format: Literal[1, 2]
    algorithms: list[str] = []


class Algorithm(Strict):
    """What identifies an algorithm. Results are of the same algorithm if these are equal.

    Attributes:
        function: the function of a task, as "module:function" or "file.py:function".
        sha256: the checksum of the file that holds a user's function.
        settings: the hyperparameters for each environment that it fits. None for a user's algorithm, which is
            tried on all.
    """

    function: str
    sha256: str = ""
    settings: dict[str, dict[str, JsonValue]] | None = None

    def fits(self, entry: Entry) -> bool:
        """Whether it is run on this problem."""
        return self.settings is None or entry.env in self.settings


class Code(Strict):
    """A user's file, which travels with each job. `text` is its bytes as Latin-1, which keeps any byte."""

    path: str
    text: str

    @classmethod
    def of(cls, path: Path) -> "Code":
        return cls(path=str(path.resolve()), text=path.read_bytes().decode("latin-1"))

    def local_path(self, scratch: Path) -> Path:
        """A path to the file on this machine, whose folder is put on `sys.path`.

        That is the original if it is here unchanged, so that it can import its neighbours. Otherwise it is a
        copy in `scratch`.
        """
        path = Path(self.path)
        content = self.text.encode("latin-1")
        if not (os.path.isfile(path) and path.read_bytes() == content):
            path = scratch / path.name
            path.write_bytes(content)
        sys.path.insert(0, str(path.parent))
        return path


Algorithms = dict[str, tuple[Algorithm, Code | None]]


def describe_errors(error: ValidationError) -> str:
    """The first five of Pydantic's errors, on one line."""
    return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])


def load_suite(source: str) -> tuple[Suite, list[str], Path]:
    """Read and check a suite. This runs the file of any environment that it names.

    Args:
        source: the name of one of privgym's suites, or a TOML file.

    Returns:
        The suite, the algorithms that its file lists, and the folder that their paths start from.

    Raises:
        PrivgymError: if there is no such suite, or it is malformed.
    """
    path = _HERE / "suites" / f"{source}.toml" if source in SUITES else Path(source).expanduser()
    if not path.is_file():
        raise PrivgymError(f"unknown suite {source!r}: choose from {', '.join(SUITES)}, or give a TOML file")
    try:
        suite_file = _SuiteFile.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
        if len(set(suite_file.seeds)) < len(suite_file.seeds):
            raise PrivgymError("a seed is listed twice")
        if len(suite_file.seeds) * len(suite_file.problems) > MOST_JOBS:
            raise PrivgymError(f"problems times seeds may be at most {MOST_JOBS:,}")
        for name, entry in suite_file.problems.items():
            _check_entry(name, entry, path.parent)
    except UnicodeError:
        raise PrivgymError(
            f"the suite {source} is not UTF-8 text, as TOML must be: save it as UTF-8"
        ) from None
    except ValueError as error:
        cause = describe_errors(error) if isinstance(error, ValidationError) else error
        raise PrivgymError(f"the suite {source} is malformed: {cause}") from error
    suite = Suite(**{name: getattr(suite_file, name) for name in Suite.model_fields})
    return suite, suite_file.algorithms, path.parent


def _check_entry(name: str, entry: Entry, folder: Path) -> None:
    """Make the entry's environment, so that a mistake in the suite shows before any job starts."""
    try:
        load_env(entry.env, folder)
        if refused := [each for each in _FORBIDDEN_ARGUMENTS if each in entry.arguments]:
            raise PrivgymError(f"a suite cannot set {', '.join(refused)}")
        if entry.arguments.get("adversary", DEFAULT) not in (DEFAULT, *ADVERSARIES):
            raise PrivgymError(
                f"a suite cannot set adversary to other than {DEFAULT} or a scripted one's name"
            )
        entry.search()
    except (PrivgymError, TypeError) as error:  # Gymnasium appends " was raised from ..." to a TypeError.
        raise PrivgymError(f"problems.{name}: {str(error).partition(' was raised from')[0]}") from error


def load_algorithms(references: Iterable[tuple[str, Path]], suite: Suite) -> Algorithms:
    """Find algorithms, and check that each loads. This runs users' files.

    Args:
        references: each is a name of privgym's, "[NAME=]file.py:function" or "[NAME=]module:function", with
            the folder that its path starts from.
        suite: the suite whose environments decide the hyperparameters of privgym's algorithms.

    Returns:
        By name, each algorithm and its file, or None if no file has to travel with it.

    Raises:
        PrivgymError: if one is unknown or does not load, or if two have one name.
    """
    loaded: Algorithms = {}
    algorithm_and_code: tuple[Algorithm, Code | None]
    for reference, folder in references:
        if reference in ALGORITHMS:
            name = reference
            algorithm_and_code = _stock_algorithm(reference, suite), None
        elif reference == RANDOM_SEARCH:
            name = reference
            algorithm_and_code = _random_search(suite), None
        elif ":" in reference:
            named = "=" in reference and not os.path.isfile(folder / reference.rpartition(":")[0])
            name, location = reference.split("=", 1) if named else ("", reference)
            name = name or location.rpartition(":")[2]
            algorithm_and_code = _user_algorithm(location, folder)
            if name in (*ALGORITHMS, RANDOM_SEARCH):
                raise PrivgymError(f"{name} is one of privgym's algorithms: name yours as NAME={location}")
        else:
            raise PrivgymError(
                f"unknown algorithm {reference!r}: choose from {', '.join(ALGORITHMS)}, {RANDOM_SEARCH}, "
                "or give 'file.py:function'"
            )
        if loaded.setdefault(name, algorithm_and_code) != algorithm_and_code:
            raise PrivgymError(f"two algorithms are named {name!r}: name each as NAME=file.py:function")
    return loaded


def _stock_algorithm(name: str, suite: Suite) -> Algorithm:
    """One of privgym's algorithms, with its hyperparameters for those of the suite's environments it fits."""
    envs = {entry.env: make_unwrapped(entry.env, **entry.arguments) for entry in suite.problems.values()}
    settings = {
        env: stock_hyperparameters(type(made), name)
        for env, made in envs.items()
        if name in algorithms_for(made)
    }
    return Algorithm(function=STOCK_FUNCTION, settings=settings)


def _random_search(suite: Suite) -> Algorithm:
    """Random search, which fits every environment. It plays each network for so many `episodes`."""
    usual = {"units": 32, "copies": 512, "episodes": 16}
    settings = {
        entry.env: usual | training_table(env_class(entry.env))["stock"].get(RANDOM_SEARCH, {})
        for entry in suite.problems.values()
    }
    return Algorithm(function="privgym.agents.benchmark.random_search:search", settings=settings)


def env_source(env: str, folder: Path) -> str | Code:
    """The module or the file that registers an environment, for a job's process to load."""
    module = env_class(env).__module__
    source = env.rpartition(":")[0] or (str(sys.modules[module].__file__) if module == "__main__" else module)
    return Code.of(folder / Path(source).expanduser()) if source.endswith(".py") else source


def _check_loads(location: str) -> None:
    """Load the function now, so that a mistake in it is one error and not many failed jobs."""
    if not _LOADING.acquire(blocking=False):
        raise PrivgymError("it starts a benchmark when loaded: put that under `if __name__ == '__main__':`")
    try:
        import_function(location)
    finally:
        _LOADING.release()


def _user_algorithm(location: str, folder: Path) -> tuple[Algorithm, Code | None]:
    """The algorithm at "file.py:function" or "module:function". Only a file travels with the jobs."""
    source, _, function = location.rpartition(":")
    if not source.endswith(".py"):
        _check_loads(location)
        spec = importlib.util.find_spec(source)
        content = Path(spec.origin).read_bytes() if spec and spec.origin else b""
        return Algorithm(function=location, sha256=hashlib.sha256(content).hexdigest()), None
    path = (folder / Path(source).expanduser()).resolve()
    _check_loads(f"{path}:{function}")
    content = path.read_bytes()
    algorithm = Algorithm(function=f"{path.name}:{function}", sha256=hashlib.sha256(content).hexdigest())
    return algorithm, Code.of(path)
