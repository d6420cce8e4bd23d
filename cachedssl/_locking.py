"""The package's only lock, and waiting that is safe under threads, gevent and fork."""

from __future__ import annotations

import _thread
import os
import time
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

# Guards every table in the package. Nothing sleeps, logs or does I/O while holding it, so a native
# lock cannot stall gevent's hub. Reentrant, because a finalizer can run at any allocation.
lock = _thread.RLock()

_POLL_SECONDS = 0.005
# A signal handler that makes a request would otherwise wait for the load it interrupted for ever.
_LOAD_PATIENCE_SECONDS = 30.0
_FORK_PATIENCE_SECONDS = 1.0

_loading: set[Hashable] = set()
_forking: set[int] = set()


def remember(table: OrderedDict[K, V], key: K, value: V, limit: int) -> list[V]:
    """Store `value` as the most recently used, and return the values that made room for it."""
    with lock:
        table[key] = value
        table.move_to_end(key)
        return [table.popitem(last=False)[1] for _ in range(len(table) - limit)]


@contextmanager
def only_loader(key: Hashable) -> Iterator[None]:
    """Let one caller at a time load `key`.

    The others poll: grequests patches time.sleep but not locks, so waiting on a lock would block
    the greenlet that is loading.
    """
    deadline = time.monotonic() + _LOAD_PATIENCE_SECONDS
    while not _claim(key) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        _loading.discard(key)


def _claim(key: Hashable) -> bool:
    with lock:
        if _forking or key in _loading:
            return False
        _loading.add(key)
        return True


def _before_fork() -> None:
    # A load holds OpenSSL's global locks on and off, and a child that inherits one hangs in C.
    with lock:
        _forking.add(_thread.get_ident())
    deadline = time.monotonic() + _FORK_PATIENCE_SECONDS
    try:
        while _loading and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    finally:
        lock.acquire()


def _after_fork_in_parent() -> None:
    _forking.discard(_thread.get_ident())
    lock.release()


def _after_fork_in_child() -> None:
    _forking.clear()
    _loading.clear()
    lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
