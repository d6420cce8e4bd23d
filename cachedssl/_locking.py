"""The package's lock, and waiting that is safe under threads, gevent, signals and fork."""

from __future__ import annotations

import _thread
import os
import time
from collections import OrderedDict
from contextlib import suppress
from contextvars import ContextVar
from typing import Callable, TypeVar

K = TypeVar("K")
V = TypeVar("V")

# Guards every table in the package. Nothing sleeps, logs or does I/O while holding it, so a native
# lock cannot stall gevent's hub. Reentrant, because a finalizer or a signal handler can run at any
# point. For the same reason, no table is iterated over in place.
lock = _thread.RLock()

_POLL_SECONDS = 0.005
_LOAD_PATIENCE_SECONDS = 30.0
_FORK_PATIENCE_SECONDS = 1.0

_claims: dict[object, _thread.LockType] = {}  # For each key, a lock that is held while it loads.
_forking: set[int] = set()  # The threads that are about to fork. No new load starts meanwhile.
# The latest claim of this thread or greenlet. A signal handler sees that of the code it interrupts.
_own_claim: ContextVar[_thread.LockType | None] = ContextVar("cachedssl.claim", default=None)


class Patience:
    """Pauses for about `seconds` in all. It counts the pauses too, since tests stop the clock."""

    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._pauses = round(seconds / _POLL_SECONDS)

    def pause(self) -> bool:
        """False once the time is used up. However slow the first try was, a second one follows."""
        if not self._pauses:
            return False
        self._pauses -= 1
        if time.monotonic() >= self._deadline:
            self._pauses = 0
        time.sleep(_POLL_SECONDS)
        return True


def remember(table: OrderedDict[K, V], key: K, value: V, limit: int) -> None:
    """Store `value` as the most recently used, and drop the oldest beyond `limit`."""
    with lock:
        table.pop(key, None)
        table[key] = value
        while len(table) > limit:
            table.popitem(last=False)


def is_holding_a_lock() -> bool:
    """Whether this thread has the package's lock, or a load that other threads may wait for."""
    if lock._is_owned():  # type: ignore[attr-defined]
        return True
    return _is_held(_own_claim.get())


def _is_held(claim: _thread.LockType | None) -> bool:
    return claim is not None and claim.locked()


def single_flight(key: object, load: Callable[[], V]) -> V:
    """Call `load` when nobody else is loading `key`.

    The others poll: grequests patches time.sleep but not locks, so waiting on a lock would block
    the greenlet that is loading. A claim counts only while it is locked, because a signal can
    interrupt a `finally`, but not the release of a native lock.
    """
    if is_holding_a_lock():
        return load()  # The load that this would wait for may be waiting for this very call.
    patience = Patience(_LOAD_PATIENCE_SECONDS)
    claim = _thread.allocate_lock()
    try:
        with claim:
            _own_claim.set(claim)
            while not _try_claim(key, claim):
                if not patience.pause():  # That load seems stuck, so this one goes ahead beside it.
                    break
            return load()
    finally:
        with lock:
            if _claims.get(key) is claim:
                del _claims[key]


def _try_claim(key: object, claim: _thread.LockType) -> bool:
    with lock:
        other_threads_forking = _forking - {_thread.get_ident()}
        if other_threads_forking or _is_held(_claims.get(key)):
            return False
        _claims[key] = claim
        return True


def _before_fork() -> None:
    # A load holds OpenSSL's global locks on and off, and a child that inherits one hangs in C.
    with lock:
        _forking.add(_thread.get_ident())
        claims = list(_claims.values())
    patience = Patience(_FORK_PATIENCE_SECONDS)
    try:
        while any(map(_is_held, claims)):
            if not patience.pause():
                break
    finally:
        lock.acquire()


def _after_fork_in_parent() -> None:
    _forking.discard(_thread.get_ident())
    with suppress(RuntimeError):  # A host that forks from C, as uWSGI does, may skip _before_fork.
        lock.release()


def _after_fork_in_child() -> None:
    _forking.clear()
    _claims.clear()
    if lock._is_owned():  # type: ignore[attr-defined]
        lock.release()
    elif hasattr(lock, "_at_fork_reinit"):
        lock._at_fork_reinit()  # Whoever may have held it does not exist here.


def at_fork(**hooks: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent)
at_fork(after_in_child=_after_fork_in_child)
