"""Signals of daemons and their children. SIGHUP asks for a reload, and must never end one."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue


def on_hangup(action: Callable[[], object]) -> None:
    """Call `action` at each SIGHUP from now on, and for one that `signal_blocked` has kept back."""
    signal.signal(signal.SIGHUP, lambda *_: action())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])


def ignore_hangup() -> None:
    on_hangup(lambda: None)


@contextmanager
def signal_blocked(number: signal.Signals) -> Iterator[None]:
    """A process that is started in this block does not get the signal until it unblocks it."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def on_stop(action: Callable[[], object]) -> None:
    """Call `action` at each SIGINT and SIGTERM from now on."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: action())


class Wakeup:
    """Ends a sleep early. Unlike a `threading.Event`, it is safe in a signal handler."""

    def __init__(self) -> None:
        self._wakes = SimpleQueue[bool]()

    def wake(self) -> None:
        self._wakes.put(True)

    def sleep(self, seconds: float) -> bool:
        """True if `wake` was called, meanwhile or before. Each call of that ends one sleep."""
        with suppress(Empty):
            return self._wakes.get(timeout=seconds)
        return False


@contextmanager
def handlers_restored(*numbers: signal.Signals) -> Iterator[None]:
    """Handlers that are set for these signals inside the block last only until its end."""
    before = {number: signal.getsignal(number) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
