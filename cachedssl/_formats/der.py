"""As much of DER as it takes to split a file, and to read a few fields of a certificate.

Nothing here decides whether a certificate is valid. Bad input raises ValueError.
"""

from __future__ import annotations

import calendar
import hashlib
from itertools import islice
from typing import Iterator, NamedTuple

SEQUENCE, _UTF8_STRING, _UTC_TIME, _SET = 0x30, 0x0C, 0x17, 0x31
# The string types that OpenSSL converts to UTF-8 before it hashes a name.
_ENCODINGS = {0x0C: "utf-8", 0x1C: "utf-32-be", 0x1E: "utf-16-be"}
_ENCODINGS.update(dict.fromkeys((0x13, 0x14, 0x16, 0x1A), "latin-1"))
_OPEN_ENDED, _END = b"\x80", b"\0\0"  # BER's way, which some writers of PKCS#7 and #12 use.
_MAX_OPEN_ENDED_STEPS = 2048


class Element(NamedTuple):
    tag: int
    content: bytes
    whole: bytes


def elements(data: bytes) -> Iterator[Element]:
    """Padding or a newline may follow the last one."""
    position, padding = 0, len(data.rstrip(b"\0\t\r\n "))
    while position < padding:
        start, end = _content_at(data, position)
        if data[position + 1 : start] == _OPEN_ENDED:
            end = _open_end(data, start)
        yield Element(data[position], data[start:end], data[position:end])
        position = end


def _content_at(data: bytes, position: int) -> tuple[int, int]:
    start = position + 2
    size = int.from_bytes(data[position + 1 : start], "big")
    if size >= 0x80:
        start += size - 0x80
        size = int.from_bytes(data[position + 2 : start], "big")
    if start + size > len(data):
        raise ValueError("truncated DER")
    return start, start + size


def _open_end(data: bytes, position: int) -> int:
    depth = 1
    for _ in range(_MAX_OPEN_ENDED_STEPS):
        header = data[position : position + 2]
        depth += header.endswith(_OPEN_ENDED) - (header == _END)
        _, position = _content_at(data, position)
        if not depth:
            return position
    raise ValueError("too many elements")


def children(data: bytes, count: int) -> list[Element]:
    """Up to `count` of the elements inside the first one."""
    (parent,) = islice(elements(data), 1)
    return list(islice(elements(parent.content), count))


def sequences(certificate: bytes) -> list[bytes]:
    """Its signature algorithm, issuer, validity, subject and public key. A CRL has only two."""
    (signed,) = children(certificate, 1)
    return [field.whole for field in children(signed.whole, 7) if field.tag == SEQUENCE]


def not_after(certificate: bytes) -> float:
    _, _, validity, *_ = sequences(certificate)
    _, when = children(validity, 2)
    text = when.content.decode("ascii")
    if when.tag == _UTC_TIME:
        text = ("19" if text >= "50" else "20") + text
    if len(text) != 15 or not text.endswith("Z"):
        raise ValueError("not a time in RFC 5280's form")
    return calendar.timegm((int(text[:4]), *(int(text[i : i + 2]) for i in range(4, 14, 2))))


def entry_stem(data: bytes, is_crl: bool = False) -> str:
    """The name, but for its number, under which OpenSSL looks for this in a CA directory.

    It is a hash of a CRL's issuer or a certificate's subject, and empty for anything else.
    """
    canonical = b""
    try:
        (name,) = elements(sequences(data)[1 if is_crl else 3])
        for part in elements(name.content):
            canonical += encode(_SET, b"".join(sorted(map(_canonical, elements(part.content)))))
    except (ValueError, IndexError):
        return ""
    return hashlib.sha1(canonical).digest()[3::-1].hex() + (".r" if is_crl else ".")


def _canonical(pair: Element) -> bytes:
    kind, value = elements(pair.content)
    if value.tag not in _ENCODINGS:
        return pair.whole
    text = b" ".join(value.content.decode(_ENCODINGS[value.tag]).encode().split()).lower()
    return encode(SEQUENCE, kind.whole + encode(_UTF8_STRING, text))


def encode(tag: int, content: bytes) -> bytes:
    if len(content) < 0x80:
        return bytes([tag, len(content)]) + content
    size = len(content).to_bytes((len(content).bit_length() + 7) // 8, "big")
    return bytes([tag, 0x80 | len(size)]) + size + content
