"""The floor for a warm Session: cachedssl's checks, written in line for this one workload.

It overrides the same methods and calls no function of its own. It knows only a `verify` that is a
path, and can do nothing when a check fails.
"""

import os
import threading
import time
import weakref
from contextvars import ContextVar

from requests.adapters import HTTPAdapter
from urllib3 import HTTPSConnectionPool
from urllib3.connection import HTTPSConnection

STOCK_CERT_VERIFY = HTTPAdapter.cert_verify

note = ContextVar("note")
lock = threading.RLock()


class Connection(HTTPSConnection):
    tag = None


class Pool(HTTPSConnectionPool):
    ConnectionCls = Connection
    hits = 0

    def urlopen(self, *args, **kwargs):
        try:
            return super().urlopen(*args, **kwargs)
        finally:
            note.set(None)

    def _get_conn(self, timeout=None):
        pool, tag = note.get()
        conn = super()._get_conn(timeout)
        if conn.sock is None:
            conn.tag = tag
        if pool() is not self or conn.tag != tag:
            raise RuntimeError("the connection was made for another request")
        with lock:
            self.hits += 1
        return conn

    def _put_conn(self, conn):
        if conn.tag is not self.tag:
            raise RuntimeError("the connection is stale")
        super()._put_conn(conn)


class Adapter(HTTPAdapter):
    def send(self, request, *args, **kwargs):
        if kwargs.get("cert") is not None:
            raise RuntimeError("it might be a ClientCert")
        return super().send(request, *args, **kwargs)

    def cert_verify(self, conn, url, verify, cert):
        file = os.stat(verify)
        signature = (file.st_dev, file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns)
        if not isinstance(conn, Pool):
            super().cert_verify(conn, url, verify, cert)
            conn.__class__ = Pool
            conn.tag = (verify, cert, signature, Connection, os.getpid())
            conn.expires_at = float("inf")  # It is spared the hash once a second.
        if url[:5].lower() != "https" or super().cert_verify.__func__ is not STOCK_CERT_VERIFY:
            raise RuntimeError("the request is not an ordinary one")
        tag = (verify, cert, signature, conn.ConnectionCls, os.getpid())
        if tag != conn.tag or time.monotonic() >= conn.expires_at:
            raise RuntimeError("something has changed")
        note.set((weakref.ref(conn), conn.tag))
