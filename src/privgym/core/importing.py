"""Finding a user's function from a string."""

import importlib
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from privgym.core.errors import PrivgymError


def import_function(reference: str) -> Callable[..., Any]:
    """The function that `file.py:function` or `module:function` names. This runs that file's code.

    Raises:
        PrivgymError: if the code cannot be loaded, or has no such function.
    """
    source, _, name = reference.rpartition(":")
    names = run_source(source)
    if not callable(names.get(name)):
        raise PrivgymError(f"{source} has no function named {name!r}")
    function: Callable[..., Any] = names[name]
    return function


def run_source(source: str) -> dict[str, Any]:
    """Run a `.py` file or import a module, and return its global variables.

    Raises:
        PrivgymError: if it is not found, or its code raises or exits.
    """
    try:
        return _run_file(source) if source.endswith(".py") else vars(importlib.import_module(source))
    except (Exception, SystemExit) as error:
        raise PrivgymError(f"cannot load {source}: {type(error).__name__}: {error}") from error


def _run_file(source: str) -> dict[str, Any]:
    """Run a file as `python file.py` would, with its folder on the path, but not as `__main__`."""
    path = Path(source).expanduser().resolve()
    sys.path.insert(0, str(path.parent))
    try:
        return runpy.run_path(str(path))
    finally:
        sys.path.remove(str(path.parent))
