"""Stopping a user's code that does not stop itself.

A timer signal arrives ten times a second, and its handler raises `Runaway` inside the user's code once the
time is up. A bare `except:` there would swallow it. So a trace function is also set on the user's frames,
which raises it again at the next line that they run.
"""

import _signal  # type: ignore[import-not-found]
import signal
import sys
import threading
import time
from types import FrameType
from typing import Any, NoReturn

TIMEOUT = 5.0
"""The seconds that one call of a user's function may take by default."""

_TICK = 0.1  # The seconds between timer signals.


class Runaway(BaseException):
    """Stops guarded code, and says why. It is no Exception, so that `except Exception` does not catch it."""


class Guard:
    """A context that raises Runaway once its body has run for `seconds`, not counting time when `paused`.

    The clock uses a signal, which Python allows only in the main thread on Unix. Elsewhere there is no time
    limit, but `stop` still works.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.paused = False
        self._ticks = 0

    def __enter__(self) -> "Guard":
        self._calling_frame = sys._getframe(1)
        self._previous_tracer = sys.gettrace()
        self._timed = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
        if self._timed:
            self._started = time.monotonic()
            # `signal.signal` tries to turn each handler into an enum, which takes longer than a short run.
            self._previous_handler = _signal.signal(signal.SIGALRM, self._tick)
            self._previous_alarm = signal.setitimer(signal.ITIMER_REAL, _TICK, _TICK)
        return self

    def __exit__(self, *_: object) -> None:
        if self._timed:
            signal.setitimer(signal.ITIMER_REAL, 0)
            _signal.signal(signal.SIGALRM, self._previous_handler)
            delay, interval = self._previous_alarm
            if delay:  # The caller had set an alarm of its own, so resume it.
                left = delay - (time.monotonic() - self._started)
                signal.setitimer(signal.ITIMER_REAL, max(left, 1e-6), interval)
        if sys.gettrace() is not self._previous_tracer:
            sys.settrace(self._previous_tracer)
        del self._calling_frame

    def _tick(self, *_: object) -> None:
        self._ticks += not self.paused
        if self._ticks * _TICK > self._seconds:
            self.stop(f"one call took more than {self._seconds:g} s")

    def stop(self, reason: str) -> NoReturn:
        """Raise Runaway, and raise it again from the first handler in the body that catches it."""

        def raise_again(frame: FrameType, event: str, _: object) -> Any:
            if event == "line":
                raise Runaway(reason)
            return raise_again

        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self._calling_frame:
            if frame.f_code.co_filename != __file__:
                frame.f_trace = raise_again
            frame = frame.f_back
        sys.settrace(lambda *_: None)  # A frame's `f_trace` is called only while tracing is on.
        raise Runaway(reason)
