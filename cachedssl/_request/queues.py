"""Sorts a pool's idle connections, and closes them with their adapter, which urllib3 2 does not.

That only saves handshakes and sockets: the pool checks the tag of whichever connection it gets.
"""

from __future__ import annotations

import weakref
from typing import Sequence

from .. import _compat
from .._compat import HTTPSConnection, HTTPSConnectionPool
from .._connection.info import ConnectionInfo, ConnectionTag, info_of
from .renewal import Renewals, has_outdated_files


def move_to_top(pool: HTTPSConnectionPool, tag: ConnectionTag | None, renewals: Renewals) -> None:
    """Prefer a connection with this tag, then a free place, then the oldest connection."""
    slots = _compat.slots_of(pool)
    if not _needs_sorting(slots, tag):
        return
    close_outdated(pool, renewals)
    with _compat.mutex_of(pool):
        alike = [conn for conn in slots if conn is not None and info_of(conn).tag == tag]
        if alike or None in slots:
            best = alike[-1] if alike else None
            slots.remove(best)
            slots.append(best)
        elif slots:
            slots.append(slots[0])
            del slots[0]


def _needs_sorting(slots: Sequence[HTTPSConnection | None], tag: ConnectionTag | None) -> bool:
    try:
        top = slots[-1]
    except IndexError:
        return False
    if top is None:
        return any(list(slots))
    return info_of(top).tag != tag


def is_outdated(info: ConnectionInfo, renewals: Renewals) -> bool:
    """Whether the connection's CAs or identity have been replaced."""
    return info.has_stale_cas() or renewals.has_replaced(info) or has_outdated_files(info)


def close_outdated(pool: HTTPSConnectionPool, renewals: Renewals) -> None:
    idle = filter(None, list(_compat.slots_of(pool)))
    outdated = [conn for conn in idle if is_outdated(info_of(conn), renewals)]
    if outdated:
        close_idle(pool, only=outdated)


def close_idle(pool: HTTPSConnectionPool, only: list[HTTPSConnection] | None = None) -> None:
    """Without `only`, the pool is closing.

    That never waits: a signal handler may have interrupted the very code that holds the mutex.
    """
    slots, mutex, removed = _compat.slots_of(pool), _compat.mutex_of(pool), []
    if not any(list(slots)) or not mutex.acquire(only is not None):
        return
    try:
        for index, conn in enumerate(list(slots)):
            if conn is not None and (only is None or conn in only):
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
            close_idle(pool)
