"""A request with a client certificate, on requests 2.32.0 to 2.32.4.

Those versions have one global context for `verify=True`, which programs tune and replace. urllib3
would load the client certificate into it, and every later request would send that. So such a
connection gets a copy of the global context.

Python cannot list all that a context holds: not its directories, its CRLs, its trust settings, or a
certificate that is no CA. Where the copy may give another verdict, the global context is asked
about the server, in a handshake without the client certificate.
"""

from __future__ import annotations

import re
import ssl
from typing import Any, Callable

from .. import _compat
from .._compat import HTTPSConnection
from .._patches import temporarily
from .global_copy import Copy, class_of_copy
from .info import INFO_ATTRIBUTE, ConnectionInfo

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

    def is_accepted_by(copy: Copy) -> bool:
        try:
            connect_with(copy)
        except ssl.SSLError as error:
            if _IS_UNTRUSTED not in str(error):
                raise
            _compat.close_socket(conn)
            return False
        return True

    has_own_checks = _has_own_checks(original)
    copy = Copy(original)
    if copy.cas.is_never_wider and not has_own_checks and is_accepted_by(copy):
        return
    server = _accepted_certificate(conn, stock)
    if server is None:  # The global context could not be asked, so the copy decides alone.
        if has_own_checks:
            reason = "the server ends a handshake without a client certificate"
            message = f"cachedssl cannot run the checks of requests' global context: {reason}"
            raise ssl.SSLError(message)
        connect_with(Copy(original))
        return
    # The global context accepts this server, and may by now list a CA that it has looked up.
    if not has_own_checks and is_accepted_by(Copy(original)):
        return
    connect_with(Copy(original, server))  # It accepts that very certificate, and no other.


def _has_own_checks(original: ssl.SSLContext) -> bool:
    """Whether its handshake runs code that a copy would lack, such as the check of a pin."""
    for name in ("wrap_socket", "wrap_bio", "sslsocket_class", "sslobject_class"):
        usual = getattr(class_of_copy(original), name, None)
        if name in vars(original) or getattr(type(original), name, None) is not usual:
            return True
    return False


def _accepted_certificate(conn: HTTPSConnection, stock: Connect) -> bytes | None:
    """The server's certificate, if the global context accepts it. Its refusal is raised.

    None if the server hangs up for want of a client certificate. The global context has still read
    any CA that it needed from its directories, and lists that one from now on.
    """
    unseen = ConnectionInfo()
    unseen.is_decided = True  # Our hooks let it pass.
    try:
        with temporarily(conn, {"cert_file": None, "key_file": None, INFO_ATTRIBUTE: unseen}):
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
