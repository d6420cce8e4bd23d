"""Tells the report what a connection loaded or saved. It decides nothing."""

from __future__ import annotations

from .. import _compat
from .._compat import HTTPSConnection
from .._errors import Uncacheable
from .._mixins import original_class
from .._reporting import events
from .._tls.cache import Lookup
from .info import ConnectionInfo


def left_to_stock(conn: HTTPSConnection, info: ConnectionInfo, reason: Uncacheable) -> None:
    source = original_class(conn) if info.request is None else info.request.adapter_class
    events.not_cached(reason, source, _compat.origin_host(conn))


def after_stock_connect(conn: HTTPSConnection) -> None:
    if _stock_loads_cas(conn):
        events.loaded_uncached()


def after_unseen_connect(conn: HTTPSConnection, info: ConnectionInfo) -> None:
    if _compat.is_open(_compat.real_connection(conn)):
        info.connect_count = 1
        reason = f"{original_class(conn).__module__} has its own way to connect"
        left_to_stock(conn, info, Uncacheable(reason, "A mock needs no cache."))


def after_chosen_connect(
    conn: HTTPSConnection, info: ConnectionInfo, lookup: Lookup | None
) -> None:
    if lookup is None or not _stock_loads_cas(conn):
        return
    if info.request is not None and info.request.preloaded:
        return
    if lookup.is_hit or not lookup.cached.has_cas:
        events.load_saved(lookup.cached.seconds)


def _stock_loads_cas(conn: HTTPSConnection) -> bool:
    """It does so once it has a socket."""
    if not _compat.is_open(conn):
        return False
    given = _compat.tls_arguments(conn)
    if any((given["ca_certs"], given["ca_cert_dir"], given["ca_cert_data"])):
        return True
    return given["ssl_context"] is None and _compat.current_environment().has_system_store
