"""The environment of a run that names none. `privgym train` and `Settings.create` choose alike."""

from collections.abc import Callable, Set
from typing import TypeVar

from privgym.core.errors import PrivgymError
from privgym.envs import IDS, AuditedEnv, DiscreteSearch, RelativeSearch
from privgym.envs.registration import env_class

T = TypeVar("T")

DEFAULT_ENV = RelativeSearch.name
MODEL_OPTIONS = frozenset({"noise", "accuracy", "watched", "dimensions"})
"""The arguments of `Problem` that only some environments take."""


def choose_env(make: Callable[[str], T], model: Set[str], options: Set[str]) -> tuple[list[T], str | None]:
    """Try the first environment that takes the options. If that is the default one, try the grid too.

    Args:
        make: takes an environment's name, and returns the run's settings there or raises PrivgymError.
        model: the names in the problem's JSON.
        options: the names of the other arguments that the user gave.

    Returns:
        The settings on each that served, the best first, and why that is not the default one, if it is not.

    Raises:
        PrivgymError: the first one's, if none served.
    """
    needed = model & MODEL_OPTIONS
    searches = (name for name in IDS if issubclass(env_class(name), AuditedEnv))
    takes = {name: env_class(name).parameters() for name in (DEFAULT_ENV, DiscreteSearch.name, *searches)}
    for_model = [name for name in takes if needed <= takes[name]] or [DEFAULT_ENV]
    first = next((name for name in for_model if options <= takes[name]), for_model[0])
    served = {}
    refusals = {}
    for name in [first, DiscreteSearch.name] if first == DEFAULT_ENV else [first]:
        try:
            served[name] = make(name)
        except PrivgymError as error:
            refusals[name] = error
    if not served:
        raise refusals[first]
    if DEFAULT_ENV in served:
        return list(served.values()), None
    untaken = " or ".join(sorted((needed | options) - takes[DEFAULT_ENV]))
    cause = refusals.get(DEFAULT_ENV, f"it takes no {untaken}")
    [(name, settings)] = served.items()
    return [settings], f"This run uses the {name} environment, and not the {DEFAULT_ENV} one: {cause}."
