"""Suites of problems, algorithms and seeds."""

import hashlib
import importlib.util
import os
import sys
import threading
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from privgym.core.errors import PrivgymError
from privgym.core.importing import import_function
from privgym.envs import make_bare
from privgym.envs.audited import AuditedEnv
from privgym.envs.hyperparameters import ALGORITHMS, algorithms_for, stock_hyperparameters
from privgym.envs.registration import env_class, load_env
from privgym.search.problem import Problem

SUITES = ("quick", "standard", "full")
STOCK_FUNCTION = "privgym.agents.benchmark.algorithm:train"
MOST_JOBS = 100_000
_HERE = Path(__file__).parent
_LOADING = threading.Lock()
_UNSCORED = ("adversary", "problems", "public_table", "render_mode")


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)


class Entry(Strict):
    """One problem of a suite, and its budget."""

    env: str
    steps: Annotated[int, Field(ge=1)]
    checkpoints: Annotated[int, Field(ge=1, le=1000)] = 20
    arguments: dict[str, JsonValue] = {}

    def search(self) -> tuple[Problem, int] | None:
        """The search problem and the queries that it allows, or None for allocation."""
        env = make_bare(self.env, **self.arguments)
        return (env.problem, env.queries) if isinstance(env, AuditedEnv) else None


class Suite(Strict):
    """What results must share to be comparable."""

    name: str
    version: int
    seeds: Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1)]
    problems: Annotated[dict[str, Entry], Field(min_length=1)]

    def __str__(self) -> str:
        return f"{self.name}, version {self.version}"


class _File(Suite):
    format: Literal[1]
    algorithms: list[str] = []


class Algorithm(Strict):
    """A function of a task. Results are of the same algorithm if these are equal."""

    function: str
    sha256: str = ""
    """Of the file that holds a user's function."""
    settings: dict[str, dict[str, JsonValue]] | None = None
    """For each environment that it fits. None for a user's algorithm, which is tried on all."""

    def fits(self, entry: Entry) -> bool:
        return self.settings is None or entry.env in self.settings


class Code(Strict):
    """A user's file, which travels with each job. Its bytes are read as Latin-1."""

    path: str
    text: str

    @classmethod
    def of(cls, path: Path) -> "Code":
        return cls(path=str(path.resolve()), text=path.read_bytes().decode("latin-1"))

    def at_hand(self, scratch: Path) -> Path:
        """The user's file if it is here unchanged, so that it can import its neighbours, or else a copy."""
        path, content = Path(self.path), self.text.encode("latin-1")
        if not (os.path.isfile(path) and path.read_bytes() == content):
            path = scratch / path.name
            path.write_bytes(content)
        sys.path.insert(0, str(path.parent))
        return path


Algorithms = dict[str, tuple[Algorithm, Code | None]]


def faults(error: ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])


def load_suite(source: str) -> tuple[Suite, list[str], Path]:
    """A suite from its name or its file, with its algorithms, and the folder that their paths start from."""
    path = _HERE / "suites" / f"{source}.toml" if source in SUITES else Path(source).expanduser()
    if not path.is_file():
        raise PrivgymError(f"unknown suite {source!r}: choose from {', '.join(SUITES)}, or give a TOML file")
    try:
        read = _File.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
        if len(set(read.seeds)) < len(read.seeds):
            raise PrivgymError("a seed is listed twice")
        if len(read.seeds) * len(read.problems) > MOST_JOBS:
            raise PrivgymError(f"problems times seeds may be at most {MOST_JOBS:,}")
        for name, entry in read.problems.items():
            _check(name, entry, path.parent)
    except UnicodeError:
        raise PrivgymError(
            f"the suite {source} is not UTF-8 text, as TOML must be: save it as UTF-8"
        ) from None
    except ValueError as error:
        cause = faults(error) if isinstance(error, ValidationError) else error
        raise PrivgymError(f"the suite {source} is malformed: {cause}") from error
    return Suite(**{name: getattr(read, name) for name in Suite.model_fields}), read.algorithms, path.parent


def _check(name: str, entry: Entry, folder: Path) -> None:
    try:
        load_env(entry.env, folder)
        if refused := [each for each in _UNSCORED if each in entry.arguments]:
            raise PrivgymError(f"a suite cannot set {', '.join(refused)}")
        entry.search()
    except (PrivgymError, TypeError) as error:
        raise PrivgymError(f"problems.{name}: {str(error).partition(' was raised from')[0]}") from error


def load_algorithms(references: Iterable[tuple[str, Path]], suite: Suite) -> Algorithms:
    """Each reference is a name of ours or "[NAME=]file.py:function", with the folder that it starts from."""
    loaded: Algorithms = {}
    found: tuple[Algorithm, Code | None]
    for reference, folder in references:
        if reference in ALGORITHMS:
            name, found = reference, (_stock(reference, suite), None)
        elif ":" in reference:
            named = "=" in reference and not os.path.isfile(folder / reference.rpartition(":")[0])
            name, place = reference.split("=", 1) if named else ("", reference)
            name, found = name or place.rpartition(":")[2], _users(place, folder)
            if name in ALGORITHMS:
                raise PrivgymError(f"{name} is one of privgym's algorithms: name yours as NAME={place}")
        else:
            raise PrivgymError(
                f"unknown algorithm {reference!r}: choose from {', '.join(ALGORITHMS)}, or give "
                "'file.py:function'"
            )
        if loaded.setdefault(name, found) != found:
            raise PrivgymError(f"two algorithms are named {name!r}: name each as NAME=file.py:function")
    return loaded


def _stock(name: str, suite: Suite) -> Algorithm:
    """One of privgym's algorithms, with its hyperparameters for those of the suite's environments it fits."""
    envs = {entry.env: make_bare(entry.env, **entry.arguments) for entry in suite.problems.values()}
    settings = {
        env: stock_hyperparameters(type(made), name)
        for env, made in envs.items()
        if name in algorithms_for(made)
    }
    return Algorithm(function=STOCK_FUNCTION, settings=settings)


def env_source(env: str, folder: Path) -> str | Code:
    """The module or the file that registers an environment, for a job's process to load."""
    module = env_class(env).__module__
    source = env.rpartition(":")[0] or (str(sys.modules[module].__file__) if module == "__main__" else module)
    return Code.of(folder / Path(source).expanduser()) if source.endswith(".py") else source


def _try_out(place: str) -> None:
    """Load the function now, so that a mistake in it is one error and not many failed jobs."""
    if not _LOADING.acquire(blocking=False):
        raise PrivgymError("it starts a benchmark when loaded: put that under `if __name__ == '__main__':`")
    try:
        import_function(place)
    finally:
        _LOADING.release()


def _users(place: str, folder: Path) -> tuple[Algorithm, Code | None]:
    source, _, function = place.rpartition(":")
    if not source.endswith(".py"):
        _try_out(place)
        spec = importlib.util.find_spec(source)
        content = Path(spec.origin).read_bytes() if spec and spec.origin else b""
        return Algorithm(function=place, sha256=hashlib.sha256(content).hexdigest()), None
    path = (folder / Path(source).expanduser()).resolve()
    _try_out(f"{path}:{function}")
    content = path.read_bytes()
    algorithm = Algorithm(function=f"{path.name}:{function}", sha256=hashlib.sha256(content).hexdigest())
    return algorithm, Code.of(path)
