"""What a context is asked to hold, and the part of the cache key that follows from it."""

from __future__ import annotations

import os
import re
import ssl
import sys
from types import MethodType
from typing import Callable, Iterator, NamedTuple, Union

from .._errors import MissingFile, Uncacheable
from . import system_store
from .files import Files, digest_of, snapshot

Configure = Callable[[ssl.SSLContext], object]
Source = Union[str, bytes]  # A path is str, and data is bytes.
# Not a URL with a password or a query, and not padded base64.
_CERTIFICATE_FILE = (
    r"(?i)[][\w ./\\~$%{}()&+,'#:=*-]{0,255}(?<!=)\.(pem|crt|cert?|der|key|p7[bc]|p12|pfx|pk?8|jks)"
)
_SHORT_NAMES = r"([^/\\]{0,48}[/\\]){0,48}[^/\\]{0,48}"
_A_PATH_WAS_EXPECTED = "A path was expected. For the data itself, use ClientCert or extra_ca"
_WRAPPING = " \t\r\n\"'"  # What a .env file or a secret store leaves around a value.


class Configurer:
    """A configure= function, compared by identity whatever its own __eq__ says."""

    def __init__(self, function: Configure) -> None:
        if not callable(function):
            raise TypeError(f"configure must be a function, not {type(function).__name__}")
        self.function = function
        # `obj.method` is a new object each time. It compares by the identity of its two parts.
        self._identity = function if isinstance(function, MethodType) else id(function)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Configurer) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


class Identity(NamedTuple):
    """A client certificate."""

    cert: Source
    key: Source | None = None
    password: bytes | None = None
    is_any_format: bool = False  # True for a ClientCert, and False for plain PEM files.

    def paths(self) -> list[str]:
        return [source for source in (self.cert, self.key) if isinstance(source, str)]

    def __repr__(self) -> str:
        return _name_of(self.cert)


class TLSSettings(NamedTuple):
    verify_mode: ssl.VerifyMode
    ca_paths: tuple[str, ...] = ()
    extra_ca: tuple[Source, ...] = ()
    identity: Identity | None = None
    configure: Configurer | None = None
    system_store: tuple[str, ...] = ()  # Where it is, if it is to be loaded.
    ca_data: str | bytes | None = None  # urllib3's ca_cert_data.
    versions: tuple[object, ...] = (None, None, None)  # ssl_version, the minimum and the maximum.

    @property
    def has_cas(self) -> bool:
        return any((self.ca_paths, self.extra_ca, self.ca_data, self.system_store))

    def with_system_store(self, can_load_it: bool = True) -> TLSSettings:
        """Given no CA, urllib3 loads the system's, which also completes a client's chain.

        It does so only if the context can, which pyOpenSSL's cannot.
        """
        if self.ca_paths or self.ca_data or not can_load_it:
            return self
        is_verified = self.verify_mode != ssl.CERT_NONE
        if not is_verified and self.identity is None:
            return self
        if is_verified and sys.platform == "win32":
            raise Uncacheable("Windows' certificate store cannot be watched", "Name a CA bundle.")
        return self._replace(system_store=system_store.locate())

    def has_nothing_to_save(self) -> bool:
        """Whether a context for these costs next to nothing, having no big bundle to parse."""
        if self.extra_ca or self.ca_data:
            return False
        if self.identity is not None and self.identity.is_any_format:  # It may have to decrypt.
            return False
        if len(self.ca_paths) == 1:
            return snapshot(self.ca_paths[0]).is_directory
        return system_store.is_mostly_a_directory(self.ca_paths or self.system_store)

    def snapshots(self) -> Files:
        files = {path: snapshot(path) for path in self.system_store}
        for source, role in self._sources():
            if isinstance(source, str):
                files[source] = snapshot(source)
                if isinstance(files[source].problem, MissingFile):
                    raise self._missing(source, role)
        return files

    def refuse_secrets_as_paths(self) -> None:
        """For a request that is left to stock, whose error would quote the string in full."""
        for source, role in self._sources():
            if isinstance(source, str) and not _is_ordinary_path(source):
                raise OSError(str(self._missing(source, role)))

    def _missing(self, path: str, role: str) -> MissingFile:
        is_in_a_client_cert = self.identity and self.identity.is_any_format
        name = quoted(path)
        if path in self.ca_paths or not (path in self.extra_ca or is_in_a_client_cert):
            name = path if _is_ordinary_path(path) else f"{name}. {_A_PATH_WAS_EXPECTED}"
        elif self.identity and path == self.identity.key and not may_be_shown(path):
            name += ". A password goes in password="
        return MissingFile(f"Could not find {role}, invalid path: {name}", path)

    def _sources(self) -> Iterator[tuple[Source | None, str]]:
        """Each source, with what stock requests calls it when it is missing."""
        for source in self.ca_paths + self.extra_ca:
            yield source, "a suitable TLS CA certificate bundle"
        if self.identity is not None:
            yield self.identity.cert, "the TLS certificate file"
            yield self.identity.key, "the TLS key file"

    def hashed(self, files: Files) -> HashedSettings:
        """CAs that were given as data stay as they are, so that they never equal a file."""

        def digest(source: Source) -> str:
            return files[source].digest if isinstance(source, str) else digest_of(source)

        identity = None
        if self.identity is not None:
            cert, key, password, is_any_format = self.identity
            hidden = password and digest(password).encode()
            identity = Identity(digest(cert), key and digest(key), hidden, is_any_format)
        return HashedSettings(*self)._replace(
            ca_paths=tuple(map(digest, self.ca_paths)),
            extra_ca=tuple(digest(ca) if isinstance(ca, str) else ca for ca in self.extra_ca),
            identity=identity,
            system_store=tuple(map(digest, self.system_store)),
        )

    def without_secrets(self) -> TLSSettings:
        """For a table that outlives the context. A key or a password becomes its digest."""
        if self.identity is None:
            return self

        def hidden(source: Source | None) -> bytes | None:
            return digest_of(source).encode() if isinstance(source, bytes) else None

        cert, key, password, is_any_format = self.identity
        identity = Identity(
            hidden(cert) or cert, hidden(key) or key, hidden(password), is_any_format
        )
        return self._replace(identity=identity)

    def __repr__(self) -> str:
        names = list(map(_name_of, self.ca_paths + self.extra_ca))
        if self.ca_data:
            names.append("from memory")
        if self.system_store:
            names.append("the system store")
        trust = " + ".join(names) or "no CA"
        return f"{trust}, client certificate {self.identity!r}" if self.identity else trust


class HashedSettings(TLSSettings):
    """TLSSettings, with a digest in place of each path and secret."""


def may_be_shown(text: str) -> bool:
    """Only if it exists, or is named like a certificate or key file, quotes and spaces aside."""
    bare = text.strip(_WRAPPING)
    exists = any(map(os.path.lexists, {text, bare}))
    return exists or bool(re.fullmatch(_CERTIFICATE_FILE, bare))


def _is_ordinary_path(text: str) -> bool:
    """For `verify` and a plain `cert`, where nobody puts a password, but some put a key."""
    if may_be_shown(text):
        return True
    if not (text.isprintable() and re.fullmatch(_SHORT_NAMES, text)) or "-----" in text:
        return False
    # Base64 has slashes too, but hardly ever two words between them.
    words = re.findall(r"(?<![^/])[A-Z]?[a-z]{3,}/", text)
    return len(words) > 1 or not re.search(r"[A-Za-z0-9+/]{43}", text)


def _name_of(source: Source) -> str:
    return quoted(source) if isinstance(source, str) else "from memory"


def quoted(path: str) -> str:
    if not may_be_shown(path):
        return f"<{len(path):,} characters that name no file, not shown in case they are secret>"
    if path == path.strip(_WRAPPING) or os.path.lexists(path):
        return path
    return f"{path.strip(_WRAPPING)}, with quotes or white space around it"
