"""The record of what a user wrote in a strategy, which the audit checks for hidden state."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass
class UserCode:
    """The part of a strategy that privgym did not write, and that the audit therefore checks."""

    code: object
    """A function, or an object such as a policy."""
    unit: str
    """What one call of it decides: a "run" or a "step"."""
    wrappers: Sequence[object] = ()
    """What the wrappers around a policy hold. They may count episodes, but not draw random numbers."""
    calls: int = 0
    """How often a policy has been called. Whatever calls it keeps this count."""
    latest_state: dict[str, object] | None = None
    """The state when the audit last read it. The next check starts from this, and need not read it again."""
