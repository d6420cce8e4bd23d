"""The floor for a warm Session: the methods that cachedssl overrides, with next to nothing in them.

It does only what rotation and isolation cannot do without, and calls no function of its own: one
stat, a note from cert_verify to the pool, and a comparison with the connection's tag.
"""

import os
from contextvars import ContextVar

from requests.adapters import HTTPAdapter
from urllib3 import HTTPSConnectionPool
from urllib3.connection import HTTPSConnection

wanted = ContextVar("wanted")


class Connection(HTTPSConnection):
    tag = None


class Pool(HTTPSConnectionPool):
    ConnectionCls = Connection

    def urlopen(self, *args, **kwargs):
        try:
            return super().urlopen(*args, **kwargs)
        finally:
            wanted.set(None)

    def _get_conn(self, timeout=None):
        conn = super()._get_conn(timeout)
        if conn.tag != wanted.get():
            conn.close()
            conn.tag = wanted.get()
        return conn

    def _put_conn(self, conn):
        super()._put_conn(conn)


class Adapter(HTTPAdapter):
    def send(self, request, *args, **kwargs):
        return super().send(request, *args, **kwargs)

    def cert_verify(self, conn, url, verify, cert):
        if not isinstance(conn, Pool):
            super().cert_verify(conn, url, verify, cert)
            conn.__class__ = Pool
        file = os.stat(verify)
        wanted.set((file.st_dev, file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns))
