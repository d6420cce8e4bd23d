"""Lanes: copies of a stock pool, each for one trust and one identity.

The stock pool stays where requests put it and opens no connection. Its lanes close when it does.
"""

from __future__ import annotations

import functools
import queue
import weakref
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ._context import Spec
from ._locking import lock, remember

if TYPE_CHECKING:
    from urllib3 import HTTPSConnectionPool as _Base
else:
    _Base = object

LANES = "_cachedssl_lanes"
_MAX_LANES_PER_POOL = 16


class Lane(_Base):
    """Mixed into the stock pool's class."""

    pool: Any
    version: object = None
    is_retired = False

    def retire(self) -> None:
        """Close idle connections now and busy ones later. close() would fail requests under way."""
        self.is_retired = True
        idle = []
        with suppress(queue.Empty):
            while self.pool.qsize():
                idle.append(self.pool.get(block=False))
        for connection in idle:
            if connection:
                connection.close()
            if self.block:  # A blocking pool counts free slots as Nones.
                self.pool.put(None, block=False)

    def _put_conn(self, conn: Any) -> None:
        super()._put_conn(conn)
        if self.is_retired:
            self.retire()


class Lanes:
    """The lanes of one stock pool."""

    def __init__(self, stock_queue: Any) -> None:
        self._lanes: OrderedDict[Spec, Lane] = OrderedDict()
        self._queue_class = queue.LifoQueue if stock_queue is None else type(stock_queue)
        self._size: int = getattr(stock_queue, "maxsize", 1)
        self._is_closed = stock_queue is None
        if stock_queue is not None:
            # urllib3 1.x drops the queue when it closes a pool, and 2.x when it collects one.
            weakref.finalize(stock_queue, self._close)

    @classmethod
    def of(cls, stock: Any) -> Lanes:
        with lock:
            lanes: Lanes | None = vars(stock).get(LANES)
            if lanes is None:
                lanes = vars(stock)[LANES] = cls(stock.pool)
            return lanes

    def get(self, spec: Spec, version: object, make: Callable[[], Lane]) -> Lane:
        """The lane for `spec`. One of another `version` is retired, which is how rotation works."""
        with lock:
            old = self._lanes.get(spec)
            if old and old.version == version:
                self._lanes.move_to_end(spec)
                return old
            lane = make()
            lane.version, lane.is_retired = version, self._is_closed
            evicted = remember(self._lanes, spec, lane, _MAX_LANES_PER_POOL)
        for unused in filter(None, [old, *evicted]):
            unused.retire()
        return lane

    def copy(self, stock: Any, mixin: type, size: int | None = None) -> Any:
        """`stock`, with an empty queue of its own and no TLS files."""
        base: type = type(stock)
        lane: Any = object.__new__(_lane_class(mixin, base))
        vars(lane).update(
            vars(stock), conn_kw=dict(stock.conn_kw), num_connections=0, num_requests=0
        )
        del vars(lane)[LANES]
        lane.ca_certs = lane.ca_cert_dir = lane.cert_file = lane.key_file = None
        lane.pool = self._queue_class(size or self._size)
        for _ in range(self._size if lane.block else 0):
            lane.pool.put(None, block=False)
        return lane

    def _close(self) -> None:
        with lock:
            self._is_closed = True
            lanes = list(self._lanes.values())
            self._lanes.clear()
        for lane in lanes:
            lane.retire()


@functools.lru_cache(maxsize=8)
def _lane_class(mixin: type, base: type) -> type:
    return type(base.__name__, (mixin, base), {})  # The name appears in urllib3's error messages.
