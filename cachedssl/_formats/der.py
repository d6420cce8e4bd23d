"""As much of DER as it takes to tell files apart and to read two fields of a certificate.

Nothing here decides whether a certificate is valid. Each function raises ValueError on bad input.
"""

from __future__ import annotations

import base64
import calendar
import hashlib
from itertools import islice
from typing import Iterator, NamedTuple

INTEGER, OCTET_STRING, SEQUENCE = 0x02, 0x04, 0x30
_UTF8_STRING, _UTC_TIME, _SET, _VERSION = 0x0C, 0x17, 0x31, 0xA0
# The string types that OpenSSL converts to UTF-8 before it hashes a name.
_ENCODINGS = {0x0C: "utf-8", 0x1C: "utf-32-be", 0x1E: "utf-16-be"}
_ENCODINGS.update(dict.fromkeys((0x13, 0x14, 0x16, 0x1A), "latin-1"))


class Element(NamedTuple):
    tag: int
    content: bytes
    whole: bytes


def looks_like_der(data: bytes) -> bool:
    return data[:1] == b"\x30" and (b"\x80" <= data[1:2] <= b"\x84" or data[2:4] == b"\x02\x01")


def header(data: bytes) -> tuple[int, int]:
    """The sizes of the first element's header and content."""
    if len(data) < 2:
        raise ValueError("truncated DER")
    if data[1] < 0x80:
        return 2, data[1]
    size = 2 + (data[1] & 0x7F)
    return size, int.from_bytes(data[2:size], "big")


def elements(data: bytes) -> Iterator[Element]:
    position = 0
    while position < len(data):
        header_size, size = header(data[position : position + 10])
        whole = data[position : position + header_size + size]
        if len(whole) < header_size + size:
            raise ValueError("truncated DER")
        yield Element(whole[0], whole[header_size:], whole)
        position += len(whole)


def children(data: bytes, count: int) -> list[Element]:
    """Up to `count` of the elements inside the first one."""
    (parent,) = islice(elements(data), 1)
    return list(islice(elements(parent.content), count))


def container_kind(data: bytes) -> str | None:
    """Tell PKCS#7 and PKCS#12 by their first field."""
    first = data[header(data)[0] :][:10]
    if first == bytes.fromhex("06092a864886f70d0107"):
        return "PKCS#7"
    return "PKCS#12" if first.startswith(b"\x02\x01\x03") else None


def to_pem(label: str, data: bytes) -> bytes:
    digits = base64.b64encode(data)
    lines = [digits[start : start + 64] for start in range(0, len(digits), 64)]
    name = label.encode()
    return b"\n".join([b"-----BEGIN %s-----" % name, *lines, b"-----END %s-----\n" % name])


def not_after(certificate: bytes) -> float:
    _, when = children(_fields(certificate)[3].whole, 2)
    text = when.content.decode("ascii")
    if when.tag == _UTC_TIME:
        text = ("19" if text >= "50" else "20") + text
    if len(text) != 15 or not text.endswith("Z"):
        raise ValueError("not a time in RFC 5280's form")
    return calendar.timegm((int(text[:4]), *(int(text[i : i + 2]) for i in range(4, 14, 2))))


def subject_hash(certificate: bytes) -> str:
    """The name under which OpenSSL looks for this certificate in a directory."""
    canonical = b"".join(
        _encode(_SET, b"".join(sorted(_canonical(pair) for pair in elements(part.content))))
        for part in elements(_fields(certificate)[4].content)
    )
    return hashlib.sha1(canonical).digest()[3::-1].hex()


def _fields(certificate: bytes) -> list[Element]:
    """The serial number, signature algorithm, issuer, validity and subject."""
    (signed,) = children(certificate, 1)
    fields = [field for field in children(signed.whole, 6) if field.tag != _VERSION]
    if len(fields) < 5:
        raise ValueError("not a certificate")
    return fields


def _canonical(pair: Element) -> bytes:
    kind, value = children(pair.whole, 2)
    if value.tag not in _ENCODINGS:
        return pair.whole
    text = b" ".join(value.content.decode(_ENCODINGS[value.tag]).encode().split()).lower()
    return _encode(SEQUENCE, kind.whole + _encode(_UTF8_STRING, text))


def _encode(tag: int, content: bytes) -> bytes:
    if len(content) < 0x80:
        return bytes([tag, len(content)]) + content
    size = len(content).to_bytes((len(content).bit_length() + 7) // 8, "big")
    return bytes([tag, 0x80 | len(size)]) + size + content
