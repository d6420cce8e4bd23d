"""Loads CA material and client identities into a context, or says what is wrong with them."""

from __future__ import annotations

import os
import re
import ssl
from collections.abc import Sequence
from typing import NoReturn

from . import _pem
from ._errors import BadFile
from ._files import HASHED_NAME, MAX_BYTES, Snapshot

_ENCRYPTED = re.compile(rb"BEGIN ENCRYPTED PRIVATE KEY|Proc-Type: *4,ENCRYPTED")
_MISMATCHES = ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED")


def load_trust(context: ssl.SSLContext, sources: Sequence[Snapshot | bytes]) -> list[str]:
    """The one way in for CA material. Returns a warning for whatever OpenSSL passed over."""
    warnings = []
    meant: set[bytes] = set()
    skipped = 0
    for source in sources:
        if isinstance(source, bytes):
            meant |= _load_from_memory(context, source, "the data given as extra_ca")
        elif source.is_directory:
            context.load_verify_locations(capath=source.target)
            if _lacks_hash_links(source.target):
                warnings.append(
                    f"{source.path} holds certificates but no hash links, so none of them is "
                    f"trusted. Run: openssl rehash {source.path}"
                )
        else:
            meant |= _load_file(context, source)
            before, skipped = skipped, len(meant) - context.cert_store_stats()["x509"]
            if skipped > max(before, 0):
                warnings.append(
                    f"OpenSSL skipped {skipped - before} certificate(s) in {source.path}, which "
                    "stay untrusted. Look for UTF-16 or DER appended to it, or an indented block."
                )
    return warnings


def load_identity(context: ssl.SSLContext, cert: Snapshot, key: Snapshot) -> None:
    try:
        # Without a password callback, OpenSSL prompts on the terminal.
        context.load_cert_chain(cert.target, key.target, lambda: _refuse_encrypted(key.path))
    except OSError as error:
        raise BadFile(_why_no_identity(cert, key, error), cert.path, key.path) from None


def refuse_if_encrypted(key: Snapshot) -> None:
    """For a key that urllib3 will load, since it prompts if the key is in the certificate file."""
    if _ENCRYPTED.search(key.read()):
        _refuse_encrypted(key.path)


def _load_file(context: ssl.SSLContext, file: Snapshot) -> set[bytes]:
    try:
        context.load_verify_locations(cafile=file.target)
    except OSError:  # OpenSSL parses a whole file before it trusts any of it.
        return _load_from_memory(context, file.read(), file.path)
    return _pem.meant_certificates(file.read())


def _load_from_memory(context: ssl.SSLContext, data: bytes, name: str) -> set[bytes]:
    try:
        if len(data) > MAX_BYTES:
            raise _pem.Unreadable("it is over 16 MiB. Pass only the CA's certificates")
        found = _pem.certificates(data)
        if not _accepts(context, b"".join(der for _, der in found)):
            place = next((place for place, der in found if not _accepts(context, der)), "its start")
            raise _pem.Unreadable(
                f"OpenSSL finds no valid certificate at {place}. Export it again, as PEM"
            )
    except _pem.Unreadable as cause:
        raise BadFile(f"Cannot use {name} as a CA bundle: {cause}", name) from None
    return {der for _, der in found}


def _accepts(context: ssl.SSLContext, der: bytes) -> bool:
    try:
        context.load_verify_locations(cadata=der)
    except ssl.SSLError:
        return False
    return True


def _lacks_hash_links(directory: str) -> bool:
    try:
        names = os.listdir(directory)
    except OSError:  # It has just been rotated away, which the cache checks next.
        return False
    has_certificates = any(name.lower().endswith((".pem", ".crt", ".cer")) for name in names)
    return has_certificates and not any(map(HASHED_NAME.fullmatch, names))


def _refuse_encrypted(path: str) -> NoReturn:
    raise BadFile(
        f"Cannot use {path}: the private key is encrypted. Decrypt it, or call load_cert_chain "
        "with its password in configure=.",
        path,
    )


def _why_no_identity(cert: Snapshot, key: Snapshot, error: OSError) -> str:
    if getattr(error, "reason", None) in _MISMATCHES:
        return (
            f"The key in {key.path} does not match the certificate in {cert.path}. "
            "Use the key that the certificate was issued for."
        )
    for file, role in ((cert, "certificate"), (key, "private key")):
        if cause := _pem.why_no_identity(file.read(), role.upper()):
            return f"Cannot use {file.path} as a client {role}: {cause}"
    return f"Cannot use {cert.path} with the key in {key.path}: {error}. Export both again, as PEM."
