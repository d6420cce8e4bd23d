"""The pool that requests chose, with a subclass put on it.

Threads share it, so `verify` and `cert` are not written to it. Each connection has a tag, which
says what trust and identity it was made for, and a request gets only a connection with its own tag.
This package's `__init__.py` explains how a request gets here.
"""

from __future__ import annotations

import weakref
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import urllib3

from .. import _compat
from .._compat import HTTPSConnection
from .._connection.connect import Connection, MustReachOurs, report_unseen_connect
from .._connection.info import NO_INFO, ConnectionInfo, RequestTLS, attach_new_info, info_of
from .._diagnostics import events
from .._errors import ContextError, cannot_apply, requests_ssl_error
from .._locking import lock
from .._options import Options
from .._patches import mix_in, original_class
from . import queues
from .renewal import Renewals

if TYPE_CHECKING:
    from urllib3 import HTTPSConnectionPool as _AnyPool
else:
    _AnyPool = object

_MAX_PENDING = 8  # A request that never reaches urlopen stays on the list.


class _StockArgument:
    """Notices when other code writes one of the pool's TLS attributes, such as `ca_certs`.

    Stock's cert_verify writes those attributes, and other code may change one before the request:

        adapter.cert_verify(pool, url, verify, cert)
        pool.ca_certs = "narrower.pem"
        pool.urlopen("GET", "/")

    Our cert_verify writes none of them, and gives each connection the request's own values. So the
    second line would be silently ignored. Instead, a write hands the pool back to stock: it gets
    the values that stock's cert_verify would have left there, and then the new one. Its connections
    are made from its attributes again, until our cert_verify next takes it over.
    """

    # It has no __get__, so a read finds the value in the pool's own dictionary.

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, pool: Pool, value: object) -> None:
        request = self._request_being_amended(pool)
        _remove_pending(pool)
        if request is not None:
            if request.required_option:  # No attribute of the pool can hold that.
                message = cannot_apply(request.required_option, f"other code sets {self._name}")
                raise requests_ssl_error(message)
            vars(pool).update(request.arguments)
        pool._cachedssl_last = None
        vars(pool)[self._name] = value

    def _request_being_amended(self, pool: Pool) -> RequestTLS | None:
        """The request whose other values the writer expects to stay in effect, if there is one."""
        pending = find_pending(pool)
        if pending is not None:
            return pending.request
        if self._name == "cert_reqs":
            # Stock's cert_verify starts with this one, for a new request. It needs nothing from the
            # last request, and must not inherit its client certificate.
            return None
        return pool._cachedssl_last


class Pool(_AnyPool):
    """The subclass. Its names have a prefix, since it is mixed into other people's classes."""

    _cachedssl_mixin: type[Connection] = Connection  # What its connections get.
    _cachedssl_options: Options | None = None  # If a CachedSSLAdapter made the pool, that one's.
    _cachedssl_last: RequestTLS | None = None  # For code that calls cert_verify once, as on stock.
    _cachedssl_session: object = None  # Stands for the adapter that used it last.
    _cachedssl_is_closed = False
    _cachedssl_has_had_a_connection = False

    if not TYPE_CHECKING:
        cert_reqs = _StockArgument()
        ca_certs = _StockArgument()
        ca_cert_dir = _StockArgument()
        cert_file = _StockArgument()
        key_file = _StockArgument()

    def urlopen(self, *args: Any, **kwargs: Any) -> Any:
        """Keeps the pending request in force until this call ends, retries included.

        A fault in a file is raised from here, outside urllib3's retry loop, so it is not retried.
        """
        pending = _pending.get()
        if pending and pending[0].is_for(self):
            pending[0].in_urlopen = True
            remaining = pending[1:]
        else:
            remaining = pending
            request_of(self)  # If that raises, let it be before urllib3 can retry or wrap it.
        try:
            return super().urlopen(*args, **kwargs)
        except ContextError as error:
            raise urllib3.exceptions.SSLError(str(error)) from error.__cause__
        finally:
            _pending.set(remaining)

    def _get_conn(self, timeout: float | None = None) -> HTTPSConnection:
        """A connection that may serve the request under way.

        urllib3 hands out whichever idle connection is on top. If that one was made for other CAs,
        another identity or older content of the files, it is closed and replaced.
        """
        request = request_of(self)
        renewals = renewals_of(self)
        tag = None if request is None else renewals.tag_for(request)
        queues.move_to_top(self, tag, renewals)
        conn: HTTPSConnection = super()._get_conn(timeout)  # type: ignore[assignment]
        info = info_of(conn)
        if info is NO_INFO and _is_a_fake(self, conn):
            return _as_supplied(conn, request)
        if not renewals.may_serve(info, request, tag):
            _compat.close_unused(conn)
            if info.tag is not None and info.tag == tag:  # Others may have the same old files.
                queues.close_unless_current(self, renewals)
            return prepare(self, self._new_conn(), request)  # A wrapper can hide our _new_conn.
        if not _compat.is_open(conn):
            return prepare(self, conn, request)
        if request is not None:
            reuse(self, info, request)
        return conn

    def _new_conn(self) -> HTTPSConnection:
        conn: HTTPSConnection = super()._new_conn()  # type: ignore[assignment]
        return prepare(self, conn, request_of(self))

    def _put_conn(self, conn: Any) -> None:
        info = info_of(conn)
        if info is not NO_INFO and not info.has_connected:
            report_unseen_connect(conn, info)
        if conn is not None and not _may_keep(self, info):
            _compat.close_unused(conn)
            conn = None
        super()._put_conn(conn)
        if self._cachedssl_is_closed:  # close() may have found the queue busy.
            queues.close_idle(self)


def _may_keep(pool: Pool, info: ConnectionInfo) -> bool:
    if pool._cachedssl_is_closed:
        return False
    return queues.is_current(info, renewals_of(pool))


def _is_a_fake(pool: Pool, conn: HTTPSConnection) -> bool:
    """Whether a connection that we have never seen comes from a test's patch of `_get_conn`."""
    if not _compat.has_patched_get_conn(pool):
        return False
    if type(conn) is not pool.ConnectionCls:
        return True
    # One that the pool used before cachedssl had it is no fake. It is open, or on urllib3 1.x it
    # still holds the context that it last connected with.
    has_been_used = _compat.is_open(conn) or conn.ssl_context
    return not has_been_used


def _as_supplied(conn: HTTPSConnection, request: RequestTLS | None) -> HTTPSConnection:
    """A fake is not replaced, since a connection of ours would reach the real server."""
    if request is None:
        return conn
    if request.required_option:
        reason = "other code supplies the connection"
        raise ContextError(cannot_apply(request.required_option, reason))
    _compat.set_attributes(conn, request.arguments)  # In case it does connect.
    return conn


def request_of(pool: Pool) -> RequestTLS | None:
    """The request that this thread has under way on `pool`, or else the pool's last one.

    None means that the pool's own attributes decide, as on stock. That raises if the adapter has
    `extra_ca` or `configure`, which would otherwise be dropped.
    """
    pending = find_pending(pool)
    if pending is not None:
        return pending.request
    last = pool._cachedssl_last
    if last is not None:
        return last
    if pool._cachedssl_options is None:
        return None
    option = pool._cachedssl_options.required_option()
    if option and not _is_for_the_proxy_itself(pool):
        raise urllib3.exceptions.SSLError(cannot_apply(option, "the request skips its cert_verify"))
    return None


def _is_for_the_proxy_itself(pool: Pool) -> bool:
    """Requests for http:// URLs go to such a pool if the proxy is HTTPS. They need no options."""
    if not pool.proxy:
        return False
    return pool.proxy.host == pool.host and pool.proxy.port == pool.port


def renewals_of(pool: Pool) -> Renewals:
    attributes = vars(pool)
    if "_cachedssl_renewals" not in attributes:
        attributes.setdefault("_cachedssl_renewals", Renewals())  # Another thread may be first.
    renewals: Renewals = attributes["_cachedssl_renewals"]
    return renewals


def _note_use(pool: Pool, info: ConnectionInfo, request: RequestTLS) -> None:
    """renewal.py lets a pool go on with a connection only if it has used that one before."""
    pool._cachedssl_has_had_a_connection = True
    if request.settings.identity is None and request.settings.configure is None:
        return  # It has nothing to renew.
    if info.users is None:
        info.users = weakref.WeakSet()
    info.users.add(renewals_of(pool))


def reuse(pool: Pool, info: ConnectionInfo, request: RequestTLS) -> None:
    """Note that an open connection serves `request`."""
    info.request = request
    if not pool._cachedssl_has_had_a_connection and info.load_seconds is not None:
        events.load_saved(info.load_seconds)  # It is borrowed, where stock would have connected.
    _note_use(pool, info, request)
    tables = request.options.cache._tables
    if info.tag == request.tag:
        tables.note_working(request.files)
    if info.environment is not None:  # Its context was our choice, so this counts as a cache hit.
        with lock:
            tables.hits += 1


def prepare(pool: Pool, conn: HTTPSConnection, request: RequestTLS | None) -> HTTPSConnection:
    """Give a connection that is not open the request's arguments and tag."""
    if request is None:
        options = pool._cachedssl_options
    else:
        options = request.options
        info = info_of(conn)
        if info.request is request and not info.has_connected:  # `_new_conn` has prepared it.
            return conn
    if options is None:
        return conn
    info = attach_new_info(conn)
    info.cache = options.cache
    pending = find_pending(pool)
    info.in_urlopen = pending is not None and pending.in_urlopen
    if request is not None:
        info.request = request
        info.tag = request.tag
        _note_use(pool, info, request)
        context = pool.conn_kw.get("ssl_context")  # urllib3 1.x leaves its own on the connection.
        if context is request.preloaded:
            context = None
        _compat.set_attributes(conn, {"ssl_context": context, **request.arguments})
    _hook_connect(_compat.real_connection(conn), pool._cachedssl_mixin, info)
    return conn


def _hook_connect(conn: HTTPSConnection, mixin: type[Connection], info: ConnectionInfo) -> None:
    """Route `conn.connect` through connect.py, or raise if an option could not get there."""
    cls = original_class(conn)
    if not isinstance(conn, HTTPSConnection):
        if info.required_option:
            reason = f"{cls.__module__} has its own way to connect"
            raise ContextError(cannot_apply(info.required_option, reason))
    elif info.required_option and cls.__module__ not in _compat.STOCK_CONNECTIONS:
        mix_in(conn, mixin, MustReachOurs)
    else:
        mix_in(conn, mixin)


class PendingRequest(weakref.ref):  # type: ignore[type-arg]  # Python 3.8 cannot subscript it.
    """A request between cert_verify and the end of urlopen, as a weak reference to its pool."""

    request: RequestTLS
    in_urlopen = False

    def is_for(self, pool: object) -> bool:
        return self() is pool


# The newest is first. A hook or a retry can make a request inside another.
_pending: ContextVar[tuple[PendingRequest, ...]] = ContextVar("cachedssl", default=())


def add_pending(pool: object, request: RequestTLS) -> None:
    pending = PendingRequest(pool, _forget_request)
    pending.request = request
    older = _pending.get()[: _MAX_PENDING - 1]
    _pending.set((pending, *older))


def _forget_request(pending: PendingRequest) -> None:
    """An entry that is left behind must not keep a key alive for longer than its pool does."""
    vars(pending).clear()


def find_pending(pool: object) -> PendingRequest | None:
    for pending in _pending.get():
        if pending.is_for(pool):
            return pending
    return None


def _remove_pending(pool: object) -> None:
    others = [pending for pending in _pending.get() if not pending.is_for(pool)]
    _pending.set(tuple(others))
