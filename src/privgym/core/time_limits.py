"""Stopping a user's code that does not stop itself."""

import signal
import sys
import threading
import time
from types import FrameType
from typing import Any, NoReturn

TIMEOUT = 5.0
_TICK = 0.1


class Runaway(BaseException):
    """Why the guarded code was stopped. Its `except Exception` lets this pass."""


class Guard:
    """A context that raises Runaway once its body has run for `seconds`, not counting time when `paused`.

    The clock uses a signal, which Python allows only in the main thread on Unix.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.paused = False
        self.ticks = 0

    def __enter__(self) -> "Guard":
        self._owner, self._tracer = sys._getframe(1), sys.gettrace()
        self._timed = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
        if self._timed:
            self._started = time.monotonic()
            self._handler = signal.signal(signal.SIGALRM, self._tick)
            self._alarm = signal.setitimer(signal.ITIMER_REAL, _TICK, _TICK)
        return self

    def __exit__(self, *_: object) -> None:
        if self._timed:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, self._handler)
            delay, interval = self._alarm
            if delay:  # The caller's own alarm.
                left = delay - (time.monotonic() - self._started)
                signal.setitimer(signal.ITIMER_REAL, max(left, 1e-6), interval)
        if sys.gettrace() is not self._tracer:
            sys.settrace(self._tracer)
        del self._owner

    def _tick(self, *_: object) -> None:
        self.ticks += not self.paused
        if self.ticks * _TICK > self._seconds:
            self.stop(f"one call took more than {self._seconds:g} s")

    def stop(self, reason: str) -> NoReturn:
        """Raise Runaway, and raise it again from the first handler in the body that catches it."""

        def insist(frame: FrameType, event: str, _: object) -> Any:
            if event == "line":
                raise Runaway(reason)
            return insist

        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self._owner:
            if frame.f_code.co_filename != __file__:
                frame.f_trace = insist
            frame = frame.f_back
        sys.settrace(lambda *_: None)
        raise Runaway(reason)
