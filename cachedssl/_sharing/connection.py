"""A connection whose socket can pass to another Session.

The socket is lent, and never the object. A response goes on holding its connection after it has
released it, and another thread may close either of them at any time.
"""

from __future__ import annotations

import http.client
import os
import socket
import time
from typing import Any

from .. import _compat
from .._connection.connect import Connection
from .._connection.info import RequestTLS
from .._tls.watch import Watch
from .exchange import Exchange
from .key import SharingKey


class History:
    """What is known of one socket."""

    session: object = None  # Whose request it carried last.
    is_reused = False
    is_private = False  # A socket that may be logged in or out of step stays with its Session.
    certificates_expire_at = 0.0  # By the wall clock.

    def __init__(self, request: RequestTLS) -> None:
        self.process = os.getpid()
        self.opened_at = time.monotonic()
        self.look_up = Watch()  # The entries that OpenSSL may read during the handshake.
        for directory in request.ca_files.values():
            for name in directory.entries:
                self.look_up.add_entry(directory, name)


class Loan:
    """One use of a connection, from _get_conn to _put_conn."""

    exchange: Exchange | None = None
    is_returned = False
    is_aborted = False  # Somebody has closed it, or is about to.

    def __init__(self, key: SharingKey, history: History) -> None:
        self.key = key
        self.history = history


class SharedConnection(Connection):
    _cachedssl_loan: Loan | None = None  # None while its pool does not share.
    _cachedssl_watcher: Exchange | None = None  # Set until the answer's head has come.

    def send(self, data: Any) -> None:
        if self._cachedssl_watcher is None:
            super().send(data)
        else:
            self._cachedssl_watcher.send(super().send, data)

    def response_class(self, *args: Any, **kwargs: Any) -> http.client.HTTPResponse:  # type: ignore[override]
        response = super().response_class(*args, **kwargs)
        if self._cachedssl_watcher is not None:
            self._cachedssl_watcher.watch(response)
        return response

    def close(self) -> None:
        if self._cachedssl_loan is not None:
            self._cachedssl_loan.is_aborted = True
        super().close()

    def shut_down(self, loan: Loan, how: int) -> None:
        """Stands in for the socket's shutdown in the response of `loan`."""
        loan.is_aborted = True
        sock = self.sock
        if isinstance(sock, socket.socket):
            sock.shutdown(how)

    def hand_over(self, loan: Loan) -> SharedConnection | None:
        """Move the socket to a new object that nobody else holds, unless it is being closed.

        A closer sets is_aborted and then reads `sock`. This clears `sock` and then reads
        is_aborted. So either the closer finds no socket, or the socket is not lent.
        """
        successor = object.__new__(type(self))
        vars(successor).update(vars(self))
        self.sock = None
        successor._cachedssl_watcher = None
        _compat.forget_last_response(successor)
        if loan.is_aborted:
            successor.close()
            return None
        return successor
