"""A lane that borrows connections from the process, and decides which may go back."""

from __future__ import annotations

import os
import re
import socket
import ssl
import threading
import time
from http.client import HTTPResponse
from typing import Any

from urllib3.util.connection import is_connection_dropped

from . import _compat, _idle
from ._pools import Lane

# These schemes authenticate the connection, so whoever used it next would be that user.
_CONNECTION_AUTH = re.compile(r"\s*(ntlm|negotiate|kerberos)\b", re.IGNORECASE)
_PRIVATE = "_cachedssl_private"


class _Exchange:
    """Stands in for a connection's response class, to learn whether the server answered at all."""

    response: HTTPResponse | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> HTTPResponse:
        response = HTTPResponse(*args, **kwargs)
        try:
            if response.fp.peek(1):
                self.response = response
        except BaseException:
            response.close()
            raise
        return response

    def is_complete(self) -> bool:
        response = self.response
        return bool(
            response and response.isclosed() and not response.length and response.status != 101
        )


class SharingLane(Lane):
    """Its own queue holds only the connections that must stay with its Session."""

    def set_up(self, context: ssl.SSLContext, idle_timeout: float) -> None:
        self._context = self.conn_kw["ssl_context"] = context
        self._idle_timeout, self._process = idle_timeout, os.getpid()
        self.pool.maxsize = _idle.MAX_IDLE

    def _key(self) -> object:
        # A gevent socket works only in the thread that opened it.
        is_green = socket.socket.__module__ != "socket"
        thread = threading.get_native_id() if is_green else None
        return self.port, self.host, self._context, socket.socket, thread

    def _get_conn(self, timeout: float | None = None) -> Any:
        if self.pool.qsize():
            return super()._get_conn(timeout)
        while entry := _idle.take(self._key()):
            is_fresh = time.monotonic() - entry.since < min(entry.timeout, self._idle_timeout)
            if is_fresh and not is_connection_dropped(entry.connection):
                _compat.reset_timeout(entry.connection, socket.getdefaulttimeout())
                return entry.connection
            entry.connection.close()
        _idle.close(lambda old: old.context is not self._context and old.spec == self.spec)
        return self._new_conn()

    def _make_request(self, conn: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        if _authenticates_connection(kwargs.get("headers") or {}):
            setattr(conn, _PRIVATE, True)
        may_resend = conn.sock is not None and _is_safe_to_resend(method, kwargs)
        exchange = conn.response_class = _Exchange()
        _compat.reset_timeout(conn, conn.timeout)
        try:
            return super()._make_request(conn, method, url, *args, **kwargs)
        except OSError as error:
            if not may_resend or exchange.response or isinstance(error, socket.timeout):
                raise
        conn.close()  # urllib3 connects again.
        return super()._make_request(conn, method, url, *args, **kwargs)

    def _put_conn(self, conn: Any) -> None:
        if conn is None:
            return
        exchange = vars(conn).pop("response_class", None)
        if conn.sock is None or os.getpid() != self._process:
            conn.close()
        elif exchange and not exchange.is_complete():
            conn.sock.close()  # A reader keeps the descriptor open until it is done.
        elif exchange is None or hasattr(conn, _PRIVATE):
            # Before 2.29, requests sends a chunked upload around _make_request, headers unseen.
            setattr(conn, _PRIVATE, True)
            super()._put_conn(conn)
        else:
            now = time.monotonic()
            _idle.give(
                _idle.Idle(conn, self._key(), self.spec, self._context, now, self._idle_timeout)
            )


def _authenticates_connection(headers: Any) -> bool:
    value = headers.get("Authorization")
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    return bool(value and _CONNECTION_AUTH.match(value))


def _is_safe_to_resend(method: str, request: dict[str, Any]) -> bool:
    return method in ("GET", "HEAD", "OPTIONS") and not (
        request.get("body") or request.get("chunked")
    )
