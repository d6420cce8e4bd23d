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
from .._errors import NotShared, Uncacheable
from .._patches import STANDARD_CONTEXTS, is_stock, module_of
from .._request.pool import Pool
from .._tls.files import snapshot

_dialer: Any = import_module("urllib3.util.connection")

# A pool's other attributes, known to us or not, must be equal for it to borrow from another.
_NOT_IN_KEY = {
    "conn_kw",
    "headers",
    "num_connections",
    "num_requests",
    "pool",
    "retries",
    "timeout",
    *_compat.REQUEST_ARGUMENTS,  # The request's tag stands for these.
}
# Pools that differ in one of these are meant to stay apart, so it needs no explanation.
_EXPECTED_TO_DIFFER = {
    "_socks_options",
    "blocksize",
    "proxy",
    "proxy_config",
    "proxy_headers",
    "socket_options",
    "source_address",
    "ssl_context",
}
_TUNING = ("minimum_version", "maximum_version", "options", "verify_flags", "check_hostname")


class SharingKey(NamedTuple):
    """A connection's tag, and all else that shapes it. Only a request with an equal key borrows it.

    Within one pool the tag is enough, since the rest is the same for all its connections.
    """

    origin: tuple[int | None, str]
    tag: ConnectionTag | None
    environment: TLSEnvironment  # A borrower would otherwise have connected under today's.
    system_store: list[str]  # Its digests. With verify=False, it completes a client's chain.
    sockets: tuple[object, ...]  # How a socket is made.
    settings: dict[str, object]  # The proxy, its credentials and headers, socket options and more.


def obstacle_in(pool: Pool, request: RequestTLS, environment: TLSEnvironment) -> NotShared | None:
    """Why this pool may not share, if there is a reason.

    A borrowed connection must be just like the one that the borrower would have made. Where other
    code takes part in connecting, a key cannot show that.
    """
    connection_class: Any = pool.ConnectionCls
    has_proxy = pool.proxy is not None or "_socks_options" in pool.conn_kw
    if pool.block:
        return NotShared("pool_block caps this pool's connections", "Leave it off to share.")
    if has_proxy and not request.options.share_tunnels:
        remedy = "Pass share_tunnels=True, unless the proxy rotates addresses."
        return NotShared("the request goes through a proxy", remedy)
    preloaded = request.arguments.get("ssl_context")
    is_foreign = preloaded is not None and type(preloaded).__module__ not in STANDARD_CONTEXTS
    if is_foreign or not environment.is_standard:
        return NotShared("another library has replaced Python's TLS", "Remove it to share.")
    is_own_class = connection_class.__module__ not in _compat.STOCK_CONNECTIONS
    is_patched = not is_stock(connection_class.connect, "urllib3.connection")
    if is_own_class or is_patched or _compat.has_patched_get_conn(pool):
        return NotShared("another library has changed how urllib3 connects")
    if not is_route_known(connection_class):
        reason = "another library has changed how sockets connect, so the route is unknown"
        return NotShared(reason, "Remove that patch, and name any proxy in proxies=.")
    for file in request.files.values():
        if isinstance(file.problem, Uncacheable) and not file.has_met_a_shortage:
            return NotShared("a CA or certificate file cannot be watched", "Name a regular file.")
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
    if socket_class.__module__ != "socket":
        return False
    return bool(socket_class.connect == _socket.socket.connect)


def key_for(pool: Pool, request: RequestTLS, environment: TLSEnvironment) -> SharingKey:
    """Everything that would shape a new connection of this pool, unknown attributes included."""
    return SharingKey(
        origin=(pool.port, pool.host),
        tag=request.tag,
        environment=environment,
        settings=_settings_of(pool, request),
        sockets=_how_sockets_are_made(),
        system_store=_system_store_digests(request, environment),
    )


def _settings_of(pool: Pool, request: RequestTLS) -> dict[str, object]:
    settings: dict[str, object] = {}
    for name, value in {**vars(pool), **pool.conn_kw}.items():
        if value is None or value is request.preloaded:
            continue
        if name in _NOT_IN_KEY or name.startswith("_cachedssl"):
            continue
        if isinstance(value, (dict, list)):  # The pool's owner may change it later.
            value = value.copy()
        settings[name] = value
    context: Any = request.arguments.get("ssl_context")
    if context is not None:  # A program may tune requests' global context at any time.
        tuning = [getattr(context, name) for name in _TUNING]
        settings["ssl_context"] = (context, *tuning, context.get_ciphers())
    return settings


def _how_sockets_are_made() -> tuple[object, ...]:
    thread = None
    if socket.socket.__module__ != "socket":  # A gevent socket works only in its own thread.
        thread = threading.get_native_id()
    # Programs replace the resolver, to pin an address or to force IPv4.
    resolver = (_dialer.socket.getaddrinfo, _dialer.allowed_gai_family, _dialer.HAS_IPV6)
    return socket.socket, thread, resolver


def _system_store_digests(request: RequestTLS, environment: TLSEnvironment) -> list[str]:
    if request.settings.verify_mode != ssl.CERT_NONE:
        return []
    settings = request.settings.with_system_store(environment.has_system_store)
    return [snapshot(path).digest for path in settings.system_store]


def unexpected_difference(key: SharingKey, other: SharingKey) -> NotShared | None:
    """Set if the two would be equal but for attributes that cachedssl does not know."""
    if key._replace(settings=other.settings) != other:
        return None
    names = {*key.settings, *other.settings}
    different = {name for name in names if key.settings.get(name) != other.settings.get(name)}
    if not different or different & _EXPECTED_TO_DIFFER:
        return None
    reason = f"the pools differ in an unknown attribute, {min(different)}"
    return NotShared(reason, "Turn off the library that sets it, or give every pool one value.")
