"""The signals that request a clean shutdown."""

import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

# Windows has no SIGHUP.
STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_DEBOUNCE_SECONDS = 1  # A launcher such as torchrun forwards a signal that its children received too.


@contextmanager
def handle_stop_signals(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Install `handler` for each stop signal that is not ignored, as SIGHUP is under `nohup`."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # Only it may install handlers.
            for number in STOP_SIGNALS:
                # None is a handler installed outside Python, which could not be restored.
                if signal.getsignal(number) not in (None, signal.SIG_IGN):
                    stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


class StopRequest:
    """The state of `defer_stop_signals`. Any thread may read or set `is_requested`."""

    def __init__(self) -> None:
        self.is_requested = False
        self._is_interruptible = False

    @contextmanager
    def allow_interrupt(self) -> Iterator[None]:
        """Suspend the deferral, for long work that has stored nothing yet.

        Only the main thread receives signals, so other threads check `is_requested` on entry alone.
        """
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                stack.callback(setattr, self, "_is_interruptible", self._is_interruptible)
                self._is_interruptible = True
            if self.is_requested:
                raise KeyboardInterrupt
            yield


@contextmanager
def defer_stop_signals(abort_signals: Collection[int] = STOP_SIGNALS) -> Iterator[StopRequest]:
    """Make a stop signal set `is_requested`, so that the caller can stop at a consistent point.

    Once a stop is requested, any of `abort_signals` raises KeyboardInterrupt immediately.
    """
    request, request_time = StopRequest(), 0.0

    def handle_signal(number: int, _: FrameType | None) -> None:
        nonlocal request_time
        if not request.is_requested:
            request.is_requested, request_time = True, time.monotonic()
            if request._is_interruptible:
                raise KeyboardInterrupt
        elif number in abort_signals and time.monotonic() - request_time > _DEBOUNCE_SECONDS:
            raise KeyboardInterrupt

    with handle_stop_signals(handle_signal):
        yield request
