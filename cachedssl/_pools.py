"""Per request: which of a pool's connections may serve it?

The pool is the one that requests chose, with a subclass put on it. Threads share it, so `verify`
and `cert` are not written to it. They are noted in a context variable, each connection is tagged
with what it was made for, and a request gets only a connection with its own tag.
"""

from __future__ import annotations

import functools
import weakref
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from urllib3.exceptions import SSLError

from . import _compat, _queues
from ._choose import choose_as_requested
from ._connect import Connection, State, fall_back_or_raise
from ._errors import Refused, Uncacheable
from ._options import Options
from ._request import RequestTLS

if TYPE_CHECKING:
    from urllib3 import HTTPSConnectionPool as _StockPool
else:
    _StockPool = object

_MAX_NOTES = 8  # A request that never reaches urlopen leaves its note behind.


class _Note:
    """A request that is between cert_verify and the end of urlopen."""

    is_in_urlopen = False

    def __init__(self, pool: Pool, request: RequestTLS) -> None:
        self.pool, self.request = weakref.ref(pool), request


# The newest is first. A hook or a retry can make a request inside another.
_notes: ContextVar[tuple[_Note, ...]] = ContextVar("cachedssl", default=())


class Pool(_StockPool):
    """Mixed into the class of the pool that requests chose."""

    pool: Any
    _cachedssl_options: Options | None = None  # Those of the CachedSSLAdapter that made it.
    _cachedssl_last: RequestTLS | None = None  # For code that calls cert_verify once, as on stock.
    _cachedssl_adapter: object = None  # A weak reference to the one that used it last.
    _cachedssl_is_closed = False

    def urlopen(self, *args: Any, **kwargs: Any) -> Any:
        notes = _notes.get()
        if notes and notes[0].pool() is self:
            notes[0].is_in_urlopen, notes = True, notes[1:]
        else:
            noted_request(self)  # If that raises, let it be before urllib3 can retry or wrap it.
        try:
            return super().urlopen(*args, **kwargs)
        except Refused as error:
            raise SSLError(str(error)) from error.__cause__
        finally:
            _notes.set(notes)

    def _get_conn(self, timeout: float | None = None) -> Any:
        request = noted_request(self)
        tag = request and request.tag
        _queues.move_to_top(self.pool, tag)
        conn = super()._get_conn(timeout)
        state = getattr(conn, "_cachedssl", None)
        is_open = getattr(conn, "sock", None) is not None
        if (state and state.tag) != tag and (is_open or state):
            conn.close()
            return self._new_conn()
        if not is_open:
            prepare(self, conn, request)
        elif state and request:
            reuse(state, request)
        return conn

    def _new_conn(self) -> Any:
        conn = super()._new_conn()
        prepare(self, conn, noted_request(self))
        return conn

    def _put_conn(self, conn: Any) -> None:
        state = getattr(conn, "_cachedssl", None)
        if isinstance(state, State) and not state.decisions and getattr(conn, "sock", None):
            state.decisions = 1
            reason = f"{_compat.original_class(conn).__module__} has its own way to connect"
            fall_back_or_raise(conn, state.request, Uncacheable(reason, "A mock needs no cache."))
        if conn and (self._cachedssl_is_closed or _queues.is_stale(conn)):
            conn = conn.close()
        super()._put_conn(conn)


def note(pool: Any, request: RequestTLS, adapter: object) -> None:
    if request is not getattr(pool, "_cachedssl_last", None):
        kind = _sharing_pool() if request.options.share_connections else Pool
        if not isinstance(pool, kind):
            _compat.mix_in(pool, kind)
        pool._cachedssl_last, pool._cachedssl_adapter = request, weakref.ref(adapter)
        _queues.track(getattr(adapter, "poolmanager", None), pool)
    pool._cachedssl_is_closed = False
    _notes.set((_Note(pool, request), *_notes.get()[: _MAX_NOTES - 1]))


def noted_request(pool: Pool) -> RequestTLS | None:
    for note in _notes.get():
        if note.pool() is pool:
            return note.request
    options, proxy = pool._cachedssl_options, pool.proxy
    is_for_http_urls = proxy and (proxy.host, proxy.port) == (pool.host, pool.port)
    lost = options and options.must_apply()
    if lost and not (pool._cachedssl_last or is_for_http_urls):
        raise SSLError(f"cachedssl cannot apply {lost} here: the request skips its cert_verify.")
    return pool._cachedssl_last


@functools.lru_cache(maxsize=None)
def _sharing_pool() -> type[Pool]:
    from ._sharing.pool import SharingPool

    return SharingPool


def _stock_argument(name: str) -> property:
    """Whoever writes one of cert_verify's attributes takes the pool over, as on stock."""

    def write(pool: Pool, value: object) -> None:
        mine = [note.request for note in _notes.get() if note.pool() is pool]
        _notes.set(tuple(note for note in _notes.get() if note.pool() is not pool))
        request = mine[0] if mine else pool._cachedssl_last
        if request and (mine or name != "cert_reqs"):  # Stock's cert_verify starts with cert_reqs.
            if request.must_apply:
                reason = f"cannot apply {request.must_apply} here: other code sets {name}"
                raise _compat.requests_ssl_error(f"cachedssl {reason}.")
            vars(pool).update(request.arguments)
        vars(pool).update({name: value, "_cachedssl_last": None})

    return property(lambda pool: vars(pool)[name], write)


for _name in _compat.REQUEST_ARGUMENTS:
    setattr(Pool, _name, _stock_argument(_name))


def prepare(pool: Pool, conn: Any, request: RequestTLS | None) -> None:
    """Give a connection that is not open the request's arguments and tag."""
    options = request.options if request else pool._cachedssl_options
    known = getattr(conn, "_cachedssl", None)
    if options is None or (request and known and known.request is request and not known.decisions):
        return
    state = conn._cachedssl = State()
    state.cache = options.cache
    state.is_in_urlopen = any(n.is_in_urlopen for n in _notes.get() if n.pool() is pool)
    if request:
        state.request, state.tag = request, request.tag
        context = pool.conn_kw.get("ssl_context")  # urllib3 1.x leaves its own on the connection.
        context = None if context is request.preloaded else context
        for name, value in {**request.arguments, "ssl_context": context}.items():
            setattr(conn, name, value)
    if isinstance(conn, _compat.CONNECTION):
        _compat.mix_in(conn, Connection)
    if request and request.must_apply and _compat.module_of(conn.connect) != Connection.__module__:
        # Its own `connect` may never reach ours. vcrpy's passes attributes on to a real connection.
        state.is_decided, state.decisions = True, 1
        try:
            for name, value in choose_as_requested(conn, request).attributes.items():
                setattr(conn, name, value)
        except Uncacheable as error:
            fall_back_or_raise(conn, request, error)


def reuse(state: State, request: RequestTLS) -> None:
    state.request = request
    if state.loaded:
        request.options.cache._count_hit()
