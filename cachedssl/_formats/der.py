"""As much of DER as it takes to tell files apart and to read a few of their fields.

Nothing here decides whether a certificate is valid. Each function raises ValueError on bad input.
"""

from __future__ import annotations

import base64
import calendar
import hashlib
from itertools import islice
from typing import Iterator, NamedTuple

INTEGER, OCTET_STRING, OBJECT_ID, SEQUENCE = 0x02, 0x04, 0x06, 0x30
_UTF8_STRING, _UTC_TIME, _SET, _VERSION = 0x0C, 0x17, 0x31, 0xA0
# The string types that OpenSSL converts to UTF-8 before it hashes a name.
_ENCODINGS = {0x0C: "utf-8", 0x1C: "utf-32-be", 0x1E: "utf-16-be"}
_ENCODINGS.update(dict.fromkeys((0x13, 0x14, 0x16, 0x1A), "latin-1"))
_OPEN_ENDED, _END = b"\x80", b"\0\0"  # BER's way, which some writers of PKCS#7 and #12 use.
_MAX_OPEN_ENDED_STEPS = 2048


class Element(NamedTuple):
    tag: int
    content: bytes
    whole: bytes


def looks_like_der(data: bytes) -> bool:
    return data[:1] == b"\x30" and (b"\x80" <= data[1:2] <= b"\x84" or data[2:4] == b"\x02\x01")


def _is_open_ended(element: bytes) -> bool:
    return element[1:2] == _OPEN_ENDED


def header(data: bytes) -> tuple[int, int]:
    """The sizes of the first element's header and content."""
    if len(data) < 2:
        raise ValueError("truncated DER")
    if data[1] < 0x80:
        return 2, data[1]
    size = 2 + (data[1] & 0x7F)
    return size, int.from_bytes(data[2:size], "big")


def size_at(data: bytes, start: int, may_be_ber: bool = False) -> int:
    """The size of the whole element that starts there."""
    position, depth = start, 0
    for _ in range(_MAX_OPEN_ENDED_STEPS):
        head = data[position : position + 10]
        if _is_open_ended(head):
            if not may_be_ber:
                raise ValueError("not DER")
            depth += 1
        elif depth and head.startswith(_END):
            depth -= 1
        position += sum(header(head))
        if position > len(data):
            raise ValueError("truncated DER")
        if not depth:
            return position - start
    raise ValueError("too many elements")


def elements(data: bytes, may_be_ber: bool = False) -> Iterator[Element]:
    position = 0
    while position + 1 < len(data):
        start, size = position + 2, data[position + 1]
        if size > 0x80:
            start += size - 0x80
            size = int.from_bytes(data[position + 2 : start], "big")
            end = start + size
        elif size == 0x80:
            end = position + size_at(data, position, may_be_ber)
            size = end - len(_END) - start
        else:
            end = start + size
        if end > len(data):
            break
        yield Element(data[position], data[start : start + size], data[position:end])
        position = end
    if position != len(data):
        raise ValueError("truncated DER")


def first_sequence(data: bytes) -> bytes:
    """The SEQUENCE that `data` starts with, or nothing if it is not all there."""
    if not data.startswith(bytes([SEQUENCE])):
        return b""
    try:
        return data[: size_at(data, 0)]
    except ValueError:
        return b""


def children(data: bytes, count: int, may_be_ber: bool = False) -> list[Element]:
    """Up to `count` of the elements inside the first one."""
    (parent,) = islice(elements(data, may_be_ber), 1)
    return list(islice(elements(parent.content, may_be_ber), count))


def dotted(object_id: Element) -> str:
    numbers, number = [], 0
    for byte in object_id.content[:32]:
        number = number << 7 | byte & 0x7F
        if byte < 0x80:
            numbers.append(number)
            number = 0
    if object_id.tag != OBJECT_ID or not numbers:
        raise ValueError("not an object identifier")
    return ".".join(map(str, (*divmod(numbers[0], 40), *numbers[1:])))


def to_pem(label: str, data: bytes, headers: str = "") -> bytes:
    digits = base64.b64encode(data)
    lines = [digits[start : start + 64] for start in range(0, len(digits), 64)]
    begin = f"-----BEGIN {label}-----{headers}"
    return b"\n".join([begin.encode(), *lines, f"-----END {label}-----\n".encode()])


def issuer_and_subject(certificate: bytes) -> tuple[bytes, bytes]:
    fields = _fields(certificate)
    return fields[2].whole, fields[4].whole


def key_algorithm(certificate: bytes) -> Element:
    (algorithm,) = children(_fields(certificate)[5].whole, 1)
    return algorithm


def not_after(certificate: bytes) -> float:
    _, when = children(_fields(certificate)[3].whole, 2)
    text = when.content.decode("ascii")
    if when.tag == _UTC_TIME:
        text = ("19" if text >= "50" else "20") + text
    if len(text) != 15 or not text.endswith("Z"):
        raise ValueError("not a time in RFC 5280's form")
    return calendar.timegm((int(text[:4]), *(int(text[i : i + 2]) for i in range(4, 14, 2))))


def entry_stem(data: bytes, is_crl: bool = False) -> str:
    """The name, but for its number, under which OpenSSL looks for this in a CA directory."""
    (signed,) = children(data, 1)
    sequences = [field for field in children(signed.whole, 7) if field.tag == SEQUENCE]
    if len(sequences) < (2 if is_crl else 4):
        raise ValueError("neither a certificate nor a CRL")
    name = sequences[1] if is_crl else sequences[3]  # A CRL's issuer, or a certificate's subject.
    canonical = b""
    for part in elements(name.content):
        canonical += encode(_SET, b"".join(sorted(map(_canonical, elements(part.content)))))
    return hashlib.sha1(canonical).digest()[3::-1].hex() + (".r" if is_crl else ".")


def _fields(certificate: bytes) -> list[Element]:
    """The serial number, signature algorithm, issuer, validity, subject and public key."""
    (signed,) = children(certificate, 1)
    fields = [field for field in children(signed.whole, 7) if field.tag != _VERSION]
    if len(fields) < 6:
        raise ValueError("not a certificate")
    return fields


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
