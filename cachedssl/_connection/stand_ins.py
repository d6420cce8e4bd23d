"""What a connection has as its `ssl_context` while it connects.

The file attributes stay as they are, so code that ignores the stand-in still gets stock's trust.
"""

from __future__ import annotations

import functools
import socket
import ssl
from typing import Any

from .. import _compat
from .._compat import HTTPSConnection
from .._errors import USE_CONFIGURE, Uncacheable
from .._patches import full_name
from .._tls import frozen


class StandIn:
    """Passes everything on to `context`, except for the members that it is given."""

    def __init__(self, context: object, **members: object) -> None:
        vars(self).update(members, _context=context)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._context, name, value)


def for_loaded(context: ssl.SSLContext, conn: HTTPSConnection) -> StandIn:
    """A stand-in that skips the loads which urllib3 makes from the attributes of `conn`.

    The context already has those. Any other load raises, since skipping it would lose a CA or an
    identity, and making it would change the context for everybody.
    """
    given = _compat.tls_arguments(conn)

    def load_verify_locations(
        cafile: object = None, capath: object = None, cadata: object = None, /, **keywords: object
    ) -> None:
        loaded = {"ca_certs": cafile, "ca_cert_dir": capath, "ca_cert_data": cadata}
        _require_urllib3s_own_load(loaded, given, keywords)

    def load_cert_chain(
        certfile: object = None,
        keyfile: object = None,
        password: object = None,
        /,
        **keywords: object,
    ) -> None:
        loaded = {"cert_file": certfile, "key_file": keyfile, "key_password": password}
        _require_urllib3s_own_load(loaded, given, keywords)

    return StandIn(
        context, load_verify_locations=load_verify_locations, load_cert_chain=load_cert_chain
    )


def _require_urllib3s_own_load(
    loaded: dict[str, object], given: dict[str, object], keywords: dict[str, object]
) -> None:
    """urllib3 passes the connection's attributes as they are, and by position."""
    is_as_given = all(value == given[name] for name, value in loaded.items())
    if keywords or not is_as_given:
        raise frozen.SharedContextError("another load")


def like_a_frozen_one(stand_in: StandIn) -> StandIn:
    """For a context that is not cached.

    It keeps the ALPN list that configure= has set. It also tells urllib3 to ignore a certificate's
    common name, as urllib3 does with a context of its own.
    """

    def set_alpn_protocols(protocols: object) -> None:
        pass

    return StandIn(
        stand_in, set_alpn_protocols=set_alpn_protocols, hostname_checks_common_name=False
    )


def for_owner(context: ssl.SSLContext) -> StandIn:
    """A stand-in for a context that the program supplied. It skips only a repeated CA load.

    A context with methods of its own may do something else on each call, so it is left to stock.
    """
    if frozen.is_from_cachedssl(context):
        return StandIn(context)
    is_known_class = _compat.is_safe_to_cache(type(context))
    if not is_known_class or "load_verify_locations" in vars(context):
        name = full_name(type(context))
        raise Uncacheable(f"its ssl_context is a {name} with its own behaviour", USE_CONFIGURE)

    from .._tls import owned

    guard = owned.AlpnGuard(context)
    members = {
        "load_verify_locations": functools.partial(owned.load_once, context),
        "set_alpn_protocols": guard.set_alpn_protocols,
        "wrap_socket": functools.partial(guard.run, context.wrap_socket),
    }
    if hasattr(context, "wrap_bio"):  # urllib3 asks that too, and pyOpenSSL's has none.
        members["wrap_bio"] = functools.partial(guard.run, context.wrap_bio)
    return StandIn(context, **members)


def checking_name(stand_in: StandIn, host: str) -> StandIn:
    """Check the host name of an HTTPS proxy after the handshake.

    urllib3 1.26 does so only if it made the context itself. Without this, any certificate from a
    trusted CA would pass for the proxy's.
    """

    def wrap_socket(sock: socket.socket, server_hostname: str | None = None) -> ssl.SSLSocket:
        wrapped: ssl.SSLSocket = stand_in.wrap_socket(sock, server_hostname=server_hostname)
        try:
            _compat.match_hostname(wrapped, host)
        except BaseException:
            wrapped.close()
            raise
        return wrapped

    return StandIn(stand_in, wrap_socket=wrap_socket)
