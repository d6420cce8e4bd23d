"""What cachedssl knows of one connection, and of the request that it serves."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from .. import _compat
from .._compat import HTTPSConnection, TLSEnvironment
from .._options import Options
from .._tls.cache import ContextCache
from .._tls.files import Files, are_superseded
from .._tls.settings import ContentKey, TLSSettings

# The cert_file of a connection that has a ClientCert. It is no path, so if cachedssl is bypassed,
# urllib3 fails instead of omitting the certificate.
CLIENT_CERT = "\0cachedssl.ClientCert"


class Tag(NamedTuple):
    """What a connection was made for. It serves only requests with an equal tag."""

    content: ContentKey
    generation: object  # Of the cache. A new object makes a tag that equals no other.
    connection_class: type  # A mock is not handed a real socket.
    process: int  # Nor is a forked child handed its parent's.

    def unmatchable(self) -> Tag:
        return self._replace(generation=object())


class RequestTLS:
    """One request's trust and identity. It needs the files' digests, and never a context."""

    inputs: object  # All that it was made from, apart from the content of its files.
    adapter_class: type
    options: Options
    required_option: str | None
    settings: TLSSettings
    files: Files
    tag: Tag
    arguments: dict[str, object]  # What stock's cert_verify would have set on the pool.
    preloaded: object  # requests' global context, where it would have used one.

    def matches(self, conn: HTTPSConnection) -> bool:
        """Whether `conn` has this request's TLS arguments and no others."""
        expected = {**dict.fromkeys(_compat.TLS_ARGUMENTS), **self.arguments}
        return _compat.tls_arguments(conn) == expected


class ConnectionInfo:
    """It is kept on the connection, as `_cachedssl`."""

    cache: ContextCache | None = None  # Its adapter's, which comes before install()'s.
    request: RequestTLS | None = None  # None if the adapter manages TLS, or there is no adapter.
    tag: Tag | None = None
    # These are set only if it connected with a cached context, exactly as the request asks.
    environment: TLSEnvironment | None = None
    client_chain: Sequence[bytes] = ()
    in_urlopen = False
    # One call of `connect` can pass several of our hooks, and only one of them decides.
    in_connect = False
    connect_count = 0

    @property
    def required_option(self) -> str | None:
        return None if self.request is None else self.request.required_option

    def is_stale(self) -> bool:
        """Whether one of the files that the connection was made from has been replaced."""
        return self.request is not None and are_superseded(self.request.files)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """It pickles as None. urllib3's exceptions hold the connection, and this can hold a key."""
        return type(None), ()


def info_of(conn: HTTPSConnection | None) -> ConnectionInfo | None:
    return getattr(conn, "_cachedssl", None)


def attach_new_info(conn: HTTPSConnection) -> ConnectionInfo:
    info = ConnectionInfo()
    _compat.set_attributes(conn, {"_cachedssl": info})
    return info
