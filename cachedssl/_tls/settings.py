"""Everything that shapes a context, and the cache key that follows from it."""

from __future__ import annotations

import os
import ssl
import sys
from types import MethodType
from typing import Any, Callable, NamedTuple

from .._compat import TLSEnvironment
from .._errors import MissingFile, Uncacheable
from .files import Files, digest_of, snapshot

Configure = Callable[[ssl.SSLContext], object]


class Configurer:
    """A configure= function, compared by identity whatever its own __eq__ says."""

    def __init__(self, function: Configure) -> None:
        self.function = function
        # `obj.method` is a new object each time. It compares by the identity of its two parts.
        self._identity = function if isinstance(function, MethodType) else id(function)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Configurer) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


class Identity(NamedTuple):
    """A client certificate. Here and in TLSSettings, paths are str and data is bytes."""

    cert: str | bytes
    key: str | bytes | None = None
    password: bytes | None = None
    is_any_format: bool = False  # It comes from a ClientCert. Otherwise it is PEM files.

    def __repr__(self) -> str:
        return self.cert if isinstance(self.cert, str) else "from memory"


class TLSSettings(NamedTuple):
    environment: TLSEnvironment
    verify_mode: ssl.VerifyMode
    check_hostname: bool
    ca_paths: tuple[str, ...] = ()
    extra_ca: tuple[str | bytes, ...] = ()
    identity: Identity | None = None
    configure: Configurer | None = None
    system_store: tuple[str, ...] = ()  # Where it is, if it is to be loaded.
    ca_data: str | bytes | None = None  # urllib3's ca_cert_data.
    versions: tuple[Any, ...] = (None, None, None)  # ssl_version, the minimum and the maximum.

    def with_system_store(self) -> TLSSettings:
        """Given no CA, urllib3 loads the system's, which also completes a client's chain."""
        is_unused = self.verify_mode == ssl.CERT_NONE and not self.identity
        if self.ca_paths or self.ca_data or is_unused or not self.environment.has_system_store:
            return self
        if sys.platform == "win32" and self.verify_mode != ssl.CERT_NONE:
            raise Uncacheable("Windows' certificate store cannot be watched", "Name a CA bundle.")
        return self._replace(system_store=system_store_paths())

    def named_paths(self) -> list[tuple[str, str]]:
        """Each path that must exist, and what stock requests calls it when it does not."""
        parts = [(p, "a suitable TLS CA certificate bundle") for p in self.ca_paths + self.extra_ca]
        if self.identity:
            parts.append((self.identity.cert, "the TLS certificate file"))
            parts.append((self.identity.key or b"", "the TLS key file"))
        return [(part, role) for part, role in parts if isinstance(part, str)]

    def snapshots(self) -> Files:
        files = {path: snapshot(path) for path in self.system_store}
        for path, role in self.named_paths():
            files[path] = snapshot(path)
            if isinstance(files[path].problem, MissingFile):
                raise MissingFile(f"Could not find {role}, invalid path: {path}", path)
        return files

    def key(self, files: Files) -> ContextKey:
        def digest(part: str | bytes) -> str:
            return files[part].digest if isinstance(part, str) else digest_of(part)

        identity = self.identity
        return ContextKey(
            tuple(map(digest, self.ca_paths)),
            tuple(digest(part) if isinstance(part, str) else part for part in self.extra_ca),
            identity
            and (*(p if p is None else digest(p) for p in identity[:3]), identity.is_any_format),
            tuple(map(digest, self.system_store)),
            self._replace(ca_paths=(), extra_ca=(), identity=None, system_store=()),
        )

    def __repr__(self) -> str:
        parts = (*self.ca_paths, *self.extra_ca, *filter(None, [self.ca_data and b"data"]))
        names = [part if isinstance(part, str) else "CAs from memory" for part in parts]
        trust = " + ".join(names) or ("the system store" if self.system_store else "no CA")
        return f"{trust}, client certificate {self.identity!r}" if self.identity else trust


class ContextKey(NamedTuple):
    """TLSSettings, with each file's digest in place of its path."""

    ca_files: tuple[str, ...]
    extra_ca: tuple[str | bytes, ...]
    identity: tuple[object, ...] | None
    system_store: tuple[str, ...]
    others: TLSSettings

    def __repr__(self) -> str:  # A password's digest is a secret too.
        return "<ContextKey>"


def system_store_paths() -> tuple[str, ...]:
    """The file, and then the directories. get_default_verify_paths hides those that are missing."""
    paths = ssl.get_default_verify_paths()
    directories = os.environ.get(paths.openssl_capath_env, paths.openssl_capath)
    file = os.environ.get(paths.openssl_cafile_env, paths.openssl_cafile)
    return (file, *directories.split(os.pathsep))
