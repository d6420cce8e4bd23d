"""Closes an adapter's idle sockets with it, where urllib3 2 leaves them to the collector."""

from __future__ import annotations

import weakref

from . import queues
from .pool import Pool


def track(manager: object, pool: Pool) -> None:
    """`manager` is the adapter's. It forgets a pool that it evicts, which may live on."""
    pools = _pools_of(manager)
    pools[weakref.ref(pool, lambda dead: pools.pop(dead, None))] = None


def close_idle_connections(manager: object) -> None:
    """Busy ones close when they come back. A pool's own close() would fail requests under way."""
    for reference in list(_pools_of(manager)):
        pool = reference()
        if pool is not None:
            pool._cachedssl_is_closed = True
            queues.close_all_unless_busy(pool)


def _pools_of(manager: object) -> dict[weakref.ref[Pool], None]:
    """A set of weak references, each of which removes itself. It is quicker than a WeakSet."""
    if manager is None:
        return {}
    pools: dict[weakref.ref[Pool], None] = vars(manager).setdefault("_cachedssl_pools", {})
    return pools
