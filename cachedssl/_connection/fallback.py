"""A connection that gets no context from cachedssl: may stock make it, and what follows?"""

from __future__ import annotations

from .. import _compat
from .._compat import HTTPSConnection
from .._errors import ContextError, Uncacheable, cannot_apply, does_not_load
from .._tls.files import signature, snapshot
from .._tls.identity import refuse_if_encrypted
from . import accounting
from .info import ConnectionInfo


def allow_or_raise(conn: HTTPSConnection, info: ConnectionInfo, error: ContextError) -> None:
    """Return if the connection may be left to stock, which then raises its own errors."""
    if not isinstance(error, Uncacheable):
        if _explains_better_than_stock(conn, info):
            raise error
        error = does_not_load()
    if info.required_option:
        if isinstance(error.__cause__, OSError):  # Stock fails with it too.
            raise error.__cause__
        raise ContextError(cannot_apply(info.required_option, error))
    accounting.left_to_stock(conn, info, error)


def _explains_better_than_stock(conn: HTTPSConnection, info: ConnectionInfo) -> bool:
    if info.request is None or not info.request.matches(conn):
        return False
    return bool(info.required_option) or _compat.current_environment().is_standard


def refuse_to_prompt(info: ConnectionInfo) -> None:
    if info.request is None or info.request.settings.identity is None:
        return
    identity = info.request.settings.identity
    file = snapshot(str(identity.key or identity.cert))
    if not file.problem:
        refuse_if_encrypted(file)


def after_stock_connect(conn: HTTPSConnection, info: ConnectionInfo) -> None:
    accounting.after_stock_connect(conn)
    untag_if_files_changed(info)


def untag_if_files_changed(info: ConnectionInfo) -> None:
    """There is then no telling which version it loaded."""
    if info.request is None:
        return
    for path, file in info.request.files.items():
        if signature(path) != file.signature:
            info.tag = info.request.tag.unmatchable()


def close_socket(conn: HTTPSConnection) -> None:
    """Not conn.close(), which would forget the tunnel."""
    sock, conn.sock = conn.sock, None
    if sock is not None:
        sock.close()
