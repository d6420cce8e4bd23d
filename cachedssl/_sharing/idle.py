"""Idle connections that belong to the process and to no Session."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from typing import Any, Callable

from .._locking import lock


def _idle_limit() -> int:
    if sys.platform == "win32":
        return 256
    import resource

    open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return 256 if open_files < 0 else min(256, open_files // 4)


MAX_IDLE = _idle_limit()
_SWEEP_SECONDS = 0.25


class Idle:
    def __init__(self, connection: Any, key: tuple[object, ...], deadline: float) -> None:
        self.connection = connection
        self.key = key  # Only a request with an equal key may have it. It starts with the origin.
        self.since, self.deadline = time.monotonic(), deadline


_idle: list[Idle] = []  # Oldest first.
_sweeper: _Sweeper | None = None
_is_exiting = False


def take(key: object) -> Idle | None:
    """The most recently used, which the server is least likely to have closed."""
    with lock:
        for index in reversed(range(len(_idle))):
            if _idle[index].key == key:
                return _idle.pop(index)
    return None


def give(entry: Idle) -> None:
    with lock:
        _idle.append(entry)
        surplus = _idle.pop(0) if len(_idle) > MAX_IDLE or _is_exiting else None
    if surplus:
        surplus.connection.close()
    try:
        _ensure_sweeper()
    except RuntimeError:  # No thread is to be had. Borrowers still check a connection's deadline.
        pass
    except BaseException:  # After an interrupt, nothing may be left to close them.
        close()
        raise


def close(should_close: Callable[[Idle], bool] = lambda entry: True) -> None:
    with lock:
        doomed = list(filter(should_close, _idle))
        for entry in doomed:
            _idle.remove(entry)
    for entry in doomed:
        entry.connection.close()


def _ensure_sweeper() -> None:
    """It asks the thread itself, so no interrupt can leave a flag that says one is running."""
    global _sweeper
    with lock:
        if _is_exiting or (_sweeper and _sweeper.thread.is_alive()):
            return
        sweeper = _sweeper = _Sweeper()
    sweeper.thread.start()


class _Sweeper:
    """Runs only while something is idle."""

    def __init__(self) -> None:
        self.thread = threading.Thread(target=self._sweep, name="cachedssl-idle", daemon=True)
        # Not time.sleep: grequests patches that but not threads, which would put a hub in ours.
        self.stop = threading.Event()

    def _sweep(self) -> None:
        global _sweeper
        # Under gevent this is a greenlet, which survives a fork but is not the child's sweeper.
        while _sweeper is self and not self.stop.wait(_SWEEP_SECONDS):
            close(lambda entry: time.monotonic() >= entry.deadline)
            with lock:
                if not _idle and _sweeper is self:
                    _sweeper = None


def _after_fork_in_child() -> None:
    global _sweeper
    _sweeper = None
    close()  # This sends nothing: it closes the child's copy of each descriptor.


@atexit.register
def _at_exit() -> None:
    global _is_exiting
    _is_exiting, sweeper = True, _sweeper
    close()
    # A thread that has touched greenlets can crash an interpreter that is shutting down.
    if sweeper and sweeper.thread.is_alive():
        sweeper.stop.set()
        sweeper.thread.join(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
