"""The floors for shared requests.get: each call's new pool takes an idle connection.

`unchecked` asks only whether the socket has been dropped. `watched` adds the two checks without
which nothing may be lent, as cachedssl has them: the key and the watcher. It still judges no
adapter, isolates no thread, and has no time limit, report or lock.
"""

import os
from contextlib import suppress
from types import SimpleNamespace

from requests.adapters import HTTPAdapter
from urllib3 import HTTPSConnectionPool
from urllib3.connection import HTTPSConnection
from urllib3.util.connection import is_connection_dropped

idle = []


def unchecked():
    def cert_verify(adapter, pool, url, verify, cert):
        os.stat(verify)
        pool.ca_certs = verify
        pool.pool.queue.clear()  # Or urllib3 would take out each free place when the pool dies.

    HTTPAdapter.cert_verify = cert_verify
    HTTPSConnectionPool._get_conn = _take
    HTTPSConnectionPool._put_conn = _give_back


def _take(pool, timeout=None):
    with suppress(IndexError):
        conn = idle.pop()
        if not is_connection_dropped(conn):
            return conn
    return pool._new_conn()


def _give_back(pool, conn):
    if conn is not None:
        idle.append(conn)


def watched():
    from cachedssl import _compat
    from cachedssl._sharing.exchange import Exchange
    from cachedssl._sharing.key import key_for

    request = SimpleNamespace(tag=None, preloaded=None)
    make_request = HTTPSConnectionPool._make_request

    class Connection(HTTPSConnection):
        def send(self, data):
            self.exchange.send(super().send, data)

        def response_class(self, *args, **kwargs):
            response = super().response_class(*args, **kwargs)
            self.exchange.watch(response)
            return response

    def take(pool, timeout=None):
        key = key_for(pool, request, _compat.current_environment())
        conn = _take(pool)
        if vars(conn).setdefault("key", key) != key:
            raise RuntimeError("the connection was made for another request")
        return conn

    def watch(pool, conn, method, *args, **kwargs):
        conn.exchange = Exchange(method, is_chunked=False)
        response = make_request(pool, conn, method, *args, **kwargs)
        conn.exchange.end_of_head()
        return response

    def give_back(pool, conn):
        exchange = conn.exchange
        if exchange.may_log_in() or not (exchange.is_finished() and exchange.is_unambiguous()):
            raise RuntimeError("the connection is not clean")
        if _compat.has_unread_bytes(conn.sock):
            raise RuntimeError("bytes follow the answer")
        idle.append(conn)

    unchecked()
    HTTPSConnectionPool.ConnectionCls = Connection
    HTTPSConnectionPool._get_conn = take
    HTTPSConnectionPool._make_request = watch
    HTTPSConnectionPool._put_conn = give_back
