"""When a new handshake would stop giving the verdict that this connection got."""

from __future__ import annotations

import ssl
import time
from typing import Iterator, Sequence

from .. import _compat
from .._formats import der


def first_expiry(sock: object, client_chain: Sequence[bytes], age: float) -> float:
    """The time at which the first certificate on either side expires, or 0 if it is unknown."""
    try:
        chain = [ssl.PEM_cert_to_DER_cert(block.decode()) for block in client_chain]
        times = [der.not_after(certificate) for certificate in (*chain, *_peer_certificates(sock))]
    except ValueError:
        return 0.0
    # One that had expired by then did not matter to the handshake.
    opened_at = time.time() - age - 1  # Certificates count whole seconds.
    return min((when for when in times if when >= opened_at), default=float("inf"))


def _peer_certificates(sock: object) -> Iterator[bytes]:
    for layer in _compat.tls_layers(sock):
        if layer.context.verify_mode != ssl.CERT_NONE:
            yield layer.getpeercert(binary_form=True) or b""
            yield from map(ssl.PEM_cert_to_DER_cert, _compat.verified_chain(layer))
