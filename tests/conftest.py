import os
import shutil

import pytest
from hypothesis import settings

from privgym.core.tables import Dialect

os.environ["OMP_NUM_THREADS"] = "1"
settings.register_profile("privgym", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("privgym")


@pytest.fixture(autouse=True)
def own_ledger(monkeypatch, tmp_path):
    """No test may charge the user's real ledger."""
    monkeypatch.setattr("privgym.mining.ledger.user_data_path", lambda name: tmp_path / "home" / name)


@pytest.fixture(scope="session")
def delays():
    """The arrival delays of the flights table."""
    from privgym.core.tables import reading as tables

    with tables.flights_file() as path:
        return tables.read_column(path, "arr_delay", Dialect())


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (path := shutil.which("chromium")):
        pytest.skip("needs chromium, which .ci/run installs")
    quiet = (
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Run the command in a scratch folder, and return its status, standard output and standard error."""
    from privgym.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.syspath_prepend(tmp_path / "unused")  # Restores sys.path afterwards.

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["privgym", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
