"""Sorts a pool's idle connections, and closes them with their adapter, which urllib3 2 does not.

That only saves handshakes and sockets: the pool checks the tag of whichever connection it gets.
"""

from __future__ import annotations

import weakref
from typing import Callable, MutableSequence, Optional

from .. import _compat
from .._compat import HTTPSConnection, HTTPSConnectionPool
from .._connection.info import Tag, info_of

Slots = MutableSequence[Optional[HTTPSConnection]]


def move_to_top(pool: HTTPSConnectionPool, tag: Tag | None) -> None:
    """Prefer a connection with this tag, then a free place, then the oldest connection."""
    slots = _compat.slots_of(pool)
    try:
        newest = slots[-1]
    except IndexError:
        return
    if newest is not None and info_of(newest).tag == tag:
        return
    close_stale(pool)
    with _compat.mutex_of(pool):
        if any(slots):
            slots.append(_pop_best(slots, tag))


def _pop_best(slots: Slots, tag: Tag | None) -> HTTPSConnection | None:
    for conn in reversed(slots):
        if conn is not None and info_of(conn).tag == tag:
            slots.remove(conn)
            return conn
    if None in slots:
        slots.remove(None)
        return None
    oldest = slots[0]
    del slots[0]
    return oldest


def close_stale(pool: HTTPSConnectionPool) -> None:
    with _compat.mutex_of(pool):
        removed = _remove_idle(_compat.slots_of(pool), lambda conn: info_of(conn).is_stale())
    for conn in removed:
        _compat.close_unused(conn)


def close_all_unless_busy(pool: HTTPSConnectionPool) -> None:
    """Never waits: a signal handler may have interrupted the very code that holds the mutex."""
    slots = _compat.slots_of(pool)
    if not any(list(slots)):
        return
    mutex = _compat.mutex_of(pool)
    if not mutex.acquire(False):
        return
    try:
        removed = _remove_idle(slots, lambda conn: True)
    finally:
        mutex.release()
    for conn in removed:
        _compat.close_unused(conn)


def _remove_idle(
    slots: Slots, is_wanted: Callable[[HTTPSConnection], bool]
) -> list[HTTPSConnection]:
    removed = []
    for index, conn in enumerate(list(slots)):
        if conn is not None and is_wanted(conn):
            slots[index] = None
            removed.append(conn)
    return removed


def track(manager: object, pool: HTTPSConnectionPool) -> None:
    """`manager` is the adapter's. It forgets a pool that it evicts, which may live on."""
    pools = _pools_of(manager)
    pools[weakref.ref(pool, lambda dead: pools.pop(dead, None))] = None


def close_idle_connections(manager: object) -> None:
    """Busy ones close when they come back. A pool's own close() would fail requests under way."""
    for reference in list(_pools_of(manager)):
        pool = reference()
        if pool is not None:
            vars(pool)["_cachedssl_is_closed"] = True
            close_all_unless_busy(pool)


def _pools_of(manager: object) -> dict[weakref.ref[HTTPSConnectionPool], None]:
    """A set of weak references, each of which removes itself. It is quicker than a WeakSet."""
    if manager is None:
        return {}
    pools: dict[weakref.ref[HTTPSConnectionPool], None] = vars(manager).setdefault(
        "_cachedssl_pools", {}
    )
    return pools
