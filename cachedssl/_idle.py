"""Idle connections that belong to the process and to no Session."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from ._context import Spec
from ._locking import lock


def _idle_limit() -> int:
    if sys.platform == "win32":
        return 256
    import resource

    open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return 256 if open_files < 0 else min(256, open_files // 4)


MAX_IDLE = _idle_limit()
_SWEEP_SECONDS = 0.25


class Idle(NamedTuple):
    connection: Any
    key: object  # Only a request with an equal key may have it.
    spec: Spec
    context: object
    since: float
    timeout: float


_idle: list[Idle] = []  # Oldest first.
_is_sweeping = False
_is_exiting = False


def take(key: object) -> Idle | None:
    """The most recently used, which the server is least likely to have closed."""
    with lock:
        for index in reversed(range(len(_idle))):
            if _idle[index].key == key:
                return _idle.pop(index)
    return None


def give(entry: Idle) -> None:
    global _is_sweeping
    with lock:
        _idle.append(entry)
        surplus = _idle.pop(0) if len(_idle) > MAX_IDLE or _is_exiting else None
        needs_sweeper, _is_sweeping = not _is_sweeping, True
    if surplus:
        surplus.connection.close()
    if needs_sweeper:
        try:
            threading.Thread(target=_sweep, name="cachedssl-idle", daemon=True).start()
        except RuntimeError:  # No thread is to be had. Borrowers still check a connection's age.
            _is_sweeping = False


def close(should_close: Callable[[Idle], bool] = lambda entry: True) -> None:
    with lock:
        doomed = list(filter(should_close, _idle))
        for entry in doomed:
            _idle.remove(entry)
    for entry in doomed:
        entry.connection.close()


def _sweep() -> None:
    """Runs only while something is idle."""
    global _is_sweeping
    process = os.getpid()
    while True:
        time.sleep(_SWEEP_SECONDS)
        if os.getpid() != process:  # Under gevent this is a greenlet, which survives a fork.
            return
        close(lambda entry: time.monotonic() - entry.since >= entry.timeout)
        with lock:
            if not _idle:
                _is_sweeping = False
                return


def _after_fork_in_child() -> None:
    global _is_sweeping
    _is_sweeping = False
    close()  # This sends nothing: it closes the child's copy of each descriptor.


@atexit.register
def _at_exit() -> None:
    global _is_exiting
    _is_exiting = True
    close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
