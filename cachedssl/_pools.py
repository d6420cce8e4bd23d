"""Lanes: copies of a stock pool, each for one trust and one identity.

The stock pool stays where requests put it and opens no connection. Its lanes close when it does.
"""

from __future__ import annotations

import functools
import os
import queue
import ssl
import weakref
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from . import _compat
from ._context import Spec
from ._locking import lock, remember

if TYPE_CHECKING:
    from urllib3 import HTTPSConnectionPool as _StockPool
else:
    _StockPool = object

LANES = "_cachedssl_lanes"
_MAX_LANES_PER_POOL = 16


class _Stack:
    """A LifoQueue that never waits, and so needs no lock. What it saves pays for the allow-list."""

    def __init__(self, maxsize: int) -> None:
        self.maxsize = maxsize
        self.queue: list[object] = []
        self.qsize = self.queue.__len__

    def get(self, block: bool = False, timeout: float | None = None) -> object:
        try:
            return self.queue.pop()
        except IndexError:
            raise queue.Empty from None

    def put(self, item: object, block: bool = False) -> None:
        if 0 < self.maxsize <= len(self.queue):
            raise queue.Full
        if item:
            self.queue.append(item)


class Lane(_StockPool):
    """Mixed into the stock pool's class. A subclass's `set_up` gives it its TLS settings."""

    pool: Any
    spec: Spec
    version: object
    is_retired: bool
    set_up: Callable[..., None]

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


class CachedLane(Lane):
    def set_up(self, context: ssl.SSLContext, proxy_context: ssl.SSLContext | None) -> None:
        self.conn_kw["ssl_context"] = context
        if proxy_context and self.proxy:
            leg = _compat.for_proxy_leg(proxy_context, str(self.proxy.host))
            config = self.conn_kw["proxy_config"]._replace(ssl_context=leg)
            self.proxy_config = self.conn_kw["proxy_config"] = config


class UncachedLane(Lane):
    """urllib3 loads the files for each connection, but trusts and identities still stay apart."""

    def set_up(self, bundle: str | None, signatures: object) -> None:
        self.conn_kw.pop("ssl_context", None)  # urllib3 would load the identity into it.
        self.cert_file, self.key_file = self.spec.cert, self.spec.key
        if bundle and os.path.isdir(bundle):
            self.ca_cert_dir = bundle
        else:
            self.ca_certs = bundle


class Lanes:
    """The lanes of one stock pool."""

    def __init__(self, stock_queue: Any) -> None:
        self._lanes: OrderedDict[Spec, Lane] = OrderedDict()
        self._is_closed = stock_queue is None
        self._queue_class = queue.LifoQueue if self._is_closed else type(stock_queue)
        self._size = 1 if self._is_closed else stock_queue.maxsize
        if not self._is_closed:
            # urllib3 1.x drops the queue when it closes a pool, and 2.x when it collects one.
            weakref.finalize(stock_queue, self._close)

    @classmethod
    def of(cls, stock: Any) -> Lanes:
        attributes = stock.__dict__
        lanes: Lanes = attributes.get(LANES) or attributes.setdefault(LANES, cls(stock.pool))
        return lanes

    def get(self, stock: Any, spec: Spec, kind: type[Lane], *settings: object) -> Lane:
        """The lane for `spec`. One with other settings is retired, which is how rotation works."""
        # Neither a mock's connection class nor a forked child may be handed an earlier socket.
        version = kind, settings, stock.ConnectionCls, os.getpid()
        with lock:
            old = self._lanes.get(spec)
            if old and old.version == version:
                self._lanes.move_to_end(spec)
                return old
            lane = self._copy(stock, kind)
            lane.spec, lane.version, lane.is_retired = spec, version, self._is_closed
            lane.cert_reqs = "CERT_REQUIRED" if spec.trust else "CERT_NONE"
            lane.set_up(*settings)
            evicted = remember(self._lanes, spec, lane, _MAX_LANES_PER_POOL)
        for unused in filter(None, [old, *evicted]):
            unused.retire()
        return lane

    def _copy(self, stock: Any, kind: type) -> Lane:
        """`stock`, with an empty queue of its own and no TLS files."""
        base: type = type(stock)
        lane: Lane = object.__new__(_lane_class(kind, base))
        lane.__dict__ = {**vars(stock), "conn_kw": dict(stock.conn_kw), LANES: None}
        lane.ca_certs = lane.ca_cert_dir = lane.cert_file = lane.key_file = None
        lane.pool = (self._queue_class if lane.block else _Stack)(self._size)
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
def _lane_class(kind: type, base: type) -> type:
    return type(base.__name__, (kind, base), {})  # The name appears in urllib3's error messages.
