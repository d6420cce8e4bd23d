"""A pool that borrows connections from the process, and sends them back there."""

from __future__ import annotations

import errno
import functools
import http.client
import socket
import ssl
from typing import Any, Callable, Optional, cast

import urllib3

from .. import _compat
from .._compat import HTTPSConnection, Slots
from .._connection.info import RequestTLS, info_of
from .._diagnostics import events
from .._locking import lock
from .._request import queues
from .._request.pool import Pool, prepare, renewals_of, request_of, reuse
from . import idle, lending
from .connection import History, Loan, SharedConnection
from .exchange import Exchange
from .key import SharingKey, key_for, obstacle_in, unexpected_difference

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_CONNECTION_LOST = (errno.ECONNRESET, errno.ECONNABORTED, errno.EPIPE)

_MayServe = Callable[[Optional[HTTPSConnection]], bool]


class SharingPool(Pool):
    """The pool's own queue holds only the connections that must stay with its Session."""

    _cachedssl_mixin = SharedConnection

    def _get_conn(self, timeout: float | None = None) -> HTTPSConnection:
        request = request_of(self)
        key = None if request is None else _key_if_sharing(self, request)
        if request is None or key is None:
            conn = super()._get_conn(timeout)
            vars(conn).pop("_cachedssl_loan", None)
            return conn
        conn = _reuse_or_connect(self, request, key)
        earlier = _loan_of(conn)
        if earlier is None:
            history = History(request)
        else:
            history = earlier.history
        history.session = self._cachedssl_session
        vars(conn)["_cachedssl_loan"] = Loan(key, history)
        return conn

    def _make_request(self, conn: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        make_request = functools.partial(super()._make_request, conn, method, url, *args, **kwargs)
        loan = _loan_of(conn)
        if loan is None:
            return make_request()
        if args:  # They are those of a urllib3 that we do not know.
            loan.history.is_private = True
        is_chunked = bool(kwargs.get("chunked"))
        if not loan.history.is_reused:
            return _watch(make_request, conn, loan, Exchange(method, is_chunked))

        # The server may have just closed a reused connection, where a new one would have worked.
        connect_timeout = conn.timeout
        _reset_timeout(conn, connect_timeout)
        has_body = any((args, kwargs.get("body"), is_chunked))
        may_resend = method in _SAFE_METHODS and not has_body
        on_failure = functools.partial(lending.close_idle_to, loan.key)
        exchange = Exchange(method, is_chunked, on_failure)
        try:
            response = _watch(make_request, conn, loan, exchange)
            # A server that gives up on an idle connection may say 408 as our request crosses it.
            if response.status != 408 or not may_resend:
                return response
            response.close()
        except (OSError, urllib3.exceptions.TimeoutError) as error:
            lending.close_idle_to(loan.key)
            if exchange.is_answered or not may_resend or not _means_peer_closed(error):
                raise
        loan = _reconnect(self, conn, loan, connect_timeout)
        return _watch(make_request, conn, loan, Exchange(method, is_chunked))

    def _put_conn(self, conn: Any) -> None:
        loan = _loan_of(conn)
        if loan is None:
            if conn is not None or self.block:  # A borrower has no place in the queue to give back.
                super()._put_conn(conn)
            return
        with lock:  # Two threads can release one response at once.
            was_returned = loan.is_returned
            loan.is_returned = True
        if was_returned:
            return
        is_current = queues.is_current(info_of(conn), renewals_of(self))
        if not is_current or not lending.can_carry_another_request(conn, loan):
            _compat.close_unused(conn)  # A reader keeps the descriptor open until it is done.
        elif loan.exchange is not None and lending.is_clean(conn, loan, loan.exchange):
            lending.lend(conn, loan, loan.exchange, _request_on(conn).options)
        else:
            loan.history.is_private = True
            loan.history.is_reused = True
            _drop_free_places(self)
            super()._put_conn(conn)


def _loan_of(conn: HTTPSConnection | None) -> Loan | None:
    if isinstance(conn, SharedConnection):
        return conn._cachedssl_loan
    return None


def _request_on(conn: SharedConnection) -> RequestTLS:
    """A connection with a loan always has one."""
    return cast(RequestTLS, info_of(conn).request)


def _key_if_sharing(pool: SharingPool, request: RequestTLS) -> SharingKey | None:
    if not request.options.share_connections:
        return None
    environment = _compat.current_environment()
    obstacle = obstacle_in(pool, request, environment)
    if obstacle is not None:
        events.not_shared(obstacle, request.adapter_class, pool.host)
        return None
    return key_for(pool, request, environment)


def _reuse_or_connect(pool: SharingPool, request: RequestTLS, key: SharingKey) -> HTTPSConnection:
    renewals = renewals_of(pool)
    tag = renewals.tag_for(request)

    def may_serve(conn: HTTPSConnection | None) -> bool:
        return renewals.may_serve(info_of(conn), request, tag)

    conn = _take_private(pool, may_serve)
    if conn is None:
        wanted = key._replace(tag=tag)
        conn = lending.borrow(wanted, may_serve, request.options, pool._cachedssl_session)
    if conn is not None:
        reuse(pool, info_of(conn), request)
        _reset_timeout(conn, socket.getdefaulttimeout())
        return conn
    idle.close_where(lambda entry: not queues.is_current(info_of(entry.connection), renewals))
    _report_near_miss(pool, request, key)
    return prepare(pool, pool._new_conn(), request)


def _report_near_miss(pool: SharingPool, request: RequestTLS, key: SharingKey) -> None:
    """Say so if an idle connection would have served, but for an attribute that we do not know."""
    for entry in idle.entries():
        obstacle = unexpected_difference(key, entry.key)
        if obstacle is not None:
            events.not_shared(obstacle, request.adapter_class, pool.host)
            return


def _take_private(pool: SharingPool, may_serve: _MayServe) -> SharedConnection | None:
    """A connection from the pool's own queue."""
    slots = _compat.slots_of(pool)
    if slots:
        _drop_free_places(pool)  # urllib3 would take out each of them when the pool dies.
    while slots:
        queues.close_unless_current(pool, renewals_of(pool))
        conn = _newest_that_may_serve(slots, may_serve)
        if conn is None:
            break
        with _compat.mutex_of(pool):
            if conn not in slots:  # Another thread has taken it.
                continue
            slots.remove(conn)
        if not _compat.is_dropped(conn):
            return conn
        _compat.close_unused(conn)
    return None


def _newest_that_may_serve(slots: Slots, may_serve: _MayServe) -> SharedConnection | None:
    for conn in reversed(list(slots)):
        if _loan_of(conn) and may_serve(conn):
            return cast(SharedConnection, conn)
    return None


def _drop_free_places(pool: SharingPool) -> None:
    """Only a blocking pool counts its free places. In any other they just take up room."""
    slots = _compat.slots_of(pool)
    with _compat.mutex_of(pool):
        connections = list(filter(None, slots))
        slots.clear()
        slots.extend(connections)


def _watch(call: Callable[[], Any], conn: SharedConnection, loan: Loan, exchange: Exchange) -> Any:
    loan.exchange = exchange
    conn._cachedssl_watcher = exchange
    try:
        response = call()
    finally:
        conn._cachedssl_watcher = None
        exchange.end_of_head()
        if exchange.may_log_in():
            loan.history.is_private = True
    if vars(response).get("_sock_shutdown"):  # From urllib3 2.3, it can shut its socket down.
        response._sock_shutdown = functools.partial(conn.shut_down, loan)
    return response


def _reconnect(pool: SharingPool, conn: SharedConnection, loan: Loan, timeout: float) -> Loan:
    conn.close()
    request = _request_on(conn)
    prepare(pool, conn, request)
    conn.timeout = timeout
    history = History(request)
    history.session = loan.history.session
    conn._cachedssl_loan = Loan(loan.key, history)
    if pool.proxy is not None:
        pool._prepare_proxy(conn)
    return conn._cachedssl_loan


def _means_peer_closed(error: Exception) -> bool:
    """Any other error, such as one from a signal handler that enforces a deadline, is final."""
    if isinstance(error, (http.client.RemoteDisconnected, ssl.SSLEOFError, ssl.SSLZeroReturnError)):
        return True
    if isinstance(error, ssl.SSLError):
        return "UNEXPECTED_EOF_WHILE_READING" in str(error)  # OpenSSL 3, on older Pythons.
    return isinstance(error, OSError) and error.errno in _CONNECTION_LOST


def _reset_timeout(conn: HTTPSConnection, timeout: object) -> None:
    """urllib3 1.x sends on a reused socket under the last request's read timeout."""
    if not _compat.URLLIB3_1 or conn.sock is None:
        return
    if not isinstance(timeout, (int, float, type(None))):  # urllib3's sentinel for the default.
        timeout = socket.getdefaulttimeout()
    conn.sock.settimeout(timeout)
