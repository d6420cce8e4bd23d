"""What cachedssl knows of one connection, and of the request that it serves."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Sequence
from weakref import WeakSet

from .. import __version__, _compat
from .._compat import HTTPSConnection, TLSEnvironment
from .._options import Options
from .._tls.cache import ContextCache, default_cache
from .._tls.files import Files, were_current_when_last_seen
from .._tls.settings import HashedSettings, Identity, TLSSettings
from .._tls.watch import NOTHING, Watch

if TYPE_CHECKING:
    from .global_copy import Copy

# The cert_file of a connection that has a ClientCert. It is no path, so if cachedssl is bypassed,
# urllib3 fails instead of omitting the certificate.
CLIENT_CERT = "\0cachedssl.ClientCert"

# Where a connection keeps its ConnectionInfo. An SDK may have vendored another version of
# cachedssl, whose class differs. So each version has an attribute of its own.
INFO_ATTRIBUTE = f"_cachedssl_{__version__}"


class ConnectionTag(NamedTuple):
    """What a connection was made for. It serves only requests with an equal tag."""

    hashed_settings: HashedSettings  # The CAs and the identity that its request named.
    generation: object  # Of the cache, so that cache_clear ends its use.
    connection_class: type  # A mock is not handed a real socket.
    process: int  # Nor is a forked child handed its parent's.

    def unmatchable(self) -> ConnectionTag:
        """A tag that equals no other, for a connection that must not be used again."""
        return self._replace(generation=object())

    def with_identity(self, hashed_identity: Identity) -> ConnectionTag:
        hashed_settings = self.hashed_settings._replace(identity=hashed_identity)
        return self._replace(hashed_settings=hashed_settings)


class RequestTLS:
    """One request's trust and identity. It needs the files' digests, and never a context."""

    inputs: object  # All that it was made from, apart from the content of its files.
    adapter_class: type
    options: Options
    required_option: str | None  # What it would lose if it were left to stock, such as extra_ca.
    settings: TLSSettings
    files: Files
    ca_files: Files  # The part of `files` that is not the identity.
    identity_name: Identity | None  # Its `cert`, with no secret. renewal.py knows it by that.
    tag: ConnectionTag
    arguments: dict[str, object]  # What stock's cert_verify would have set on the pool.
    preloaded: object  # requests' global context, where it would have used one.

    def answers_for_its_files(self, environment: TLSEnvironment) -> bool:
        """Whether a file that does not load is ours to deal with, and not left to stock.

        Under another TLS library, such as pyOpenSSL, we cannot tell what stock would accept. But a
        request with an option can never be left to stock.
        """
        return environment.is_standard or self.required_option is not None


class ConnectionInfo:
    """What cachedssl keeps on a connection. `info_of` finds it."""

    cache: ContextCache | None = None  # The adapter's cache, which comes before install()'s.
    fallback_cache = default_cache
    request: RequestTLS | None = None  # None if the adapter manages TLS, or there is no adapter.
    tag: ConnectionTag | None = None
    # The next three are set only after a handshake with just the context that was asked for.
    environment: TLSEnvironment | None = None
    watch: Watch = NOTHING
    client_chain: Sequence[bytes] = ()
    load_seconds: float | None = None  # What a new connection's load takes on stock, if it has one.
    users: WeakSet[object] | None = None  # The Renewals of each pool that has had it.
    in_urlopen = False  # Whether our pool's `urlopen` is there to catch a ContextError.
    global_copy: Copy | None = None  # While it has that in place of requests' global context.
    # One call of `connect` can pass several of our hooks, and just one of them decides on the
    # context. connect.py explains these two.
    is_decided = False
    decision_count = 0

    @property
    def has_connected(self) -> bool:
        """Whether it has ever tried to, as far as cachedssl has seen."""
        return self.decision_count > 0

    @property
    def required_option(self) -> str | None:
        if self.request is None:
            return None
        return self.request.required_option

    def request_as_asked(self, conn: HTTPSConnection) -> RequestTLS | None:
        """The request, provided that `conn` has that request's TLS arguments and no others."""
        if self.request is None:
            return None
        expected: dict[str, object] = dict.fromkeys(_compat.TLS_ARGUMENTS, None)
        expected.update(self.request.arguments)
        if self.global_copy is not None:
            expected["ssl_context"] = self.global_copy
        if _compat.tls_arguments(conn) != expected:
            return None
        return self.request

    def were_cas_current_when_last_seen(self) -> bool:
        """False once any request has seen that a CA file of this connection was replaced."""
        return self.request is None or were_current_when_last_seen(self.request.ca_files)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Pickles as None: urllib3's errors hold the connection, and a request can hold a key."""
        return type(None), ()


NO_INFO = ConnectionInfo()  # For a connection that cachedssl has not seen. Never written to.


def info_of(conn: HTTPSConnection | None) -> ConnectionInfo:
    """Through its dictionary, since a mock has every attribute that it is asked for."""
    info: ConnectionInfo = getattr(conn, "__dict__", {}).get(INFO_ATTRIBUTE, NO_INFO)
    return info


def attach_new_info(conn: HTTPSConnection) -> ConnectionInfo:
    info = ConnectionInfo()
    _compat.set_attributes(conn, {INFO_ATTRIBUTE: info})
    return info
