"""A pool that borrows connections from the process, and decides which may go back."""

from __future__ import annotations

import os
import socket
import threading
import time
from typing import Any

from urllib3.exceptions import TimeoutError as Urllib3Timeout

from .. import _compat, _events, _pools, _queues
from .._errors import Uncacheable
from .._request import RequestTLS
from . import idle
from .exchange import Exchange, has_unread_bytes
from .expiry import first_expiry

# A pool's other attributes, known to us or not, must be equal for it to borrow from another.
_NOT_IN_KEY = {
    *("pool", "num_connections", "num_requests", "timeout", "retries", "headers", "conn_kw"),
    *("_cachedssl_last", "_cachedssl_options", "_cachedssl_is_closed", "_cachedssl_adapter"),
    *_compat.REQUEST_ARGUMENTS,  # The request's tag stands for these.
}


class _Loan:
    """What sharing knows of one connection. It is kept there, as `_cachedssl_loan`."""

    key: tuple[object, ...]
    adapter: object
    exchange: Exchange | None = None
    is_reused = False
    certificates_expire_at = 0.0  # By the wall clock.
    is_private = False  # It may be logged in or out of step, so it stays with its Session.

    def __init__(self) -> None:
        self.process, self.opened_at = os.getpid(), time.monotonic()


class SharingPool(_pools.Pool):
    """Its own queue holds only the connections that must stay with its Session."""

    def _get_conn(self, timeout: float | None = None) -> Any:
        request = _pools.noted_request(self)
        if request is None or not _may_share(self, request):
            conn = super()._get_conn(timeout)
            vars(conn).pop("_cachedssl_loan", None)
            return conn
        key = _key(self, request)
        _queues.drop_free_places(self.pool)
        conn = _take_private(self, request) or _borrow(self, key, request)
        if conn is None:
            idle.close(lambda entry: _queues.is_stale(entry.connection))
            conn = self._new_conn()
        else:
            _pools.reuse(conn._cachedssl, request)
            _reset_timeout(conn, socket.getdefaulttimeout())
        self._start_loan(conn, getattr(conn, "_cachedssl_loan", None) or _Loan(), key)
        return conn

    def _start_loan(self, conn: Any, loan: _Loan, key: tuple[object, ...]) -> _Loan:
        conn._cachedssl_loan, loan.key, loan.adapter = loan, key, self._cachedssl_adapter
        return loan

    def _make_request(self, conn: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        loan = getattr(conn, "_cachedssl_loan", None)
        if loan is None:
            return super()._make_request(conn, method, url, *args, **kwargs)
        is_reused, connect_timeout = loan.is_reused, conn.timeout
        is_bodiless = not (args or kwargs.get("body") or kwargs.get("chunked"))
        may_resend = is_reused and is_bodiless and method in ("GET", "HEAD", "OPTIONS")
        _reset_timeout(conn, connect_timeout)
        try:
            response = self._exchange(conn, loan, method, url, args, kwargs)
            # A server that gives up on an idle connection may say 408 as our request crosses it.
            if not (may_resend and response.status == 408):
                return response
            response.close()
        except (OSError, Urllib3Timeout) as error:
            if is_reused:
                _close_idle_to(loan.key[0])
            is_timeout = isinstance(error, (socket.timeout, Urllib3Timeout))
            if not may_resend or is_timeout or loan.exchange.is_answered:
                raise
        conn.close()
        _pools.prepare(self, conn, conn._cachedssl.request)
        conn.timeout, loan = connect_timeout, self._start_loan(conn, _Loan(), loan.key)
        if self.proxy:
            self._prepare_proxy(conn)
        return self._exchange(conn, loan, method, url, args, kwargs)

    def _exchange(
        self, conn: Any, loan: _Loan, method: str, url: str, args: Any, kwargs: Any
    ) -> Any:
        origin, is_reused = loan.key[0], loan.is_reused
        exchange = loan.exchange = Exchange(
            method,
            bool(kwargs.get("chunked")),
            lambda: _close_idle_to(origin if is_reused else None),
        )
        exchange.watch(conn)
        try:
            return super()._make_request(conn, method, url, *args, **kwargs)
        finally:
            exchange.stop_watching(conn)
            loan.is_private = loan.is_private or exchange.may_log_in or bool(args)

    def _put_conn(self, conn: Any) -> None:
        loan = getattr(conn, "_cachedssl_loan", None)
        if loan is None:
            if conn or self.block:  # A borrower takes no place in the queue to give back.
                super()._put_conn(conn)
            return
        exchange, loan.exchange, state = loan.exchange, None, conn._cachedssl
        if conn.sock is None or os.getpid() != loan.process:
            conn.close()
        elif exchange and (not exchange.is_finished or has_unread_bytes(conn.sock)):
            conn.sock.close()  # A reader keeps the descriptor open until it is done.
        elif _queues.is_stale(conn):
            conn.close()
        else:
            if not loan.is_reused:
                loan.is_reused = True
                chain = state.loaded.client_chain if state.loaded else []
                age = time.monotonic() - loan.opened_at
                loan.certificates_expire_at = first_expiry(conn.sock, chain, age)
            # Before 2.29, requests sends a chunked upload around _make_request, unseen.
            is_clean = exchange and exchange.is_unambiguous and state.loaded
            loan.is_private = loan.is_private or not is_clean
            if loan.is_private or exchange is None:
                super()._put_conn(conn)
            else:
                _lend(conn, loan, exchange)


def _may_share(pool: SharingPool, request: RequestTLS) -> bool:
    if not request.options.share_connections:
        return False
    connection_class: Any = pool.ConnectionCls
    if pool.block:
        reason = "pool_block caps this pool's connections", "Leave it off to share."
    elif (pool.proxy or "_socks_options" in pool.conn_kw) and not request.options.share_tunnels:
        reason = (
            "the request goes through a proxy",
            "Pass share_tunnels=True, unless the proxy rotates addresses.",
        )
    elif not request.settings.environment.is_standard:
        reason = "another library has replaced Python's TLS", "Remove it to share connections."
    elif not (
        _compat.is_stock_connection(connection_class)
        and _compat.is_stock(connection_class.connect, "urllib3.connection")
    ):
        reason = "another library has changed how urllib3 connects", "Remove that patch to share."
    elif any(_cannot_be_watched(file.problem) for file in request.files.values()):
        reason = "a CA bundle or client certificate cannot be watched", "Name a regular file."
    else:
        return True
    _events.count_unshared(*reason, request.adapter_class, pool.host)
    return False


def _cannot_be_watched(problem: Exception | None) -> bool:
    return isinstance(problem, Uncacheable) and problem.__cause__ is None  # Not a passing shortage.


def _key(pool: SharingPool, request: RequestTLS) -> tuple[object, ...]:
    """The proxy, its credentials and headers, socket options and source address are all in it."""
    settings = {
        name: value.copy() if isinstance(value, (dict, list)) else value
        for name, value in {**vars(pool), **pool.conn_kw}.items()
        if name not in _NOT_IN_KEY and value is not None and value is not request.preloaded
    }
    # A gevent socket works only in the thread that opened it.
    thread = threading.get_native_id() if socket.socket.__module__ != "socket" else None
    return (pool.port, pool.host), request.tag, settings, socket.socket, thread


def _take_private(pool: SharingPool, request: RequestTLS) -> Any:
    def is_mine(conn: Any) -> bool:
        return _queues.tag_of(conn) == request.tag and hasattr(conn, "_cachedssl_loan")

    if not getattr(pool.pool, "queue", None):
        return None
    for conn in _queues.take(pool.pool, _queues.is_stale):
        conn.close()
    while taken := _queues.take(pool.pool, is_mine, limit=1):
        if not _compat.connectionpool.is_connection_dropped(taken[0]):
            return taken[0]
        taken[0].close()
    return None


def _borrow(pool: SharingPool, key: object, request: RequestTLS) -> Any:
    options = request.options
    while entry := idle.take(key):
        conn, loan = entry.connection, entry.connection._cachedssl_loan
        limits = (
            entry.deadline,
            entry.since + options.idle_timeout,
            loan.opened_at + options.max_age,
        )
        is_in_time = time.monotonic() < min(limits) and time.time() < loan.certificates_expire_at
        if is_in_time and not _compat.connectionpool.is_connection_dropped(conn):
            if loan.adapter is not pool._cachedssl_adapter:
                _events.count(connections_reused=1)
            return conn
        conn.close()
    return None


def _lend(conn: Any, loan: _Loan, exchange: Exchange) -> None:
    state, now = conn._cachedssl, time.monotonic()
    options = state.request.options
    deadline = min(now + options.idle_timeout, loan.opened_at + options.max_age)
    deadline = min(deadline, exchange.server_deadline())
    if deadline <= now:
        conn.close()
    else:  # The connection's own tag, which differs if a file changed as it was being made.
        idle.give(idle.Idle(conn, (loan.key[0], state.tag, *loan.key[2:]), deadline))


def _close_idle_to(origin: object) -> None:
    """After a network change they are all dead, and would fail one request each."""
    idle.close(lambda entry: entry.key[0] == origin)


def _reset_timeout(conn: Any, timeout: object) -> None:
    """urllib3 1.x sends on a reused socket under the last request's read timeout."""
    if _compat.URLLIB3_1 and conn.sock:
        is_set = timeout is None or isinstance(timeout, (int, float))  # Or it is a sentinel.
        conn.sock.settimeout(timeout if is_set else socket.getdefaulttimeout())
