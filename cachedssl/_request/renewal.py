"""A client certificate and its key are replaced one after the other. Who may go on meanwhile?

In between, the two do not load. An open connection needs neither file, so on stock it goes on
serving its Session. Here it does too, but only a pool that has already used it with those paths.
Anybody else would have needed a new connection, and so gets the error.
"""

from __future__ import annotations

import enum
import ssl
from collections import OrderedDict
from typing import Callable

from .._connection.info import ConnectionInfo, RequestTLS
from .._errors import BadFile, LockedFile, TooWeak
from .._formats import blocks
from .._locking import remember
from .._tls import native
from .._tls.files import MAX_PATHS, Files, have_changed, snapshot
from .._tls.fill import load_identity
from .._tls.settings import Identity, TLSSettings

# Whether an identity loads, by its digests. Without this, each request would try a broken one.
_verdicts: OrderedDict[object, bool] = OrderedDict()


class Renewal(enum.Enum):
    NONE = enum.auto()  # The files are as they were, or the connection is not for this request.
    UNDER_WAY = enum.auto()
    FINISHED = enum.auto()


def may_serve(pool: object, info: ConnectionInfo, request: RequestTLS | None) -> bool:
    """Whether an open connection has this request's trust and identity.

    Without this check, a server that one request's `verify` accepted would also answer a request
    whose `verify` refuses it.
    """
    tag = None if request is None else request.tag
    if info.tag == tag and info.watch.are_files_current():
        return True
    return renewal_of(pool, info, request) is Renewal.UNDER_WAY


def renewal_of(pool: object, info: ConnectionInfo, request: RequestTLS | None) -> Renewal:
    """For a connection that would serve `request`, had an identity's files not changed."""
    if request is None or info.tag is None or not info.was_used_by(pool, request):
        return Renewal.NONE
    if info.tag.without_identity() != request.tag.without_identity():
        return Renewal.NONE
    if not info.watch.are_cas_current():
        return Renewal.NONE
    verdicts = []
    identity = request.settings.identity
    if identity is not None and info.tag != request.tag:
        verdicts.append(_loads(identity, request.files, _try_as_cert))
    for identity in info.watch.changed_identities():
        verdicts.append(_loads(identity, {}, _try_as_configure_did))
    if not verdicts:
        return Renewal.NONE
    return Renewal.FINISHED if all(verdicts) else Renewal.UNDER_WAY


def _loads(identity: Identity, seen: Files, attempt: Callable[[Identity, Files], bool]) -> bool:
    """False only if it is known not to. `seen` has the files that the request has looked at."""
    files = {path: seen.get(path) or snapshot(path) for path in identity.paths()}
    if any(file.problem for file in files.values()):  # A pipe, for one, can be read only once.
        return True
    key = attempt, TLSSettings(ssl.CERT_NONE, identity=identity).key(files)
    verdict = _verdicts.get(key)
    if verdict is not None:
        return verdict
    for file in files.values():
        file.wait_until_settled()
    try:
        verdict = attempt(identity, files)
    except (LockedFile, FileNotFoundError, PermissionError):  # That says nothing of the content.
        return False
    if not have_changed(files):
        remember(_verdicts, key, verdict, MAX_PATHS)
    return verdict


def _try_as_cert(identity: Identity, files: Files) -> bool:
    try:
        load_identity(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), identity, files)
    except LockedFile:
        raise
    except BadFile as error:
        return isinstance(error, TooWeak)  # configure= may allow that.
    return True


def _try_as_configure_did(identity: Identity, files: Files) -> bool:
    """configure= may have another password for a new key, or allow a weak one."""
    cert = files[str(identity.cert)]
    key = files[str(identity.key or identity.cert)]
    password = identity.password or b""  # With none at all, OpenSSL would prompt on the terminal.
    try:
        native.new_context().load_cert_chain(cert.name_to_load(), key.name_to_load(), password)
    except ssl.SSLError as error:
        reason = str(error).upper()
        if "MISMATCH" in reason or not blocks.has_cas(cert.peek()):
            return False
        block = blocks.first(key.peek(), "PRIVATE KEY")
        is_encrypted = block is not None and block.is_closed and block.is_encrypted
        return is_encrypted or "TOO_SMALL" in reason or "TOO_WEAK" in reason
    return True
