"""Loads a ClientCert in whatever form it came, and says why OpenSSL refused an identity."""

from __future__ import annotations

import errno
import os
import re
import ssl
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Iterator, NoReturn

from .._errors import BadFile, TooWeak
from .._formats import blocks, identities, pkcs12, reader
from .._formats.pem import Unreadable
from .._formats.reader import Contents, Item
from .files import MAX_BYTES, Files, Snapshot, is_refusal
from .memory import path_to, path_to_public, temporary_file
from .repaired import require_valid
from .settings import Identity, Source

_MAX_LEAVES_TRIED = 10  # Each try may derive a key from the password.
_MAX_PASSWORD_BYTES = 1024  # OpenSSL's limit.
_MISMATCH = re.compile(r"KEY_VALUES_MISMATCH|KEY_TYPE_MISMATCH|NO_CERTIFICATE_ASSIGNED")
_TOO_WEAK = re.compile(r"(?i)too.(small|weak)")


class IdentitySource:
    """The certificates or the key, as given. Neither its repr nor its errors show the data."""

    def __init__(self, source: Source, argument: str, role: str, files: Files) -> None:
        self.role = role
        if isinstance(source, str):
            self.file: Snapshot | None = files[source]
            self.name, self.data = source, files[source].read()
        else:
            self.file = None
            self.name, self.data = f"the data given as ClientCert's {argument}", source

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except Unreadable as cause:
            text = cause.about(None if self.file is None else self.name)
            message = f"Cannot use {self.name} as a client {self.role}: {text}"
            raise BadFile(message, self.name) from None

    def read(self, password: bytes | None) -> Contents:
        with self.blamed():
            if len(self.data) > MAX_BYTES:
                raise Unreadable("it is over 16 MiB")
            return identities.read(self.data, password)


class _Material:
    """An identity's two sources, which may be the same file or data."""

    certificates: list[Item]
    private_key: Item

    def __init__(self, identity: Identity, files: Files) -> None:
        self.identity = identity
        self.cert = IdentitySource(identity.cert, "cert", "certificate", files)
        key = (identity.cert, "cert") if identity.key is None else (identity.key, "key")
        self.key = IdentitySource(*key, "private key", files)

    def read(self) -> None:
        contents = self.cert.read(self.identity.password)
        with self.cert.blamed():
            self.certificates = identities.certificates(contents)
        if self.identity.key is not None:
            contents = self.key.read(self.identity.password)
        with self.key.blamed():
            self.private_key = identities.private_key(contents)


def load_any_format(context: ssl.SSLContext, identity: Identity, files: Files) -> bytes:
    """Returns the certificates as PEM. The leaf is the one that OpenSSL matches with the key."""
    material = _Material(identity, files)
    material.read()
    with material.cert.blamed():
        chains = list(islice(identities.chains(material.certificates), _MAX_LEAVES_TRIED + 1))
    errors = []
    for chain in chains[:_MAX_LEAVES_TRIED]:
        try:
            with ExitStack() as stack, material.key.blamed():
                key_path, password = _key_for_openssl(material, stack)
                context.load_cert_chain(path_to_public(chain, stack), key_path, password)
            return chain
        except OSError as error:
            if not is_refusal(error):
                raise
            # From a pipe, Python loses OpenSSL's own reason, which may have been a mismatch.
            if not _MISMATCH.search(str(error)) and error.errno != errno.ESPIPE:
                _raise_the_cause(material, error)
            errors.append(error)
    if len(chains) > _MAX_LEAVES_TRIED:
        raise _mismatch(material, f"the {_MAX_LEAVES_TRIED} likeliest certificates")
    _raise_the_cause(material, errors[0])


def _key_for_openssl(material: _Material, stack: ExitStack) -> tuple[str, bytes]:
    """A path and a password. With no password at all, OpenSSL would prompt on the terminal."""
    key, source = material.private_key, material.key
    password = material.identity.password if identities.is_encrypted(key) else None
    if password and len(password) > _MAX_PASSWORD_BYTES:
        raise Unreadable(f"OpenSSL takes no password of over {_MAX_PASSWORD_BYTES} bytes")
    pem = identities.key_as_pem(key)
    path = path_to(pem, stack)
    plain = blocks.first(source.data, "PRIVATE KEY")
    if path is None and source.file is not None and plain and not plain.body[:1].isspace():
        path = source.file.name_to_load()
    if path is not None:
        return path, password or b""

    # The key has to pass through a disk, and does so under a password that nobody keeps.
    if pkcs12.is_rsa_pss_key(key):
        raise Unreadable("on this system, an RSA-PSS key has to be a plain PEM file")
    cause = identities.why_it_stays_locked(key, password)
    cause = cause or "cryptography cannot read the key. Save it as a plain PEM file"
    new_password = os.urandom(32).hex().encode()
    encrypted = pkcs12.encrypted_anew(pem, password, new_password, cause)
    return temporary_file(encrypted, stack), new_password


def _mismatch(material: _Material, certificates: str) -> BadFile:
    cert, key = material.cert.name, material.key.name
    fix = "Use the key that the certificate was issued for"
    return BadFile(f"The key in {key} does not match {certificates} in {cert}. {fix}.", cert, key)


def _raise_the_cause(material: _Material, error: OSError) -> NoReturn:
    """A cause is given only when it is known."""
    name, key = material.cert.name, material.private_key
    if _TOO_WEAK.search(str(error)):
        raise TooWeak(
            f"Cannot use {name}: its key or signature is too weak for OpenSSL's security level. "
            "Replace it, or set a lower SECLEVEL in configure=.",
            name,
        ) from None
    if _MISMATCH.search(str(error)):
        raise _mismatch(material, "the certificate") from None
    with material.cert.blamed():
        require_valid(material.certificates)
    cause = identities.why_it_stays_locked(key, material.identity.password)
    cause = cause or f"OpenSSL refuses the key at {key.place} ({error}). Export it again, as PEM"
    if error.errno == errno.ESPIPE:
        cause = f"either it does not match the certificate in {name}, or {cause}"
    with material.key.blamed():
        raise Unreadable(cause)


def explain_plain_files(identity: Identity, files: Files, error: OSError) -> NoReturn:
    """For `cert=` paths, which OpenSSL has read as they are."""
    material = _Material(identity, files)
    for source in (material.cert, material.key):
        with source.blamed():
            _require_plain_pem(source.data, source.role.upper())
    material.read()
    _raise_the_cause(material, error)


def _require_plain_pem(data: bytes, label: str) -> None:
    if blocks.first(data, label):
        return
    contents = reader.read(data)
    if any(item.label.endswith((label, reader.PKCS12)) for item in contents.items):
        form = "not plain PEM" if contents.form == "PEM" else contents.form
        raise Unreadable(f"it is {form}. Pass it as cert=cachedssl.ClientCert(...)")
