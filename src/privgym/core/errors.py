"""The errors that privgym raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class PrivgymError(ValueError):
    """Bad input. The message names the cause and, where there is one, the fix."""


class StrategyError(PrivgymError):
    """A strategy raised, did not stop, or did not repeat itself."""


class StorageError(PrivgymError):
    """A stored folder or file is damaged, in use, or not the one that was asked for."""


@contextmanager
def explaining(before: str = "", after: str = "") -> Iterator[None]:
    """Put words around the message of any PrivgymError from the body, such as its place or a fix."""
    try:
        yield
    except PrivgymError as error:
        raise type(error)(f"{before}{error}{after}") from None


@contextmanager
def reporting(kind: type[PrivgymError], what: str, *causes: type[Exception]) -> Iterator[None]:
    """Turn another library's error in the body into one of privgym's, which pass as they are.

    Args:
        kind: the error to raise.
        what: the start of its message, which goes on with the cause.
        causes: the errors that bad input can lead to.
    """
    try:
        yield
    except PrivgymError:
        raise
    except causes as error:
        raise kind(f"{what}: {type(error).__name__}: {error}") from error
