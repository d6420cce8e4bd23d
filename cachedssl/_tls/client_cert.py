"""Turns a ClientCert into PEM files for OpenSSL, and says why an identity did not load."""

from __future__ import annotations

import errno
import os
from contextlib import ExitStack
from typing import Any, NamedTuple

from .._errors import BadFile
from .._formats import der, repair
from .._formats.markers import CERTIFICATE_BLOCK, is_encrypted
from .._formats.pem import Unreadable
from .disk import MAX_BYTES
from .files import Files
from .memory import path_to, temporary_file
from .settings import Identity, Source

_MISMATCHES = ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED")
# A DER key's first two elements tell which kind it is.
_KEY_LABELS: dict[tuple[int, ...], str] = {
    (der.INTEGER, der.SEQUENCE): "PRIVATE KEY",
    (der.SEQUENCE, der.OCTET_STRING): "ENCRYPTED PRIVATE KEY",
    (der.INTEGER, der.INTEGER): "RSA PRIVATE KEY",
    (der.INTEGER, der.OCTET_STRING): "EC PRIVATE KEY",
}


class _Part(NamedTuple):
    name: str  # For errors, which never quote the data.
    pem: bytes
    path: str | None  # Set if the PEM is this file's content.


def as_pem_files(
    identity: Identity, files: Files, stack: ExitStack
) -> tuple[str, str, bytes | None, bytes]:
    """Paths to the certificates and to the key, the key's password, and the certificates' PEM."""
    cert, key = _parts(identity, files)
    password = identity.password
    if password is None and is_encrypted(key.pem):
        raise _bad(key.name, "the private key is encrypted. Give ClientCert its password=")
    cert_path = cert.path or path_to(cert.pem, stack)
    key_path = key.path or path_to(key.pem, stack)
    if cert_path is None:
        cert_path = temporary_file(b"\n".join(CERTIFICATE_BLOCK.findall(cert.pem)), stack)
    if key_path is None:
        encrypted, password = _encrypt_anew(key, password)
        key_path = temporary_file(encrypted, stack)
    return cert_path, key_path, password, cert.pem


def explain(identity: Identity, files: Files, error: OSError) -> BadFile:
    cert, key = _parts(identity, files)
    if getattr(error, "reason", None) in _MISMATCHES:
        return BadFile(
            f"The key in {key.name} does not match the certificate in {cert.name}. "
            "Use the key that the certificate was issued for.",
            cert.name,
            key.name,
        )
    for part, role in ((cert, "certificate"), (key, "private key")):
        if cause := repair.why_no_identity(part.pem, role.upper()):
            return BadFile(f"Cannot use {part.name} as a client {role}: {cause}", part.name)
    if error.errno == errno.ESPIPE:  # From a pipe, Python loses OpenSSL's own reason.
        wrong = "the password is wrong, or " if is_encrypted(key.pem) else ""
        return _bad(key.name, f"{wrong}the key does not match the certificate in {cert.name}")
    if is_encrypted(key.pem):
        return _bad(key.name, "the password is wrong")
    message = f"Cannot use {cert.name} with the key in {key.name}: {error}"
    return BadFile(f"{message}. Export both again, as PEM.", cert.name, key.name)


def name_of(source: Source, role: str) -> str:
    return source if isinstance(source, str) else f"the data given as ClientCert's {role}"


def _parts(identity: Identity, files: Files) -> tuple[_Part, _Part]:
    cert = _part(identity.cert, "cert", identity, files)
    return cert, cert if identity.key is None else _part(identity.key, "key", identity, files)


def _part(source: str | bytes, role: str, identity: Identity, files: Files) -> _Part:
    path = files[source].name_to_load() if isinstance(source, str) else None
    name = name_of(source, role)
    data = files[source].read() if isinstance(source, str) else source
    if len(data) > MAX_BYTES:
        raise _bad(name, "it is over 16 MiB")
    if not (identity.is_any_format and der.looks_like_der(data)):
        return _Part(name, data, path)
    if der.container_kind(data) == "PKCS#12":
        return _Part(name, _from_pkcs12(name, data, identity.password), None)
    try:
        return _Part(name, b"".join(map(_from_der, repair.split_der(data))), None)
    except (ValueError, Unreadable):
        raise _bad(name, "its DER is damaged, or is neither a certificate nor a key") from None


def _from_der(element: bytes) -> bytes:
    tags = tuple(child.tag for child in der.children(element, 2))
    if tags not in (*_KEY_LABELS, (der.SEQUENCE, der.SEQUENCE)):
        raise ValueError
    return der.to_pem(_KEY_LABELS.get(tags, "CERTIFICATE"), element)


def _from_pkcs12(name: str, data: bytes, password: bytes | None) -> bytes:
    serialization = _import_serialization(name, "PKCS#12")
    try:
        key, certificate, chain = serialization.pkcs12.load_key_and_certificates(data, password)
    except ValueError:
        wrong = "the password is wrong" if password else "it needs a password"
        raise _bad(name, f"{wrong}, or the PKCS#12 data is damaged") from None
    pem = serialization.Encoding.PEM
    blocks = [c.public_bytes(pem) for c in (certificate, *chain) if c is not None]
    if key is not None:
        form = serialization.PrivateFormat.PKCS8
        blocks.append(key.private_bytes(pem, form, serialization.NoEncryption()))
    return b"".join(blocks)


def _encrypt_anew(key: _Part, password: bytes | None) -> tuple[bytes, bytes]:
    """Where a key has to pass through a disk, it does so under a password that nobody keeps."""
    serialization = _import_serialization(key.name, "on this system, a key that is not a PEM file")
    try:
        loaded = serialization.load_pem_private_key(
            key.pem, password if is_encrypted(key.pem) else None
        )
    except ValueError:
        raise _bad(key.name, "the password is wrong, or it holds no private key") from None
    password = os.urandom(32).hex().encode()
    encryption = serialization.BestAvailableEncryption(password)
    form = serialization.PrivateFormat.PKCS8
    return loaded.private_bytes(serialization.Encoding.PEM, form, encryption), password


def _import_serialization(name: str, what: str) -> Any:
    try:
        import cryptography.hazmat.primitives.serialization.pkcs12
    except ImportError:
        extra = 'Install the extra cachedssl[pkcs12]: pip install ".[pkcs12]" in a clone'
        raise _bad(name, f"{what} needs the cryptography package. {extra}") from None
    return cryptography.hazmat.primitives.serialization


def _bad(name: str, cause: str) -> BadFile:
    return BadFile(f"Cannot use {name}: {cause}.", name)
