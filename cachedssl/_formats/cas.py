"""The certificates in CA material that OpenSSL would not take, or why it cannot be trusted."""

from __future__ import annotations

import re

from . import reader
from .blocks import MARKER, RESTRICTION_LABELS
from .pem import CONVERT_PKCS12, Unreadable
from .reader import CERTIFICATE, KEYSTORE, PKCS12, Contents, Item

_WEB_PAGE = re.compile(r"\s*<(!doctype|\?xml|html|head|body|title|pre|h1)\b", re.IGNORECASE)
_CONVERSIONS = {
    PKCS12: f"it is a PKCS#12 file. {CONVERT_PKCS12} -out ca.pem -nokeys",
    KEYSTORE: "it is a Java keystore. Convert it: keytool -list -rfc -keystore {file} > ca.pem",
}


def certificates(data: bytes) -> list[Item]:
    """No certificate is left out silently."""
    contents = reader.read(data)
    if _WEB_PAGE.match(contents.text):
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
    if item.label in RESTRICTION_LABELS:  # Loading through cadata= would drop it without a word.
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
    if re.search(MARKER, contents.text):
        return "every certificate in it is commented out. Uncomment one"
    advice = "Use PEM, which starts with -----BEGIN CERTIFICATE-----, or DER"
    return contents.encoded_pem or f"it holds no certificate. {advice}"
