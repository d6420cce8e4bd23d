"""The patterns for PEM blocks, and which blocks OpenSSL's file reader takes.

Each pattern takes linear time, since a file may hold 16 MiB of anything.
"""

from __future__ import annotations

import base64
import re
from typing import Iterator, NamedTuple

CERTIFICATE_LABELS = ("CERTIFICATE", "X509 CERTIFICATE", "TRUSTED CERTIFICATE")
CRL_LABEL = "X509 CRL"
CA_LABELS = (*CERTIFICATE_LABELS, CRL_LABEL)

# OpenSSL takes a BEGIN that starts a line. A byte order mark may stand before it, but only at the
# start of the file or right after a block. The literal comes first, which makes a search quick.
_BLOCK = (
    rb"-----BEGIN (?:(?<![^\n].{11})|(?<=\A\xef\xbb\xbf.{11})"
    rb"|(?<=-\n\xef\xbb\xbf.{11})|(?<=-\r\n\xef\xbb\xbf.{11}))"
    rb"(?P<label>[A-Z0-9 #.]{1,40})-----[^\n!-~]*\n"
    rb"(?P<body>(?:Proc-Type:.{1,40}\nDEK-Info:.{1,100}\n)?[^-]*)"
    rb"(?P<end>(?<=\n)-----END (?P=label)-----(?=[^\n!-~]*(?:\n|\Z)))?"
)
# A line that is no comment and has the start of DER, or a run of base64 that is no hex fingerprint.
_SKIPPED = (
    rb"(?m)^(?![ \t]*(?:#|;|//|REM\b)).*?"
    rb"(?:(?<![A-Za-z0-9+/])(?![0-9A-Fa-f]{60})[A-Za-z0-9+/]{60}|\x30\x82[\s\S]{0,2}\x30[\x81\x82])"
)
_KEY = rb"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----.*?(-----END [A-Z ]{1,40}-----|\Z)"
_NO_CA_LABELS = (b"KEY", b"PARAMETERS", b"REQUEST")


class Block(NamedTuple):
    label: str
    body: bytes
    text: bytes  # From its BEGIN to its END.
    start: int
    is_closed: bool

    @property
    def is_encrypted(self) -> bool:
        return self.label.startswith("ENCRYPTED") or self.body.startswith(b"Proc-Type")


def taken_from(data: bytes) -> Iterator[Block]:
    """The blocks that OpenSSL sees. It passes over all other text, an indented block included."""
    for match in re.finditer(_BLOCK, data):
        label, body, end = match.groups()
        yield Block(label.decode(), body, match[0], match.start(), bool(end))


def from_base64(digits: bytes) -> bytes:
    """Empty if it has anything but base64 and white space."""
    try:
        return base64.b64decode(digits.translate(None, b" \t\r\n"), validate=True)
    except ValueError:
        return b""


def line_at(data: bytes, position: int) -> int:
    return data.count(b"\n", 0, position) + 1


def first(data: bytes, suffix: str) -> Block | None:
    """OpenSSL takes a client's first certificate for the leaf, and uses its first private key."""
    return next((block for block in taken_from(data) if block.label.endswith(suffix)), None)


def decoded(data: bytes, labels: tuple[str, ...]) -> set[bytes]:
    """The DER of the blocks with one of these labels, without any trust settings."""
    found = set()
    for block in taken_from(data):
        if block.label in labels:
            der = from_base64(block.body)
            size = 4 + int.from_bytes(der[2:4], "big")  # Under 256 bytes, this cuts nothing.
            found.add(der[:size])
    return found


class Contents(NamedTuple):
    """What a context holds once it has loaded some PEM: DER, without any trust settings."""

    certificates: set[bytes]
    crls: set[bytes]


def contents_of(data: bytes) -> Contents:
    has_crls = CRL_LABEL.encode() in data  # Hardly any has, and this saves a second pass.
    crls = decoded(data, (CRL_LABEL,)) if has_crls else set()
    return Contents(decoded(data, CERTIFICATE_LABELS), crls)


def has_cas(data: bytes) -> bool:
    """Whether OpenSSL sees a certificate or a CRL in it."""
    return any(block.label in CA_LABELS for block in taken_from(data))


def is_plainly_split(data: bytes) -> bool:
    """Whether each BEGIN and END in it belongs to a whole block, so that any reader finds those."""
    count = sum(block.is_closed for block in taken_from(data))
    return count == data.count(b"-----BEGIN") == data.count(b"-----END")


def without_keys(data: bytes) -> bytes:
    return re.sub(_KEY, b"", data)


def first_skipped_line(data: bytes) -> int | None:
    """Where a bundle has what looks like a certificate outside every block that OpenSSL loads."""

    def blanked_if_loaded(block: re.Match[bytes]) -> bytes:
        is_loaded = block["label"].decode() in CA_LABELS or block["label"].endswith(_NO_CA_LABELS)
        return b"\n" * block[0].count(b"\n") if is_loaded else block[0]

    # Without its null bytes, UTF-16 reads as ASCII.
    rest = re.sub(_BLOCK, blanked_if_loaded, data).replace(b"\0", b"")
    found = re.search(_SKIPPED, rest)
    return None if found is None else line_at(rest, found.start())


def has_only_certificates(data: bytes) -> bool:
    """Whether it has PEM blocks, and none that could be a key, indented or not."""
    return 0 < data.count(b"-----BEGIN") == data.count(b"-----BEGIN CERTIFICATE-----")
