"""A client certificate and its key are replaced one after the other. Who may go on meanwhile?

In between, the two do not load. An open connection needs neither file, so on stock it goes on
serving its Session. Here it does too, but only a pool that has already used it with those paths.
Anybody else would have needed a new connection, and so gets the error.
"""

from __future__ import annotations

import ssl
from collections import OrderedDict
from typing import Callable

from .._connection.info import ConnectionInfo, ConnectionTag, RequestTLS
from .._errors import BadFile, LockedFile, TooWeak
from .._formats import blocks
from .._locking import remember
from .._tls import native
from .._tls.files import MAX_PATHS, Files, Snapshot, snapshot, stayed_current
from .._tls.fill import load_identity
from .._tls.settings import Identity
from .._tls.watch import Watch

_MAX_IDENTITIES = 256  # For each pool. Before requests 2.32, all of a Session's share one.

# Whether an identity loads, by its digests. Without this, each request would try a broken one.
_verdicts: OrderedDict[object, bool] = OrderedDict()


class Renewals:
    """One pool's view of the client certificates that its requests name."""

    def __init__(self) -> None:
        # For each identity's paths, the digests of their last content that loaded.
        self._last_working: OrderedDict[Identity | None, Identity] = OrderedDict()

    def tag_for(self, request: RequestTLS) -> ConnectionTag:
        """The tag of the connections that may serve it: its own, unless its identity is broken."""
        identity = request.settings.identity
        new = request.tag.hashed_settings.identity
        if identity is None or new is None:
            return request.tag
        old = self._last_working.get(request.identity_name, new)
        if old != new and not _loads(identity, request.files, _try_as_cert):
            return request.tag.with_identity(old)
        remember(self._last_working, request.identity_name, new, _MAX_IDENTITIES)
        return request.tag

    def is_identity_current(self, info: ConnectionInfo) -> bool:
        """False if the pool has used the connection, and has since seen its `cert` renewed."""
        if info.request is None or info.tag is None or not self._has_used(info):
            return True
        identity = info.tag.hashed_settings.identity
        return self._last_working.get(info.request.identity_name, identity) == identity

    def may_serve(
        self, info: ConnectionInfo, request: RequestTLS | None, tag: ConnectionTag | None
    ) -> bool:
        """Whether a connection has the trust and identity of a request, whose `tag_for` is `tag`.

        Without this check, a server that one request's `verify` accepted would also answer a
        request whose `verify` refuses it.
        """
        if info.tag != tag:
            return False
        if not info.watch.are_files_current():  # Those that configure= has loaded.
            return counts_as_current(info.watch) and self._has_used(info)
        # `tag_for` gives the previous certificate's tag while the new one does not load.
        is_cert_half_renewed = request is not None and tag != request.tag
        if is_cert_half_renewed:
            return self._has_used(info)
        return True

    def _has_used(self, info: ConnectionInfo) -> bool:
        return info.users is not None and self in info.users


def counts_as_current(watch: Watch) -> bool:
    """Whether the files that configure= loaded are current, or differ only by half a renewal."""
    if watch.are_files_current():
        return True
    if not watch.are_cas_current():
        return False
    for identity in watch.identities_that_are_not_current():
        if not _loads(identity, {}, _try_as_configure_did):
            return True
    return False


def _loads(identity: Identity, seen: Files, attempt: Callable[[Identity, Files], bool]) -> bool:
    """False if the pair is refused or cannot be opened. True if it loads, or cannot be tried.

    `seen` has the files that the request has already looked at.
    """
    files = {}
    for path in identity.paths():
        files[path] = seen.get(path) or snapshot(path)
    if not all(file.is_sound_file for file in files.values()):  # A pipe can be read only once.
        return True
    key = (attempt, identity.hashed(files))
    verdict = _verdicts.get(key)
    if verdict is not None:
        return verdict
    for file in files.values():
        file.wait_until_settled()
    try:
        verdict = attempt(identity, files)
    except (LockedFile, FileNotFoundError, PermissionError):
        return False  # This is not remembered, since the content may be fine.
    if stayed_current(files):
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
    key = files[identity.key_path()]
    password = identity.password or b""  # With none at all, OpenSSL would prompt on the terminal.
    try:
        native.new_context().load_cert_chain(cert.name_to_load(), key.name_to_load(), password)
    except ssl.SSLError as error:
        return _may_load_for_configure(str(error).upper(), cert, key)
    return True


def _may_load_for_configure(reason: str, cert: Snapshot, key: Snapshot) -> bool:
    """OpenSSL has refused the two for `reason`."""
    if "MISMATCH" in reason or "NO_CERTIFICATE_ASSIGNED" in reason:
        return False
    if not blocks.has_cas(cert.peek()):
        return False
    block = blocks.first(key.peek(), "PRIVATE KEY")
    if block is not None and block.is_closed and block.is_encrypted:
        return True
    return "TOO_SMALL" in reason or "TOO_WEAK" in reason
