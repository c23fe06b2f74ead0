"""Asking a user's oracle, for strategies and environments alike."""

from collections.abc import Callable
from typing import Any

from privgym.core.errors import PrivgymError
from privgym.core.numbers import as_scalar

Ask = Callable[..., bool]
"""Takes a query q, and in several dimensions an axis, and says whether the target is at least q."""


def check_oracle(oracle: object) -> None:
    """Raise PrivgymError unless the oracle can be called."""
    if not callable(oracle):
        raise PrivgymError(f"the oracle must be a function such as `lambda q: target >= q`, not {oracle!r}")


def consult(oracle: Ask, query: float, *axis: int) -> bool:
    """Ask the oracle whether the target is at least `query`. In several dimensions, give the axis too.

    Raises:
        PrivgymError: if the oracle raises, or answers anything but True, False, 1 or 0.
    """
    try:
        response: Any = oracle(query, *axis)
    except PrivgymError:
        raise
    except Exception as error:
        raise PrivgymError(f"the oracle raised {error!r} (query {query})") from error
    return response if response is True or response is False else read_response(response, query)


def read_response(response: object, query: float) -> bool:
    """The response to `query` as a bool. It raises PrivgymError unless it is True, False, 1 or 0."""
    scalar = as_scalar(response)
    if not isinstance(scalar, int | float) or scalar not in (0, 1):
        raise PrivgymError(f"the oracle must answer True or False, not {response!r} (query {query})")
    return bool(scalar)


class HoldsSecrets:
    """Marks a class whose objects hold targets, as an environment does. The audit watches for those."""
