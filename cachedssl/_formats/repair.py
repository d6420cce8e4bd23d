"""Finds certificates in bytes that OpenSSL would not take, or names what the bytes are."""

from __future__ import annotations

import codecs
import re
from contextlib import suppress
from itertools import islice
from typing import Iterator

from . import der
from .pem import MARKER, Block, Unreadable, blocks_in, raise_if_in_doubt, unbase64

_CERTIFICATE_LABELS = ("CERTIFICATE", "X509 CERTIFICATE")
_RESTRICTION_LABELS = ("TRUSTED CERTIFICATE", "X509 CRL")
_MAX_CERTIFICATES = 40_000  # More real ones do not fit in 16 MiB.

# A certificate's two opening headers, its version, and enough to hold its serial number.
_DER_CERTIFICATE = re.compile(rb"\x30\x82..\x30(\x81.|\x82..)(\xa0\x03|\x02).{24}", re.DOTALL)
_WEB_PAGE = re.compile(r"\s*<(!doctype|\?xml|html|head|body|title|pre|h1)\b", re.IGNORECASE)

_PKCS7 = (
    "it is a PKCS#7 file. Convert it: openssl pkcs7 -inform {} -print_certs -in FILE -out ca.pem"
)
_PKCS12 = "it is a PKCS#12 file. Convert it: openssl pkcs12 -in FILE -out converted.pem -nokeys"
_PRIVATE_KEY = "it holds a private key and no certificate. Name the certificate's file instead"


def certificates(data: bytes) -> dict[bytes, str]:
    """Each certificate's DER and where it is, with nothing left out silently."""
    if der.looks_like_der(data):
        return _der_certificates(data)
    text = _decode(data)
    if _WEB_PAGE.match(text):
        raise Unreadable("it is an HTML or XML page. Download the certificate itself, as PEM")
    if text.count("-----BEGIN") != data.replace(b"\0", b"").count(b"-----BEGIN"):
        raise Unreadable("it mixes UTF-16 with other text. Save all of it as UTF-8")
    if _DER_CERTIFICATE.search(data):
        raise Unreadable(
            "it mixes text and DER. Convert the DER part: openssl x509 -inform DER -in FILE"
        )
    blocks, outside = blocks_in(text)
    places: dict[bytes, str] = {}
    for block in blocks:
        if certificate := _certificate(block):
            places.setdefault(certificate, f"line {block.line}")
    if not places:
        raise Unreadable(_why_none(text, blocks))
    raise_if_in_doubt(outside)
    return places


def apparent_certificates(data: bytes) -> set[bytes]:
    """The certificates that a person would say `data` holds, whatever their encoding."""
    matches = islice(_DER_CERTIFICATE.finditer(data), _MAX_CERTIFICATES)
    found = {match.group() for match in matches}  # Enough to count them.
    with suppress(Unreadable):
        for block in blocks_in(data.translate(None, bytes([0, *range(128, 256)])).decode())[0]:
            if block.label.endswith("CERTIFICATE"):
                found.add(_first_element(unbase64(block.body)))
    return found - {b""}


def has_restriction(data: bytes) -> bool:
    """Whether it has a CRL or trust settings. One that is commented out does not count."""
    for match in re.finditer(rb"-----BEGIN (TRUSTED CERTIFICATE|X509 CRL)", data):
        if data[match.start() - 1 : match.start()] in (b"", b"\n", b"\xbf"):
            return True
    return False


def why_no_identity(data: bytes, label: str) -> str | None:
    """Why a client's file has no `label` block that OpenSSL can read, if it has none."""
    if der.looks_like_der(data):
        kind = der.container_kind(data) or "DER"
        if kind == "PKCS#7":
            return _PKCS7.format("DER")
        return f"it is {kind}. Pass it as cert=cachedssl.ClientCert(...)"
    try:
        blocks = [b for b in blocks_in(data.decode("latin-1"))[0] if b.label.endswith(label)]
    except Unreadable as cause:
        return str(cause)
    if not blocks:
        return f"it holds no PEM {label.lower()}. Pass both the certificate and its key"
    return blocks[0].fault


def split_der(data: bytes) -> Iterator[bytes]:
    position, end = 0, len(data.rstrip(b"\0\t\r\n "))
    for _ in range(_MAX_CERTIFICATES):
        header = data[position : position + 6]
        size = sum(der.header(header)) if der.looks_like_der(header) else 0
        if not 0 < size <= len(data) - position:
            break
        yield data[position : position + size]
        position += size
        if position >= end:
            return
    raise Unreadable(f"its DER is damaged or truncated at byte {position}. Export it again")


def _der_certificates(data: bytes) -> dict[bytes, str]:
    if kind := der.container_kind(data):
        raise Unreadable(_PKCS7.format("DER") if kind == "PKCS#7" else _PKCS12)
    if data.startswith(b"\x02\x01", der.header(data)[0]):  # Keys start with a version number.
        raise Unreadable(_PRIVATE_KEY)
    places: dict[bytes, str] = {}
    position = 0
    for element in split_der(data):
        places.setdefault(element, f"byte {position}")
        position += len(element)
    return places


def _decode(data: bytes) -> str:
    """One character for each byte of UTF-8, since a wider string can take four times the memory."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    elif b"\0" in data[:2]:
        data = data.decode("utf-16-le" if data[0] else "utf-16-be", "replace").encode()
    return data.replace(codecs.BOM_UTF8, b"").replace("\xa0".encode(), b" ").decode("latin-1")


def _certificate(block: Block) -> bytes | None:
    if block.fault:
        raise Unreadable(block.fault)
    if block.label in _RESTRICTION_LABELS:
        # load_verify_locations(cadata=) would drop it without a word.
        raise Unreadable(
            f"the {block.label} block at line {block.line} restricts trust, and only OpenSSL's "
            "file reader keeps that. Use a plain PEM file: UTF-8, unindented, one marker per line"
        )
    if block.label.startswith(("PKCS7", "PKCS #7", "CMS")):
        raise Unreadable(_PKCS7.format("PEM"))
    if block.label not in _CERTIFICATE_LABELS:
        return None
    data = unbase64(block.body)
    if not data or _first_element(data) != data:
        raise Unreadable(f"the block at line {block.line} is damaged or truncated. Copy it again")
    return data


def _why_none(text: str, blocks: list[Block]) -> str:
    if not text.strip():
        return "it is empty. Put the CA's PEM certificate in it"
    if any(block.label.endswith("PRIVATE KEY") for block in blocks):
        return _PRIVATE_KEY
    if blocks:
        return f"it holds a {blocks[0].label} and no certificate. Ask for the CA's certificate"
    if MARKER.search(text):
        return "every certificate in it is commented out. Uncomment one"
    return "it holds no certificate. Use PEM, which starts with -----BEGIN CERTIFICATE-----, or DER"


def _first_element(data: bytes) -> bytes:
    """The SEQUENCE that `data` starts with, or nothing if it is not all there."""
    size = sum(der.header(data)) if len(data) > 1 and data[0] == der.SEQUENCE else 0
    return data[:size] if size <= len(data) else b""
