"""The errors that privgym raises on purpose."""


class PrivgymError(ValueError):
    """Bad input. The message names the cause and, where there is one, the fix."""


class StrategyError(PrivgymError):
    """A strategy raised, did not stop, or did not repeat itself."""


class StorageError(PrivgymError):
    """A stored folder or file is damaged, in use, or not the one that was asked for."""
