"""The errors that privgym raises on purpose."""


class PrivgymError(ValueError):
    """Bad input. The message names the cause and, where there is one, the fix."""


class StrategyError(PrivgymError):
    """A strategy raised, did not stop, or did not repeat itself."""


class RunFolderError(PrivgymError):
    """A run folder is damaged, in use, or belongs to another run."""
