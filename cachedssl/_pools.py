"""Per request: which of a pool's connections may serve it?

The pool is the one that requests chose, with a subclass put on it. Threads share it, so `verify`
and `cert` are not written to it. They are noted in a context variable, each connection is tagged
with what it was made for, and a request gets only a connection with its own tag.
"""

from __future__ import annotations

import weakref
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Callable, ContextManager

from urllib3.exceptions import SSLError

from . import _compat
from ._choose import choose_as_requested
from ._connect import Connection, State, fall_back_or_raise
from ._errors import Refused, Uncacheable
from ._locking import lock
from ._options import Options
from ._request import RequestTLS
from ._tls.files import are_superseded

if TYPE_CHECKING:
    from urllib3 import HTTPSConnectionPool as _StockPool
else:
    _StockPool = object

# The requests between cert_verify and the end of urlopen. A hook or a retry can nest another.
_notes: ContextVar[tuple[tuple[weakref.ref[Pool], RequestTLS], ...]]
_notes = ContextVar("cachedssl notes", default=())
_is_in_urlopen = ContextVar("cachedssl is in urlopen", default=False)
_MAX_NOTES = 8  # A request that never reaches urlopen leaves its note behind.


class Pool(_StockPool):
    """Mixed into the class of the pool that requests chose."""

    pool: Any
    _cachedssl_options: Options | None = None  # Those of the CachedSSLAdapter that made it.
    _cachedssl_last: RequestTLS | None = None  # For code that calls cert_verify once, as on stock.
    _cachedssl_is_closed = False

    def urlopen(self, *args: Any, **kwargs: Any) -> Any:
        notes, token = _notes.get(), _is_in_urlopen.set(True)
        try:
            return super().urlopen(*args, **kwargs)
        except Refused as error:
            raise SSLError(str(error)) from error.__cause__
        finally:
            _is_in_urlopen.reset(token)
            _notes.set(notes[:-1] if notes and notes[-1][0]() is self else notes)

    def _get_conn(self, timeout: float | None = None) -> Any:
        request = noted_request(self)
        tag = request and request.tag
        _move_to_top(self.pool, request)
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
        if conn and (self._cachedssl_is_closed or is_stale(conn)):
            conn = conn.close()
        super()._put_conn(conn)


def adopt(pool: Any, kind: type[Pool] = Pool) -> None:
    if not isinstance(pool, kind):
        _compat.mix_in(pool, kind)


def note(pool: Pool, request: RequestTLS) -> None:
    pool._cachedssl_last, pool._cachedssl_is_closed = request, False
    _notes.set((*_notes.get()[1 - _MAX_NOTES :], (weakref.ref(pool), request)))


def noted_request(pool: Pool) -> RequestTLS | None:
    for reference, request in reversed(_notes.get()):
        if reference() is pool:
            return request
    options, proxy = pool._cachedssl_options, pool.proxy
    is_for_http_urls = proxy and (proxy.host, proxy.port) == (pool.host, pool.port)
    lost = options and options.must_apply()
    if lost and not (pool._cachedssl_last or is_for_http_urls):
        reason = f"cachedssl cannot apply {lost} here: the request did not pass its cert_verify."
        raise Refused(reason) if _is_in_urlopen.get() else SSLError(reason)
    return pool._cachedssl_last


def _stock_argument(name: str) -> property:
    """Whoever writes one of cert_verify's attributes takes the pool over, as on stock."""

    def write(pool: Pool, value: object) -> None:
        mine = [request for reference, request in _notes.get() if reference() is pool]
        _notes.set(tuple(note for note in _notes.get() if note[0]() is not pool))
        request = mine[-1] if mine else pool._cachedssl_last
        if request and (mine or name != "cert_reqs"):  # Stock's cert_verify starts with cert_reqs.
            if request.must_apply:
                reason = (
                    f"cachedssl cannot apply {request.must_apply} here: other code sets {name}."
                )
                raise _compat.requests_ssl_error(reason)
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
    state.cache, state.is_in_urlopen = options.cache, _is_in_urlopen.get()
    if request:
        state.request, state.tag = request, request.tag
        for name, value in {**request.arguments, "ssl_context": None}.items():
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
    state.request, state.is_in_urlopen = request, _is_in_urlopen.get()
    if state.loaded:
        request.options.cache._count_hit()


def tag_of(conn: Any) -> object:
    return getattr(getattr(conn, "_cachedssl", None), "tag", None)


def is_stale(conn: Any) -> bool:
    request = getattr(getattr(conn, "_cachedssl", None), "request", None)
    return isinstance(request, RequestTLS) and are_superseded(request.files)


def close_idle(pool: Pool) -> None:
    """Close idle connections now and busy ones later. close() would fail requests under way."""
    pool._cachedssl_is_closed = True
    for conn in take_idle(pool.pool, lambda conn: True):
        conn.close()


def take_idle(queue: Any, is_wanted: Callable[[Any], bool], limit: int = -1) -> list[Any]:
    """Remove connections from a pool's queue, leaving the Nones that stand for free places."""
    slots = getattr(queue, "queue", [])
    taken: list[Any] = []
    with mutex(queue):
        for index in reversed(range(len(slots) if any(slots) else 0)):
            if slots[index] and len(taken) != limit and is_wanted(slots[index]):
                taken.append(slots[index])
                slots[index] = None
    return taken


def mutex(queue: Any) -> ContextManager[object]:
    return getattr(queue, "mutex", lock)  # gevent's queue has none.


def _move_to_top(queue: Any, request: RequestTLS | None) -> None:
    """Prefer a connection with this tag, then a free place, then the oldest. It is only a hint."""
    slots, tag = getattr(queue, "queue", []), request and request.tag
    with mutex(queue):
        if not any(slots) or (slots[-1] and tag_of(slots[-1]) == tag):
            return
    for conn in take_idle(queue, is_stale):
        conn.close()
    with mutex(queue):
        newest_first = range(len(slots) - 1, -1, -1)
        matches = [i for i in newest_first if slots[i] and tag_of(slots[i]) == tag]
        choices = matches or [i for i in newest_first if not slots[i]] or newest_first[-1:]
        if choices:
            slots.append(slots[choices[0]])
            del slots[choices[0]]
