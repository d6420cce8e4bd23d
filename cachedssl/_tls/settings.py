"""What a context is asked to hold, and the part of the cache key that follows from it.

TLSSettings names files. HashedSettings is the same with each file's digest in place of its name, so
two are equal only if their files have equal content. It is the core of both the CacheKey of a
context (cache.py) and the ConnectionTag of a connection (_connection/info.py). What the settings do
not name, such as the files that configure= loads, is checked by watch.py instead.
"""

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

# Text that is safe to show in an error, even though no such file exists.
_CERTIFICATE_FILE = r"""(?ix)
    [][\w\ ./\\~$%{}()&+,'\#:=*-]{0,255}  # No @ or ?, as in a URL with a password or a query.
    (?<!=)                                # Not padded base64.
    \.(pem|crt|cert?|der|key|p7[bc]|p12|pfx|pk?8|jks)
"""
_SHORT_NAME = r"[^/\\]{0,48}"
_PATH_OF_SHORT_NAMES = rf"({_SHORT_NAME}[/\\]){{0,48}}{_SHORT_NAME}"
_WORD_AS_DIRECTORY = r"(?<![^/])[A-Z]?[a-z]{3,}/"  # Such as "home/" or "Users/".
_BASE64_OF_A_KEY = r"[A-Za-z0-9+/]{43}"  # 32 bytes, the shortest key.
_A_PATH_WAS_EXPECTED = "A path was expected. For the data itself, use ClientCert or extra_ca"
_WRAPPING = " \t\r\n\"'"  # What a .env file or a secret store leaves around a value.


class Configurer:
    """A configure= function, compared by identity whatever its own __eq__ says."""

    def __init__(self, function: Configure) -> None:
        if not callable(function):
            raise TypeError(f"configure must be a function, not {type(function).__name__}")
        self.function = function
        self._identity: MethodType | int = id(function)
        if isinstance(function, MethodType):
            # `obj.method` is a new object each time. It compares by the identity of its two parts.
            self._identity = function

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

    def key_path(self) -> str:
        """For plain PEM files. Without a file of its own, the key is in the certificate's."""
        return str(self.key or self.cert)

    def hashed(self, files: Files) -> Identity:
        """With a digest in place of each path, key and password."""
        key = self.key
        if key:
            key = _digest(key, files)
        password = self.password
        if password:
            password = digest_of(password).encode()
        return Identity(_digest(self.cert, files), key, password, self.is_any_format)

    def without_secrets(self) -> Identity:
        """With a digest in place of any data and the password. Paths stay as they are."""
        hidden = self
        if isinstance(self.cert, bytes):
            hidden = hidden._replace(cert=digest_of(self.cert).encode())
        if isinstance(self.key, bytes):
            hidden = hidden._replace(key=digest_of(self.key).encode())
        if isinstance(self.password, bytes):
            hidden = hidden._replace(password=digest_of(self.password).encode())
        return hidden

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
        """What each file holds now. Only a file of the system store may be missing."""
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
        return MissingFile(f"Could not find {role}, invalid path: {self._describe(path)}", path)

    def _describe(self, path: str) -> str:
        """A missing file, for an error. The text may really be a key or a password."""
        if not self._may_be_data(path):
            if _is_ordinary_path(path):
                return path
            return f"{quoted(path)}. {_A_PATH_WAS_EXPECTED}"
        is_key = self.identity is not None and path == self.identity.key
        if is_key and not may_be_shown(path):
            return f"{quoted(path)}. A password goes in password="
        return quoted(path)

    def _may_be_data(self, path: str) -> bool:
        """Whether it was given to extra_ca or ClientCert, which take data as well as paths."""
        if path in self.ca_paths:
            return False
        if path in self.extra_ca:
            return True
        return self.identity is not None and self.identity.is_any_format

    def _sources(self) -> Iterator[tuple[Source | None, str]]:
        """Each source, with what stock requests calls it when it is missing."""
        for source in self.ca_paths + self.extra_ca:
            yield source, "a suitable TLS CA certificate bundle"
        if self.identity is not None:
            yield self.identity.cert, "the TLS certificate file"
            yield self.identity.key, "the TLS key file"

    def hashed(self, files: Files) -> HashedSettings:
        """CAs that were given as data stay as they are, so that they never equal a file."""
        extra_ca: list[Source] = []
        for source in self.extra_ca:
            if isinstance(source, str):
                extra_ca.append(files[source].digest)
            else:
                extra_ca.append(source)
        identity = None
        if self.identity is not None:
            identity = self.identity.hashed(files)
        return HashedSettings(*self)._replace(
            ca_paths=_digests(self.ca_paths, files),
            extra_ca=tuple(extra_ca),
            identity=identity,
            system_store=_digests(self.system_store, files),
        )

    def without_secrets(self) -> TLSSettings:
        """For a table that outlives the context."""
        if self.identity is None:
            return self
        return self._replace(identity=self.identity.without_secrets())

    def __repr__(self) -> str:
        names = list(map(_name_of, self.ca_paths + self.extra_ca))
        if self.ca_data:
            names.append("from memory")
        if self.system_store:
            names.append("the system store")
        trust = " + ".join(names) or "no CA"
        if self.identity is None:
            return trust
        return f"{trust}, client certificate {self.identity!r}"


class HashedSettings(TLSSettings):
    """TLSSettings, with a digest in place of each path and secret."""


def _digest(source: Source, files: Files) -> str:
    if isinstance(source, str):
        return files[source].digest
    return digest_of(source)


def _digests(paths: tuple[str, ...], files: Files) -> tuple[str, ...]:
    return tuple(files[path].digest for path in paths)


def may_be_shown(text: str) -> bool:
    """Only if it exists, or is named like a certificate or key file, quotes and spaces aside."""
    bare = text.strip(_WRAPPING)
    if os.path.lexists(text) or os.path.lexists(bare):
        return True
    return re.fullmatch(_CERTIFICATE_FILE, bare) is not None


def _is_ordinary_path(text: str) -> bool:
    """For `verify` and a plain `cert`, where nobody puts a password, but some put a key."""
    if may_be_shown(text):
        return True
    if "-----" in text or not text.isprintable():
        return False
    if not re.fullmatch(_PATH_OF_SHORT_NAMES, text):
        return False
    # Base64 has slashes too, but hardly ever two words between them.
    if len(re.findall(_WORD_AS_DIRECTORY, text)) > 1:
        return True
    return re.search(_BASE64_OF_A_KEY, text) is None


def _name_of(source: Source) -> str:
    if isinstance(source, str):
        return quoted(source)
    return "from memory"


def quoted(path: str) -> str:
    if not may_be_shown(path):
        return f"<{len(path):,} characters that name no file, not shown in case they are secret>"
    if path == path.strip(_WRAPPING) or os.path.lexists(path):
        return path
    return f"{path.strip(_WRAPPING)}, with quotes or white space around it"
