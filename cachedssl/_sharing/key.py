"""May a pool share at all, and with which other pools?"""

from __future__ import annotations

import _socket
import socket
import ssl
import threading
from importlib import import_module
from typing import Any, NamedTuple

from .. import _compat
from .._compat import TLSEnvironment
from .._connection.info import ConnectionTag, RequestTLS
from .._errors import Uncacheable
from .._patches import STANDARD_CONTEXTS, is_stock, module_of
from .._request.pool import Pool
from .._tls.files import snapshot

_dialer: Any = import_module("urllib3.util.connection")

# A pool's other attributes, known to us or not, must be equal for it to borrow from another.
_NOT_IN_KEY = {
    *("pool", "num_connections", "num_requests", "timeout", "retries", "headers", "conn_kw"),
    *_compat.REQUEST_ARGUMENTS,  # The request's tag stands for these.
}
# Pools that differ in one of these are meant to stay apart, so it needs no explanation.
_EXPECTED_TO_DIFFER = {
    *("proxy", "proxy_config", "proxy_headers", "_socks_options"),
    *("socket_options", "source_address", "blocksize", "ssl_context"),
}
_TUNING = ("minimum_version", "maximum_version", "options", "verify_flags", "check_hostname")


class SharingKey(NamedTuple):
    """Only a request with an equal key may borrow a connection."""

    origin: tuple[int | None, str]
    tag: ConnectionTag | None
    environment: TLSEnvironment  # A borrower would otherwise have connected under today's.
    system_store: list[str]  # Its digests. With verify=False, it completes a client's chain.
    sockets: tuple[object, ...]  # How a socket is made.
    settings: dict[str, object]  # The proxy, its credentials and headers, socket options and more.


def obstacle_in(pool: Pool, request: RequestTLS, environment: TLSEnvironment) -> Uncacheable | None:
    """Why this pool may not share, if there is a reason.

    A borrowed connection must be just like the one that the borrower would have made. Where other
    code takes part in connecting, a key cannot show that.
    """
    connection_class: Any = pool.ConnectionCls
    has_proxy = pool.proxy is not None or "_socks_options" in pool.conn_kw
    if pool.block:
        return Uncacheable("pool_block caps this pool's connections", "Leave it off to share.")
    if has_proxy and not request.options.share_tunnels:
        remedy = "Pass share_tunnels=True, unless the proxy rotates addresses."
        return Uncacheable("the request goes through a proxy", remedy)
    preloaded = request.arguments.get("ssl_context")
    is_foreign = preloaded is not None and type(preloaded).__module__ not in STANDARD_CONTEXTS
    if is_foreign or not environment.is_standard:
        return Uncacheable("another library has replaced Python's TLS", "Remove it to share.")
    is_own_class = connection_class.__module__ not in _compat.STOCK_CONNECTIONS
    is_patched = not is_stock(connection_class.connect, "urllib3.connection")
    if is_own_class or is_patched or _compat.has_patched_get_conn(pool):
        return Uncacheable("another library has changed how urllib3 connects")
    if not is_route_known(connection_class):
        reason = "another library has changed how sockets connect, so the route is unknown"
        return Uncacheable(reason, "Remove that patch, and name any proxy in proxies=.")
    for file in request.files.values():
        # An error with a cause is a shortage of descriptors or memory, which will pass.
        if isinstance(file.problem, Uncacheable) and file.problem.__cause__ is None:
            return Uncacheable("a CA or certificate file cannot be watched", "Name a regular file.")
    return None


def is_route_known(connection_class: Any) -> bool:
    """Whether a new socket goes straight to the connection's host, or to its pool's SOCKS proxy.

    PySocks, for one, can replace socket.socket with a class that picks a proxy of its own.
    """
    if module_of(connection_class._new_conn) not in _compat.STOCK_CONNECTIONS:
        return False
    if module_of(_dialer.create_connection) != "urllib3.util.connection":
        return False
    socket_class = _dialer.socket.socket
    if socket_class.__module__.startswith("gevent."):
        return module_of(socket_class.connect).startswith("gevent.")
    return (socket_class.__module__, socket_class.connect) == ("socket", _socket.socket.connect)


def key_for(pool: Pool, request: RequestTLS, environment: TLSEnvironment) -> SharingKey:
    """Everything that would shape a new connection of this pool, unknown attributes included."""
    settings: dict[str, object] = {}
    for name, value in {**vars(pool), **pool.conn_kw}.items():
        is_set = value is not None and value is not request.preloaded
        if is_set and name not in _NOT_IN_KEY and not name.startswith("_cachedssl"):
            settings[name] = value.copy() if isinstance(value, (dict, list)) else value
    context: Any = request.arguments.get("ssl_context")
    if context is not None:  # A program may tune requests' global context at any time.
        tuning = [getattr(context, name) for name in _TUNING]
        settings["ssl_context"] = (context, *tuning, context.get_ciphers())
    # A gevent socket works only in the thread that opened it.
    thread = None if socket.socket.__module__ == "socket" else threading.get_native_id()
    # Programs replace the resolver, to pin an address or to force IPv4.
    resolver = (_dialer.socket.getaddrinfo, _dialer.allowed_gai_family, _dialer.HAS_IPV6)
    sockets = (socket.socket, thread, resolver)
    system_store = []
    if request.settings.verify_mode == ssl.CERT_NONE:
        paths = request.settings.with_system_store(environment.has_system_store).system_store
        system_store = [snapshot(path).digest for path in paths]
    return SharingKey(
        (pool.port, pool.host), request.tag, environment, system_store, sockets, settings
    )


def unexpected_difference(key: SharingKey, other: SharingKey) -> Uncacheable | None:
    """Set if the two would be equal but for attributes that cachedssl does not know."""
    if key._replace(settings=other.settings) != other:
        return None
    names = {*key.settings, *other.settings}
    different = {name for name in names if key.settings.get(name) != other.settings.get(name)}
    if not different or different & _EXPECTED_TO_DIFFER:
        return None
    reason = f"the pools differ in an unknown attribute, {min(different)}"
    return Uncacheable(reason, "Turn off the library that sets it, or give every pool one value.")
