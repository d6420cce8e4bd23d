"""Tidies a pool's queue of idle connections. It only saves handshakes and sockets: the pool checks
the tag of whichever connection it gets. In the queue, None stands for a free place.
"""

from __future__ import annotations

from typing import Any, Callable, ContextManager
from weakref import WeakSet

from ._locking import lock
from ._tls.files import are_superseded


def tag_of(conn: Any) -> object:
    return getattr(getattr(conn, "_cachedssl", None), "tag", None)


def is_stale(conn: Any) -> bool:
    """Whether one of the files that it was made from has been replaced."""
    request = getattr(getattr(conn, "_cachedssl", None), "request", None)
    return request is not None and are_superseded(request.files)


def move_to_top(queue: Any, tag: object) -> None:
    """Prefer a connection with this tag, then a free place, then the oldest connection."""
    slots = getattr(queue, "queue", [])
    try:
        if tag_of(slots[-1]) == tag and slots[-1]:
            return
    except IndexError:
        return
    for conn in take(queue, is_stale):
        conn.close()
    with _mutex(queue):
        newest_first = range(len(slots) - 1, -1, -1) if any(slots) else range(0)
        matches = [i for i in newest_first if slots[i] and tag_of(slots[i]) == tag]
        if choices := matches or [i for i in newest_first if not slots[i]] or newest_first[-1:]:
            slots.append(slots[choices[0]])
            del slots[choices[0]]


def take(queue: Any, is_wanted: Callable[[Any], bool], limit: int = -1) -> list[Any]:
    slots = getattr(queue, "queue", [])
    taken: list[Any] = []
    with _mutex(queue):
        for index in reversed(range(len(slots) if any(slots) else 0)):
            if slots[index] and len(taken) != limit and is_wanted(slots[index]):
                taken.append(slots[index])
                slots[index] = None
    return taken


def drop_free_places(queue: Any) -> None:
    """Only a blocking pool counts them. In any other they just take up room."""
    slots = getattr(queue, "queue", [])
    with _mutex(queue):
        connections = list(filter(None, slots))
        slots.clear()
        slots.extend(connections)


def track(manager: Any, pool: object) -> None:
    """Keep a pool in mind for its adapter's close(). `manager` forgets those that it evicts."""
    with lock:
        getattr(manager, "__dict__", {}).setdefault("_cachedssl_pools", WeakSet()).add(pool)


def close_idle_connections(adapter: Any) -> None:
    """urllib3 2 leaves a closed Session's sockets to the garbage collector.

    Busy ones close when they come back. A pool's own close() would fail requests under way.
    """
    with lock:
        pools = list(getattr(getattr(adapter, "poolmanager", None), "_cachedssl_pools", ()))
    for pool in pools:
        pool._cachedssl_is_closed = True
        for conn in take(pool.pool, bool):
            conn.close()


def _mutex(queue: Any) -> ContextManager[object]:
    return getattr(queue, "mutex", lock)  # gevent's queue has none.
