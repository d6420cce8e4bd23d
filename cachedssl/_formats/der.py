"""As much of DER as it takes to split a file, and to read a few fields of a certificate.

Nothing here decides whether a certificate is valid. Bad input raises ValueError.
"""

from __future__ import annotations

import calendar
import hashlib
from itertools import islice
from typing import Iterator, NamedTuple

SEQUENCE = 0x30
_SET = 0x31
_UTF8_STRING = 0x0C
_UTC_TIME = 0x17
# The string types that OpenSSL converts to UTF-8 before it hashes a name.
_STRING_ENCODINGS = {
    _UTF8_STRING: "utf-8",
    0x13: "latin-1",  # PrintableString
    0x14: "latin-1",  # T61String
    0x16: "latin-1",  # IA5String
    0x1A: "latin-1",  # VisibleString
    0x1C: "utf-32-be",  # UniversalString
    0x1E: "utf-16-be",  # BMPString
}

# A first byte of a length that has this bit says how many more bytes the length has.
_LONG_FORM = 0x80
# BER lets an element leave its length open, and end with a marker instead. Some programs write
# PKCS#7 and PKCS#12 in that way.
_OPEN_LENGTH = b"\x80"
_END_MARKER = b"\0\0"
_MAX_STEPS_TO_END_MARKER = 2048


class Element(NamedTuple):
    tag: int
    content: bytes
    whole: bytes  # The tag, the length and the content.


def elements(data: bytes) -> Iterator[Element]:
    """The elements that follow each other in `data`. Null bytes or white space may end it."""
    padding_start = len(data.rstrip(b"\0\t\r\n "))
    position = 0
    while position < padding_start:
        start, end = _content_span(data, position)
        if data[position + 1 : start] == _OPEN_LENGTH:
            end = _after_end_marker(data, start)
        yield Element(tag=data[position], content=data[start:end], whole=data[position:end])
        position = end


def _content_span(data: bytes, position: int) -> tuple[int, int]:
    """The start and end of the content of the element at `position`. An open length counts as 0."""
    start = position + 2
    size = int.from_bytes(data[position + 1 : start], "big")
    if size >= _LONG_FORM:
        start += size - _LONG_FORM
        size = int.from_bytes(data[position + 2 : start], "big")
    if start + size > len(data):
        raise ValueError("truncated DER")
    return start, start + size


def _after_end_marker(data: bytes, position: int) -> int:
    """Where an element of open length ends, if its content starts at `position`."""
    open_elements = 1
    for _ in range(_MAX_STEPS_TO_END_MARKER):
        header = data[position : position + 2]
        if header.endswith(_OPEN_LENGTH):
            open_elements += 1
        elif header == _END_MARKER:
            open_elements -= 1
        _, position = _content_span(data, position)
        if open_elements == 0:
            return position
    raise ValueError("too many elements")


def children(data: bytes, count: int) -> list[Element]:
    """Up to `count` of the elements inside the first one."""
    (parent,) = islice(elements(data), 1)
    return list(islice(elements(parent.content), count))


def sequence_fields(certificate: bytes) -> list[bytes]:
    """Its signature algorithm, issuer, validity, subject and public key.

    Those are the fields that are a SEQUENCE. A CRL starts with the same first two.
    """
    (signed_part,) = children(certificate, 1)
    return [field.whole for field in children(signed_part.whole, 7) if field.tag == SEQUENCE]


def not_after(certificate: bytes) -> float:
    """When the certificate expires, in seconds since 1970."""
    _algorithm, _issuer, validity, *_ = sequence_fields(certificate)
    _not_before, expiry = children(validity, 2)
    text = expiry.content.decode("ascii")
    if expiry.tag == _UTC_TIME:  # Its year has two digits, which stand for 1950 to 2049.
        century = "19" if text >= "50" else "20"
        text = century + text
    if len(text) != len("YYYYMMDDhhmmssZ") or not text.endswith("Z"):
        raise ValueError("not a time in RFC 5280's form")
    date = int(text[0:4]), int(text[4:6]), int(text[6:8])
    time = int(text[8:10]), int(text[10:12]), int(text[12:14])
    return calendar.timegm(date + time)


def entry_stem(data: bytes, is_crl: bool = False) -> str:
    """How the name starts under which OpenSSL looks for a certificate or CRL in a CA directory.

    A certificate is filed as HASH.0, HASH.1 and so on, by the hash of its subject. A CRL is filed
    as HASH.r0, by the hash of its issuer. This returns "HASH." or "HASH.r", and "" for other data.
    """
    if is_crl:
        name_field = 1  # The issuer.
        suffix = ".r"
    else:
        name_field = 3  # The subject.
        suffix = "."
    try:
        name = _canonical_name(sequence_fields(data)[name_field])
    except (ValueError, IndexError):
        return ""
    name_hash = int.from_bytes(hashlib.sha1(name).digest()[:4], "little")
    return f"{name_hash:08x}{suffix}"


def _canonical_name(data: bytes) -> bytes:
    """A name as OpenSSL hashes it. Each part of it is a set of attributes, such as CN=Example."""
    (name,) = elements(data)
    canonical = b""
    for part in elements(name.content):
        attributes = sorted(map(_canonical_attribute, elements(part.content)))
        canonical += encode(_SET, b"".join(attributes))
    return canonical


def _canonical_attribute(attribute: Element) -> bytes:
    """A string becomes UTF-8, with single spaces and with its ASCII letters in lower case."""
    kind, value = elements(attribute.content)
    if value.tag not in _STRING_ENCODINGS:
        return attribute.whole
    utf_8 = value.content.decode(_STRING_ENCODINGS[value.tag]).encode()
    text = b" ".join(utf_8.split()).lower()
    return encode(SEQUENCE, kind.whole + encode(_UTF8_STRING, text))


def encode(tag: int, content: bytes) -> bytes:
    size = len(content)
    if size < _LONG_FORM:
        return bytes([tag, size]) + content
    byte_count = (size.bit_length() + 7) // 8
    return bytes([tag, _LONG_FORM | byte_count]) + size.to_bytes(byte_count, "big") + content
