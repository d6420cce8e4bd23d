"""When a new handshake would stop giving the verdict that this connection got."""

from __future__ import annotations

import ssl
import time
from typing import Any, Iterator

from .._formats import der


def first_expiry(sock: Any, client_chain: list[bytes], age: float) -> float:
    """The time at which the first certificate on either side expires, or 0 if it is unknown."""
    try:
        chain = [ssl.PEM_cert_to_DER_cert(block.decode()) for block in client_chain]
        times = [der.not_after(certificate) for certificate in (*chain, *_peer_certificates(sock))]
    except ValueError:
        return 0.0
    # One that had expired by then did not matter to the handshake.
    opened_at = time.time() - age - 1  # Certificates count whole seconds.
    return min((when for when in times if when >= opened_at), default=float("inf"))


def _peer_certificates(sock: Any) -> Iterator[bytes]:
    layers = [sock.sslobj, sock.socket] if hasattr(sock, "sslobj") else [sock]
    for layer in layers:  # Two, behind an HTTPS proxy.
        if layer.context.verify_mode == ssl.CERT_NONE:
            continue
        yield layer.getpeercert(binary_form=True)
        # Before Python 3.10 only the server's own certificate can be seen.
        get_chain = getattr(layer._sslobj, "get_verified_chain", list)
        for certificate in get_chain() or ():
            yield ssl.PEM_cert_to_DER_cert(certificate.public_bytes())
