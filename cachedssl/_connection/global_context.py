"""A request with a client certificate, on requests 2.32.0 to 2.32.4.

Those versions have one global context for `verify=True`, which programs tune and replace. urllib3
would load the client certificate into it, and every later request would send that. So such a
connection gets a copy of the global context.

Python cannot list all that a context trusts: not its directories, its CRLs, or a certificate that
is no CA. Where the copy may give another verdict, the global context is asked about the server, in
a handshake without the client certificate.
"""

from __future__ import annotations

import re
import ssl
from typing import Any, Callable

from .. import _compat
from .._compat import HTTPSConnection
from .._patches import temporarily
from .global_copy import Copy
from .info import ConnectionInfo

Connect = Callable[[], None]

_IS_UNTRUSTED = "certificate verify failed"
# How a TLS 1.2 server that insists on a client certificate ends a handshake without one.
_WANTS_AN_IDENTITY = re.compile(
    r"alert (handshake failure|bad certificate|certificate required)|EOF|reset by peer"
)


def connect(conn: HTTPSConnection, info: ConnectionInfo, ours: Connect, stock: Connect) -> None:
    """Run `ours` with a copy of the global context on `conn`."""
    original: Any = conn.ssl_context

    def connect_with(copy: Copy) -> None:
        with temporarily(conn, {"ssl_context": copy}), temporarily(info, {"global_copy": copy}):
            ours()

    if _copy_is_never_wider(original):
        try:
            connect_with(Copy(original))
            return
        except ssl.SSLError as error:
            if _IS_UNTRUSTED not in str(error):
                raise
    connect_with(Copy(original, _accepted_certificate(conn, stock)))


def _copy_is_never_wider(original: ssl.SSLContext) -> bool:
    """Not if it has behaviour of its own, such as a pin, or CAs that cannot be listed."""
    context_class = type(original)
    if not hasattr(original, "protocol") or not hasattr(original, "get_ciphers"):  # pyOpenSSL's.
        return False
    if original.protocol not in (ssl.PROTOCOL_TLS, ssl.PROTOCOL_TLS_CLIENT):
        return False
    if any(hasattr(context_class, name) for name in vars(original)):
        return False
    is_urllib3s = context_class is _compat.current_environment().context_class
    return is_urllib3s or _compat.is_shareable(context_class)


def _accepted_certificate(conn: HTTPSConnection, stock: Connect) -> bytes | None:
    """The server's certificate, if the global context accepts it. Its refusal is raised.

    None if the server hangs up for want of a client certificate. The global context has still read
    any CA that it needed from its directories, and lists that one from now on.
    """
    unseen = ConnectionInfo()
    unseen.in_connect = True  # Our hooks let it pass.
    _compat.close_socket(conn)
    try:
        with temporarily(conn, {"cert_file": None, "key_file": None, "_cachedssl": unseen}):
            stock()
        sock: Any = conn.sock
        certificate: bytes | None = sock.getpeercert(binary_form=True)
        return certificate
    except (ssl.SSLError, ConnectionResetError) as error:
        if not _WANTS_AN_IDENTITY.search(str(error)):
            raise
        return None
    finally:
        _compat.close_socket(conn)
