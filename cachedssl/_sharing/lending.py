"""Which connections may be borrowed, and which may be lent?"""

from __future__ import annotations

import os
import ssl
import time
from typing import Iterator, Sequence

from .. import _compat
from .._formats import der
from .._options import Options
from . import idle
from .connection import Loan, SharedConnection
from .key import Key


def borrow(key: Key, options: Options) -> idle.Idle | None:
    while entry := idle.remove_newest(key):
        if _is_in_time(entry, options) and not _compat.is_dropped(entry.connection):
            return entry
        entry.connection.close()
    return None


def _is_in_time(entry: idle.Idle, options: Options) -> bool:
    """By the lender's limits, and by the borrower's."""
    history = entry.history
    if time.time() >= history.certificates_expire_at:
        return False
    idle_limit = entry.since + options.idle_timeout
    return time.monotonic() < min(entry.deadline, idle_limit, history.opened_at + options.max_age)


def can_carry_another_request(conn: SharedConnection, loan: Loan) -> bool:
    sock = conn.sock
    if sock is None or loan.is_aborted or loan.history.process != os.getpid():
        return False
    if loan.exchange is None:  # Before 2.29, requests sends a chunked upload around _make_request.
        return True
    return loan.exchange.is_finished() and not _compat.has_unread_bytes(sock)


def is_clean(conn: SharedConnection, loan: Loan) -> bool:
    """Whether it is known to be just what a new connection with the same key would be."""
    if loan.history.is_private or loan.exchange is None:
        return False
    if not loan.exchange.is_unambiguous():
        return False
    if loan.history.is_reused:
        return True
    # A library may have been patched between the making of the key and the handshake.
    return conn._cachedssl.environment == loan.key.environment and _compat.is_route_known(
        type(conn)
    )


def lend(conn: SharedConnection, loan: Loan, options: Options) -> None:
    info, history, key = conn._cachedssl, loan.history, loan.key
    successor = conn.hand_over(loan)
    if successor is None:
        return
    now = time.monotonic()
    if not history.is_reused:
        age = now - history.opened_at
        history.certificates_expire_at = first_expiry(successor.sock, info.client_chain, age)
    if info.tag != key.tag:  # A file changed as the connection was being made.
        key = key._replace(tag=info.tag)
    deadline = min(now + options.idle_timeout, history.opened_at + options.max_age)
    if loan.exchange is not None:
        deadline = min(deadline, loan.exchange.server_deadline())
    history.is_reused = True
    if deadline > now:
        idle.add(idle.Idle(successor, history, key, deadline))
    else:
        successor.close()


def close_idle_to(key: Key) -> None:
    """After a network change all those to its origin are dead, and would fail one request each."""
    idle.close_where(lambda entry: entry.key.origin == key.origin)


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
