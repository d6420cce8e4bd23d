"""Loads a ClientCert in whatever form it came, and says why OpenSSL refused an identity."""

from __future__ import annotations

import errno
import os
import re
import ssl
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Iterator

from .._errors import BadFile, TooWeak
from .._formats import der, identities, pkcs12, reader
from .._formats.pem import Unreadable
from .._formats.reader import Contents, Item
from .files import MAX_BYTES, Files, is_refusal
from .memory import path_to, path_to_public, temporary_file
from .settings import Identity, Source

_MAX_LEAVES_TRIED = 10  # Each try may derive a key from the password.
_MAX_PASSWORD_BYTES = 1024  # OpenSSL's limit.
_PLAIN_KEY = re.compile(rb"(?m)^-----BEGIN [A-Z ]*PRIVATE KEY-----\r?\n\S")
_MISMATCH = re.compile(r"KEY_VALUES_MISMATCH|KEY_TYPE_MISMATCH|NO_CERTIFICATE_ASSIGNED")
_TOO_WEAK = re.compile(r"(?i)too.(small|weak)")


class IdentitySource:
    """Its repr and its errors never show the data."""

    contents: Contents

    def __init__(self, source: Source, argument: str, files: Files) -> None:
        if isinstance(source, str):
            self.file = files.get(source)
            self.name = source
            self.data = files[source].read()
        else:
            self.file = None
            self.name = f"the data given as ClientCert's {argument}"
            self.data = source

    def error(self, role: str, cause: Unreadable) -> BadFile:
        text = cause.about(None if self.file is None else self.file.path)
        return BadFile(f"Cannot use {self.name} as a client {role}: {text}", self.name)

    @contextmanager
    def blamed(self, role: str) -> Iterator[None]:
        try:
            yield
        except Unreadable as cause:
            raise self.error(role, cause) from None


def sources_of(identity: Identity, files: Files) -> tuple[IdentitySource, IdentitySource]:
    """The certificates' and the key's, which may be one and the same."""
    cert = IdentitySource(identity.cert, "cert", files)
    if identity.key is None:
        return cert, cert
    return cert, IdentitySource(identity.key, "key", files)


def read_contents(cert: IdentitySource, key: IdentitySource, password: bytes | None) -> None:
    _read(cert, "certificate", password)
    if key is not cert:
        _read(key, "private key", password)


def _read(source: IdentitySource, role: str, password: bytes | None) -> None:
    with source.blamed(role):
        if len(source.data) > MAX_BYTES:
            raise Unreadable("it is over 16 MiB")
        source.contents = identities.read(source.data, password)


def load(context: ssl.SSLContext, identity: Identity, files: Files) -> bytes:
    """Returns the certificates as PEM. The leaf is the one that OpenSSL matches with the key."""
    cert_source, key_source = sources_of(identity, files)
    read_contents(cert_source, key_source, identity.password)
    with cert_source.blamed("certificate"):
        certificates = identities.certificates(cert_source.contents)
        chains = list(islice(identities.chains(certificates), _MAX_LEAVES_TRIED + 1))
    with key_source.blamed("private key"):
        key = identities.private_key(key_source.contents)
    first_error = None
    for chain in chains[:_MAX_LEAVES_TRIED]:
        try:
            with ExitStack() as stack, key_source.blamed("private key"):
                key_path, password = _key_for_openssl(key, key_source, identity.password, stack)
                context.load_cert_chain(path_to_public(chain, stack), key_path, password)
            return chain
        except OSError as error:
            if not is_refusal(error):
                raise
            first_error = first_error or error
            if not may_be_a_mismatch(error):
                raise explain(cert_source, key_source, identity.password, error) from None
    if first_error is None or len(chains) > _MAX_LEAVES_TRIED:
        raise mismatch(cert_source, key_source, f"the {_MAX_LEAVES_TRIED} likeliest certificates")
    raise explain(cert_source, key_source, identity.password, first_error)


def _key_for_openssl(
    key: Item, source: IdentitySource, password: bytes | None, stack: ExitStack
) -> tuple[str, bytes]:
    """A path and a password. With no password at all, OpenSSL would prompt on the terminal."""
    if not identities.is_encrypted(key):
        password = None
    if password and len(password) > _MAX_PASSWORD_BYTES:
        raise Unreadable(f"OpenSSL takes no password of over {_MAX_PASSWORD_BYTES} bytes")
    pem = identities.key_as_pem(key)
    path = path_to(pem, stack)
    if path is None and source.file is not None and _PLAIN_KEY.search(source.data):
        path = source.file.name_to_load()
    if path is not None:
        return path, password or b""

    # It has to pass through a disk, and does so under a password that nobody keeps.
    if pkcs12.is_rsa_pss_key(key):
        raise Unreadable("on this system, an RSA-PSS key has to be a plain PEM file")
    cause = "cryptography cannot read the key. Save it as a plain PEM file"
    if identities.is_encrypted(key):
        cause = identities.why_it_stays_locked(key, password)
    new_password = os.urandom(32).hex().encode()
    encrypted = pkcs12.encrypted_anew(pem, password, new_password, cause)
    return temporary_file(encrypted, stack), new_password


def may_be_a_mismatch(error: OSError) -> bool:
    """From a pipe, Python loses OpenSSL's own reason."""
    return bool(_MISMATCH.search(str(error))) or error.errno == errno.ESPIPE


def mismatch(
    cert: IdentitySource, key: IdentitySource, certificates: str = "the certificate"
) -> BadFile:
    return BadFile(
        f"The key in {key.name} does not match {certificates} in {cert.name}. "
        "Use the key that the certificate was issued for.",
        cert.name,
        key.name,
    )


def explain(
    cert: IdentitySource, key: IdentitySource, password: bytes | None, error: OSError
) -> BadFile:
    if _TOO_WEAK.search(str(error)):
        return TooWeak(
            f"Cannot use {cert.name}: its key or signature is too weak for OpenSSL's security "
            "level. Replace it, or set a lower SECLEVEL in configure=.",
            cert.name,
        )
    if _MISMATCH.search(str(error)):
        return mismatch(cert, key)
    with cert.blamed("certificate"):
        _require_valid(identities.certificates(cert.contents))
    with key.blamed("private key"):
        item = identities.private_key(key.contents)
    if identities.is_encrypted(item):
        cause = identities.why_it_stays_locked(item, password)
    else:
        cause = f"OpenSSL refuses the key at {item.place} ({error}). Export it again, as PEM"
    if error.errno == errno.ESPIPE:
        cause = f"either it does not match the certificate in {cert.name}, or {cause}"
    return key.error("private key", Unreadable(cause))


def _require_valid(certificates: list[reader.Item]) -> None:
    scratch = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for item in certificates:
        try:
            scratch.load_verify_locations(cadata=der.to_pem(reader.CERTIFICATE, item.data).decode())
        except ssl.SSLError:
            cause = f"OpenSSL finds no valid certificate at {item.place}. Export it again, as PEM"
            raise Unreadable(cause) from None


def explain_plain_files(identity: Identity, files: Files, error: OSError) -> BadFile:
    """For `cert=` paths, which OpenSSL has read as they are."""
    cert, key = sources_of(identity, files)
    for source, role in ((cert, "certificate"), (key, "private key")):
        with source.blamed(role):
            _require_plain_pem(source.data, role.upper())
    read_contents(cert, key, identity.password)
    return explain(cert, key, identity.password, error)


def _require_plain_pem(data: bytes, label: str) -> None:
    if re.search(rb"(?m)^(\xef\xbb\xbf)?-----BEGIN [A-Z0-9 ]*%s-----\s*$" % label.encode(), data):
        return
    contents = reader.read(data)
    if any(item.label.endswith((label, reader.PKCS12)) for item in contents.items):
        form = "not plain PEM" if contents.form == "PEM" else contents.form
        raise Unreadable(f"it is {form}. Pass it as cert=cachedssl.ClientCert(...)")
