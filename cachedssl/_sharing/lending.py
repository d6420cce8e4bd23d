"""Which connections may be borrowed, and which may be lent?"""

from __future__ import annotations

import os
import ssl
import time
from typing import Any, Callable, Iterator, Sequence

from .. import _compat
from .._connection.info import info_of
from .._diagnostics import counts
from .._formats import der
from .._options import Options
from . import idle
from .connection import History, Loan, SharedConnection
from .exchange import Exchange
from .key import SharingKey, is_route_known


def borrow(
    key: SharingKey,
    may_serve: Callable[[SharedConnection], bool],
    options: Options,
    session: object,
) -> SharedConnection | None:
    def is_wanted(entry: idle.Idle) -> bool:
        return entry.key == key and may_serve(entry.connection)

    while True:
        entry = idle.remove_newest(is_wanted)
        if entry is None:
            return None
        if _is_usable(entry, options, session):
            counts.add(connections_reused=entry.history.session is not session)
            return entry.connection
        entry.connection.close()


def _is_usable(entry: idle.Idle, options: Options, session: object) -> bool:
    # The lender's limits are in the entry's deadline. The borrower's hold too.
    deadline = min(entry.deadline, _deadline(entry.history, entry.since, options))
    if time.monotonic() >= deadline:
        return False
    if time.time() >= entry.history.certificates_expire_at:
        return False
    if not _has_current_entries(entry, session):
        return False
    return not _compat.is_dropped(entry.connection)


def _deadline(history: History, idle_since: float, options: Options) -> float:
    return min(idle_since + options.idle_timeout, history.opened_at + options.max_age)


def _has_current_entries(entry: idle.Idle, session: object) -> bool:
    """Another Session would have made a new connection, and so read a directory's entries anew."""
    if entry.history.session is session:
        return True
    watch = info_of(entry.connection).watch
    return watch.are_entries_current() and entry.history.look_up.are_entries_current()


def can_carry_another_request(conn: SharedConnection, loan: Loan) -> bool:
    sock = conn.sock
    if sock is None or loan.is_aborted or loan.history.process != os.getpid():
        return False
    if loan.exchange is None:  # Before 2.29, requests sends a chunked upload around _make_request.
        return True
    return loan.exchange.is_finished() and not _has_unread_bytes(sock)


def _has_unread_bytes(sock: Any) -> bool:
    """Bytes that TLS has already taken from the kernel, where polling cannot see them."""
    if hasattr(sock, "sslobj"):
        return any((sock.sslobj.pending(), sock.incoming.pending, sock.socket.pending()))
    return bool(sock.pending())


def is_clean(conn: SharedConnection, loan: Loan, exchange: Exchange) -> bool:
    """Whether `conn` is known to be just what a new connection with the same key would be."""
    if loan.history.is_private or not exchange.is_unambiguous():
        return False
    if loan.history.is_reused:
        return True
    # A library may have been patched between the making of the key and the handshake.
    return info_of(conn).environment == loan.key.environment and is_route_known(type(conn))


def lend(conn: SharedConnection, loan: Loan, exchange: Exchange, options: Options) -> None:
    info = info_of(conn)
    history = loan.history
    successor = conn.hand_over(loan)
    if successor is None:
        return
    now = time.monotonic()
    if not history.is_reused:
        age = now - history.opened_at
        history.certificates_expire_at = first_expiry(successor.sock, info.client_chain, age)
    key = loan.key._replace(tag=info.tag)  # A file may have changed while it was connecting.
    deadline = min(_deadline(history, now, options), exchange.server_deadline())
    history.is_reused = True
    if deadline > now:
        idle.add(idle.Idle(successor, history, key, now, deadline))
    else:
        successor.close()


def close_idle_to(key: SharingKey) -> None:
    """After a network change all those to its origin are dead, and would fail one request each."""
    idle.close_where(lambda entry: entry.key.origin == key.origin)


def first_expiry(sock: object, client_chain: Sequence[bytes], age: float) -> float:
    """The time at which the first certificate on either side expires, or 0 if it is unknown."""
    try:
        certificates = [*client_chain, *_peer_certificates(sock)]
        times = [der.not_after(certificate) for certificate in certificates]
    except ValueError:
        return 0.0
    # A certificate that had expired before the handshake did not matter to it.
    opened_at = time.time() - age - 1  # Certificates count whole seconds.
    times_that_matter = [when for when in times if when >= opened_at]
    return min(times_that_matter, default=float("inf"))


def _peer_certificates(sock: Any) -> Iterator[bytes]:
    """Behind an HTTPS proxy, TLS has two layers. A chain cannot be seen before Python 3.10."""
    if hasattr(sock, "sslobj"):
        layers = [sock.sslobj, sock.socket]
    else:
        layers = [sock]
    for layer in layers:
        if layer.context.verify_mode == ssl.CERT_NONE:
            continue
        yield layer.getpeercert(binary_form=True) or b""
        if hasattr(layer._sslobj, "get_verified_chain"):
            for certificate in layer._sslobj.get_verified_chain() or ():
                yield ssl.PEM_cert_to_DER_cert(certificate.public_bytes())
