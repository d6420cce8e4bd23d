"""Sorts a pool's idle connections, and closes them with their adapter, which urllib3 2 does not.

That only saves handshakes and sockets: the pool checks the tag of whichever connection it gets.
"""

from __future__ import annotations

import weakref
from typing import Any

from .. import _compat
from .._compat import HTTPSConnection, HTTPSConnectionPool, Slots
from .._connection.info import ConnectionInfo, ConnectionTag, info_of
from .renewal import Renewals, counts_as_current


def move_to_top(pool: HTTPSConnectionPool, tag: ConnectionTag | None, renewals: Renewals) -> None:
    """Prefer a connection with this tag, then a free place, then the oldest connection."""
    slots = _compat.slots_of(pool)
    if not _needs_sorting(slots, tag):
        return
    close_unless_current(pool, renewals)
    with _compat.mutex_of(pool):
        alike = [conn for conn in slots if conn is not None and info_of(conn).tag == tag]
        if alike:
            _move_last(slots, alike[-1])
        elif None in slots:
            _move_last(slots, None)
        elif slots:
            slots.append(slots[0])
            del slots[0]


def _move_last(slots: Slots, conn: HTTPSConnection | None) -> None:
    slots.remove(conn)
    slots.append(conn)


def _needs_sorting(slots: Slots, tag: ConnectionTag | None) -> bool:
    try:
        top = slots[-1]
    except IndexError:  # Another thread may take the last one at any moment.
        return False
    if top is None:
        return any(list(slots))
    return info_of(top).tag != tag


def is_current(info: ConnectionInfo, renewals: Renewals) -> bool:
    """False if the connection's CAs or identity are known to have been replaced."""
    if not info.were_cas_current_when_last_seen():
        return False
    return renewals.is_identity_current(info) and counts_as_current(info.watch)


def close_unless_current(pool: HTTPSConnectionPool, renewals: Renewals) -> None:
    to_close = []
    for conn in list(_compat.slots_of(pool)):
        if conn is not None and not is_current(info_of(conn), renewals):
            to_close.append(conn)
    if to_close:
        close_idle(pool, only=to_close)


def close_idle(pool: HTTPSConnectionPool, only: list[HTTPSConnection] | None = None) -> None:
    """Without `only`, the pool is closing.

    That never waits: a signal handler may have interrupted the very code that holds the mutex.
    """
    slots = _compat.slots_of(pool)
    if not any(list(slots)):
        return
    mutex = _compat.mutex_of(pool)
    removed = []
    may_wait = only is not None
    if not mutex.acquire(may_wait):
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
    pools = _attributes_of(manager).setdefault("_cachedssl_pools", set())
    pools.add(weakref.ref(pool, pools.discard))  # A WeakSet is slower, and unsafe with threads.


def close_all_idle(manager: object) -> None:
    """Busy ones close when they come back. A pool's own close() would fail requests under way."""
    for reference in list(_attributes_of(manager).get("_cachedssl_pools", ())):
        pool = reference()
        if pool is not None:
            vars(pool)["_cachedssl_is_closed"] = True
            close_idle(pool)


def _attributes_of(manager: object) -> dict[str, Any]:
    """Empty for an adapter that has no manager."""
    return getattr(manager, "__dict__", {})
