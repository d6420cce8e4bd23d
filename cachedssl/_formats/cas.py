"""The certificates in CA material that OpenSSL would not take, or why it cannot be trusted."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import islice

from . import der, reader
from .pem import CONVERT_PKCS12, MARKER, Unreadable
from .reader import CERTIFICATE, CRL, KEYSTORE, PKCS12, Contents, Item

_RESTRICTIONS = ("TRUSTED CERTIFICATE", CRL)
_CONVERSIONS = {
    PKCS12: f"it is a PKCS#12 file. {CONVERT_PKCS12} -out ca.pem -nokeys",
    KEYSTORE: "it is a Java keystore. Convert it: keytool -list -rfc -keystore {file} > ca.pem",
}


def certificates(data: bytes) -> list[Item]:
    """No certificate is left out silently."""
    contents = reader.read(data)
    if contents.is_web_page:
        raise Unreadable("it is an HTML or XML page. Download the certificate itself, as PEM")
    if contents.unread:
        raise Unreadable(contents.unread)
    found: dict[bytes, Item] = {}
    for item in contents.items:
        _require_usable(item)
        if item.label == CERTIFICATE:
            found.setdefault(item.data, item)
    if not found:
        raise Unreadable(_why_none(contents))
    if contents.doubt:
        raise Unreadable(contents.doubt)
    return list(found.values())


def _require_usable(item: Item) -> None:
    if item.label in _CONVERSIONS:
        raise Unreadable(_CONVERSIONS[item.label])
    if item.fault:
        raise Unreadable(item.fault)
    if item.label in _RESTRICTIONS:  # load_verify_locations(cadata=) would drop it without a word.
        raise Unreadable(
            f"the {item.label} block at {item.place} restricts trust, and only OpenSSL's "
            "file reader keeps that. Use a plain PEM file: UTF-8, unindented, one marker per line"
        )


def _why_none(contents: Contents) -> str:
    labels = [item.label for item in contents.items]
    if any(label.endswith("PRIVATE KEY") for label in labels):
        return "it holds a private key and no certificate. Name the certificate's file instead"
    if labels:
        return f"it holds a {labels[0]} and no certificate. Ask for the CA's certificate"
    if not contents.text.strip():
        return "it is empty. Put the CA's PEM certificate in it"
    if MARKER.search(contents.text):
        return "every certificate in it is commented out. Uncomment one"
    return "it holds no certificate. Use PEM, which starts with -----BEGIN CERTIFICATE-----, or DER"


def apparent_certificates(data: bytes) -> set[bytes]:
    """The certificates that a person would say `data` holds, whatever their encoding."""
    matches = islice(reader.DER_CERTIFICATE.finditer(data), reader.MAX_ITEMS)
    found = {match.group() for match in matches}  # Enough to count them.
    with suppress(Unreadable):
        for item in reader.items_in_ascii(data):
            if item.label.endswith(CERTIFICATE):
                found.add(der.first_sequence(item.data))
    return found - {b""}


def has_restriction(data: bytes) -> bool:
    """Whether a line of `data` begins a CRL or a block with trust settings."""
    return bool(re.search(rb"-----BEGIN (?<![^\n\xbf]-----BEGIN )(TRUSTED CERT|X509 CRL)", data))
