"""Idle connections that belong to the process and to no Session."""

from __future__ import annotations

import atexit
import os
import threading
import time
from typing import Callable, Iterable, NamedTuple

from .._locking import at_fork, lock
from .connection import History, SharedConnection
from .key import SharingKey

MAX_IDLE = 256
if hasattr(os, "sysconf") and os.sysconf("SC_OPEN_MAX") > 0:
    MAX_IDLE = min(MAX_IDLE, os.sysconf("SC_OPEN_MAX") // 4)
_SWEEP_SECONDS = 0.25


class Idle(NamedTuple):
    connection: SharedConnection
    history: History
    key: SharingKey
    since: float
    deadline: float


_idle: list[Idle] = []  # Oldest first. Whoever removes an entry owns its connection.
_sweeper: threading.Thread | None = None
_stop = threading.Event()
_is_exiting = False


def entries() -> list[Idle]:
    return _idle.copy()


def remove_newest(is_wanted: Callable[[Idle], bool]) -> Idle | None:
    """The server is least likely to have closed that one."""
    for entry in reversed(entries()):
        if is_wanted(entry) and _remove(entry):
            return entry
    return None


def add(entry: Idle) -> None:
    _idle.append(entry)
    limit = 0 if _is_exiting else MAX_IDLE
    while len(_idle) > limit:  # Another thread may be first to close the oldest.
        _close(_idle[:1])
    try:
        _ensure_sweeper()
    except RuntimeError:  # No thread is to be had. Borrowers still check a connection's deadline.
        pass
    except BaseException:  # After an interrupt, nothing may be left to close them.
        close_all()
        raise


def close_where(should_close: Callable[[Idle], bool]) -> None:
    _close(filter(should_close, entries()))


def _close(doomed: Iterable[Idle]) -> None:
    for entry in doomed:
        if _remove(entry):
            entry.connection.close()


def _remove(entry: Idle) -> bool:
    """False if another thread, or a signal handler, was first."""
    try:
        with lock:
            _idle.remove(entry)
    except ValueError:
        return False
    return True


def _ensure_sweeper() -> None:
    """The thread itself is asked, since an interrupt could leave a flag wrongly set."""
    global _sweeper, _stop
    with lock:
        is_running = _sweeper is not None and _sweeper.is_alive()
        if _is_exiting or is_running:
            return
        sweeper = threading.Thread(
            target=lambda: _sweep(sweeper), name="cachedssl-idle", daemon=True
        )
        _stop = threading.Event()  # A new one, since gevent may have patched the class.
        _sweeper = sweeper
    sweeper.start()


def _sweep(own: threading.Thread) -> None:
    """Runs only while something is idle.

    Under gevent this is a greenlet, which survives a fork but is not the child's sweeper.
    """
    global _sweeper
    # Not time.sleep: grequests patches that but not threads, which would put a hub in ours.
    while _sweeper is own and not _stop.wait(_SWEEP_SECONDS):
        close_where(lambda entry: time.monotonic() >= entry.deadline)
        with lock:
            if not _idle and _sweeper is own:
                _sweeper = None


def _after_fork_in_child() -> None:
    global _sweeper
    _sweeper = None
    close_all()  # Only the child's copy of each descriptor is closed, so nothing is sent.


def _at_exit() -> None:
    global _is_exiting
    _is_exiting = True
    sweeper = _sweeper
    close_all()
    # A thread that has touched greenlets can crash an interpreter that is shutting down.
    if sweeper is not None and sweeper.is_alive():
        _stop.set()
        sweeper.join(1)


def close_all(generation: object = None) -> None:
    """Given the `generation` of a cache, only the connections that were made with it."""
    for entry in entries():
        tag = entry.key.tag
        if generation is None or tag is None or tag.generation is generation:
            _close([entry])


atexit.register(_at_exit)
at_fork(after_in_child=_after_fork_in_child)
