"""Sorts a pool's idle connections, and closes them with their adapter, which urllib3 2 does not.

That only saves handshakes and sockets: the pool checks the tag of whichever connection it gets.
"""

from __future__ import annotations

import weakref

from .. import _compat
from .._compat import HTTPSConnectionPool
from .._connection.info import Tag, info_of


def move_to_top(pool: HTTPSConnectionPool, tag: Tag | None) -> None:
    """Prefer a connection with this tag, then a free place, then the oldest connection."""
    close_idle(pool)
    slots = _compat.slots_of(pool)
    with _compat.mutex_of(pool):
        alike = [conn for conn in slots if conn is not None and info_of(conn).tag == tag]
        if alike or None in slots:
            best = alike[-1] if alike else None
            slots.remove(best)
            slots.append(best)
        elif slots:
            slots.append(slots[0])
            del slots[0]


def close_idle(pool: HTTPSConnectionPool, is_closing: bool = False) -> None:
    """The stale connections, or all of them if the pool `is_closing`.

    Closing never waits: a signal handler may have interrupted the very code that holds the mutex.
    """
    slots, mutex, removed = _compat.slots_of(pool), _compat.mutex_of(pool), []
    if not any(list(slots)) or not mutex.acquire(not is_closing):
        return
    try:
        for index, conn in enumerate(list(slots)):
            if conn is not None and (is_closing or info_of(conn).is_stale()):
                slots[index] = None
                removed.append(conn)
    finally:
        mutex.release()
    for conn in removed:
        _compat.close_unused(conn)


def track(manager: object, pool: HTTPSConnectionPool) -> None:
    """`manager` is the adapter's, if it has one. It forgets a pool that it evicts."""
    pools = getattr(manager, "__dict__", {}).setdefault("_cachedssl_pools", set())
    pools.add(weakref.ref(pool, pools.discard))  # A WeakSet is slower, and unsafe with threads.


def close_all_idle(manager: object) -> None:
    """Busy ones close when they come back. A pool's own close() would fail requests under way."""
    for reference in list(getattr(manager, "__dict__", {}).get("_cachedssl_pools", ())):
        if (pool := reference()) is not None:
            vars(pool)["_cachedssl_is_closed"] = True
            close_idle(pool, is_closing=True)
