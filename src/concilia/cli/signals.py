"""A request to stop unwinds the command as Ctrl-C does, so that no draft or working copy stays."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Stopped(KeyboardInterrupt):
    """Its argument is the number of the signal."""


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    def stop(number: int, _: object) -> None:
        raise Stopped(number)

    # polars has a handler of its own behind Ctrl-C, which ends a running query.
    with _handled(stop, [number for number in _SIGNALS if number != signal.SIGINT]):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back any request to stop until the block has ended."""
    held: list[int] = []
    with _handled(lambda number, _: held.append(number), _SIGNALS):
        yield
    if held:
        raise Stopped(held[0])


@contextmanager
def _handled(
    handler: Callable[[int, object], None], numbers: list[signal.Signals]
) -> Iterator[None]:
    """A signal that is ignored, as under nohup, stays so. Only the main thread may handle any."""
    is_main = threading.current_thread() is threading.main_thread()
    heeded = [n for n in numbers if is_main and signal.getsignal(n) not in (signal.SIG_IGN, None)]
    earlier = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)
