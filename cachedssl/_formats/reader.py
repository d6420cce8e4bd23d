"""The one reader for CAs and identities: any form that people hold them in, to labelled DER."""

from __future__ import annotations

import codecs
import json
import re
from itertools import islice
from typing import Iterator, NamedTuple

from . import blocks, der
from .pem import TextBlock, Unreadable, blocks_in, unbase64

CERTIFICATE, CRL, PKCS12, KEYSTORE = "CERTIFICATE", "X509 CRL", "PKCS12", "JAVA KEYSTORE"
_MAX_ITEMS = 40_000  # More real certificates do not fit in 16 MiB.

# A certificate's two opening headers, its version, and enough to hold its serial number.
_DER_CERTIFICATE = re.compile(rb"\x30\x82..\x30(\x81.|\x82..)(\xa0\x03|\x02).{24}", re.DOTALL)

ENCODED_BEGIN = "LS0tLS1CRUdJTi"  # "-----BEGIN " in base64.

_PKCS7 = "PKCS7"
_CERTIFICATE_LABELS = (CERTIFICATE, "TRUSTED CERTIFICATE", _PKCS7)
_MAX_PKCS7 = 32
_SIGNED_DATA = bytes.fromhex("06092a864886f70d010702")
_KEYSTORE_STARTS = (b"\xfe\xed\xfe\xed", b"\xce\xce\xce\xce")  # JKS and JCEKS.
_SYNONYMS = {
    "X509 CERTIFICATE": CERTIFICATE,
    **dict.fromkeys(("PKCS #7 SIGNED DATA", "PKCS #7", "CMS"), _PKCS7),
}
# The first two elements inside a piece of DER tell what it is.
_DER_LABELS: dict[tuple[int, ...], str] = {
    (der.SEQUENCE, der.SEQUENCE): CERTIFICATE,
    (der.INTEGER, der.SEQUENCE): "PRIVATE KEY",
    (der.SEQUENCE, der.OCTET_STRING): "ENCRYPTED PRIVATE KEY",
    (der.INTEGER, der.INTEGER): "RSA PRIVATE KEY",
    (der.INTEGER, der.OCTET_STRING): "EC PRIVATE KEY",
}
_LEGACY_HEADERS = re.compile(
    r"Proc-Type: *4,ENCRYPTED\s{0,200}DEK-Info: *([\w-]{1,40}),([0-9A-Fa-f]{16,32})"
)
_BASE64_START = re.compile(r"""[\s"']*[\w+/-]{16}""", re.ASCII)


class Item(NamedTuple):
    label: str  # As in PEM.
    data: bytes
    place: str
    fault: str | None = None  # Why it cannot be used.
    encryption: tuple[str, str] | None = None  # A legacy key's cipher and salt.


class Contents(NamedTuple):
    """Faults are kept too, since each matters only to whoever needs that part."""

    items: list[Item]
    form: str  # For messages.
    text: str = ""
    doubt: str | None = None  # Why the text between blocks keeps them from being trusted.
    unread: str | None = None  # Why there may be certificates that are not among the items.

    @property
    def encoded_pem(self) -> str | None:
        """A cause to give when nothing was found. A Kubernetes Secret holds its values so."""
        before, found, _ = self.text.partition(ENCODED_BEGIN)
        line = before.count("\n") + 1
        cause = f"line {line} has PEM that is encoded in base64. Pass that value alone"
        return cause if found else None


def read(data: bytes) -> Contents:
    """Base64 is undone once only."""
    if _is_binary(data):
        return _read_binary(data)
    text = _text_of(data)
    inner = _decoded(text)
    if inner is None:
        return _read_text(text, data)
    del text
    if _is_binary(inner):
        return _read_binary(inner)._replace(form="base64")
    return _read_text(_text_of(inner), inner)._replace(form="base64")


def openssls_identity(data: bytes) -> list[Item]:
    """The certificate and the key, if any, that OpenSSL would take from `data` as it stands."""
    items = []
    for block in (blocks.first(data, CERTIFICATE), blocks.first(data, "PRIVATE KEY")):
        if block is not None and block.is_closed:
            line = data.count(b"\n", 0, block.start) + 1
            items.append(_item_of(TextBlock(block.label, line, block.body.decode("latin-1"))))
    return _with_pkcs7_opened(item for item in items if item.data)


def is_base64(text: str) -> bool:
    """Whether it is base64 of something that this module reads."""
    return _decoded(text.lstrip("\ufeff")) is not None


def _is_binary(data: bytes) -> bool:
    return der.looks_like_der(data) or data.startswith(_KEYSTORE_STARTS)


def _text_of(data: bytes) -> str:
    text = data.decode(json.detect_encoding(data), "replace")
    # One character for each byte of UTF-8, since a wider string can take four times the memory.
    data = text.replace("\ufffd", "_").encode()
    del text
    return data.replace(codecs.BOM_UTF8, b"").replace("\xa0".encode(), b" ").decode("latin-1")


def _decoded(text: str) -> bytes | None:
    if not _BASE64_START.match(text) or "-----BEGIN" in text:
        return None
    digits = text.strip().strip("\"'").replace("-", "+").replace("_", "/")  # As in URLs.
    data = unbase64(digits, may_lack_padding=True)
    if _is_binary(data) or b"-----BEGIN" in data.replace(b"\0", b""):
        return data
    return None


def _read_text(text: str, data: bytes) -> Contents:
    unread = None
    if text.count("-----BEGIN") != data.replace(b"\0", b"").count(b"-----BEGIN"):
        unread = "it mixes UTF-16 with other text. Save all of it as UTF-8"
    elif _DER_CERTIFICATE.search(data):
        unread = "it mixes text and DER. Convert the DER part: openssl x509 -inform DER -in PART"
    found, doubt = blocks_in(text)
    items = _with_pkcs7_opened(map(_item_of, found))
    return Contents(items, "PEM", text, doubt, unread)


def _item_of(block: TextBlock) -> Item:
    label, place = _SYNONYMS.get(block.label, block.label), f"line {block.line}"
    if block.fault:
        return Item(label, b"", place, block.fault)
    damage = block.foreign_text or f"the block at {place} is damaged or truncated. Copy it again"
    if label.endswith("PRIVATE KEY"):
        headers = _LEGACY_HEADERS.search(block.body, 0, 1000)
        data = unbase64(block.body[headers.end() if headers else 0 :])
        encryption = (headers[1], headers[2]) if headers else None
        return Item(label, data, place, None if data else damage, encryption)
    data = unbase64(block.body)
    if (label, _label_of(data)) == (CERTIFICATE, _PKCS7):  # Windows' CAs label it so.
        label = _PKCS7
    if label == CERTIFICATE:
        # `certutil -encode` puts these markers around any file.
        found = "PEM text" if b"-----BEGIN" in data else _label_of(data)
        if found not in (None, CERTIFICATE):
            fault = f"the CERTIFICATE block at {place} holds {found} instead. Use the original file"
            return Item(label, b"", place, fault)
        if not data or der.first_sequence(data) != data:
            return Item(label, b"", place, damage)
    if label not in _CERTIFICATE_LABELS and _holds_certificates(data):
        fault = (
            f"the {label} block at {place} holds a certificate under a label that OpenSSL passes "
            "over. Change the label to CERTIFICATE"
        )
        return Item(CERTIFICATE, data, place, fault)
    return Item(label, data, place)


def _holds_certificates(data: bytes) -> bool:
    try:
        der.not_after(data)
    except ValueError:
        return _label_of(data) == _PKCS7
    return True


def _read_binary(data: bytes) -> Contents:
    if data.startswith(_KEYSTORE_STARTS):
        return Contents([Item(KEYSTORE, b"", "byte 0")], "a Java keystore")
    label = _label_of(data)
    if label == PKCS12:
        return Contents([Item(PKCS12, data, "byte 0")], "PKCS#12")
    return Contents(_with_pkcs7_opened(_der_items(data)), "PKCS#7" if label == _PKCS7 else "DER")


def _der_items(data: bytes) -> Iterator[Item]:
    position, end = 0, len(data.rstrip(b"\0\t\r\n "))
    while position < end:
        try:
            may_be_ber = data.startswith(b"\x30\x80" + _SIGNED_DATA, position)
            element = data[position : position + der.size_at(data, position, may_be_ber)]
        except ValueError:
            element = b""
        label = _label_of(element)
        if label is None:
            raise Unreadable(
                f"its DER is damaged or truncated at byte {position}, or is neither a certificate "
                "nor a key. Export it again"
            )
        yield Item(label, element, f"byte {position}")
        position += len(element)


def _label_of(element: bytes) -> str | None:
    if not der.looks_like_der(element):
        return None
    start = der.header(element)[0]
    if element.startswith(b"\x02\x01\x03\x30", start):
        return PKCS12
    if element.startswith(_SIGNED_DATA, start):
        return _PKCS7
    try:
        first, second = der.children(element, 2)
    except ValueError:
        return None
    return _DER_LABELS.get((first.tag, second.tag))


def _with_pkcs7_opened(items: Iterator[Item]) -> list[Item]:
    found: list[Item] = []
    containers = 0
    for item in items:
        if item.label == _PKCS7:
            containers += 1
            found += _open_pkcs7(item)
        else:
            found.append(item)
        if len(found) > _MAX_ITEMS or containers > _MAX_PKCS7:
            raise Unreadable("it has far more parts than a bundle. Keep only the certificates")
    return found


def _open_pkcs7(item: Item) -> list[Item]:
    """RFC 5652, 5.1. A chain is signed data with certificates, and with no signer."""
    if item.fault:
        return [item._replace(label=CERTIFICATE)]
    fault = f"the PKCS#7 data at {item.place} is damaged or holds no certificate. Export it again"
    found: list[Item] = []
    try:
        _, wrapper = der.children(item.data, 2, may_be_ber=True)
        fields = der.children(wrapper.content, 6, may_be_ber=True)
        del wrapper
        _, _, _, *lists, signers = fields
        for field in lists:
            label = CERTIFICATE if field.tag == 0xA0 else CRL
            for element in islice(der.elements(field.content), _MAX_ITEMS + 1):
                found.append(Item(label, element.whole, item.place))
    except ValueError:
        return [Item(CERTIFICATE, b"", item.place, fault)]
    if signers.content:
        fault = f"the PKCS#7 data at {item.place} is a signed message. Ask for the chain itself"
    elif found:
        return found
    return [Item(CERTIFICATE, b"", item.place, fault)]
