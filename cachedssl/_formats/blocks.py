"""Finds the PEM blocks that OpenSSL's file reader sees. loose.py finds those that it misses too.

Each pattern takes linear time, since a file may hold 16 MiB of anything.
"""

from __future__ import annotations

import base64
import re
from typing import Iterator, NamedTuple

CERTIFICATE_LABELS = ("CERTIFICATE", "X509 CERTIFICATE", "TRUSTED CERTIFICATE")
CRL_LABEL = "X509 CRL"
CA_LABELS = (*CERTIFICATE_LABELS, CRL_LABEL)
# How the labels end of blocks that are known to hold neither a certificate nor a CRL.
NON_CA_LABEL_ENDINGS = ("KEY", "PARAMETERS", "REQUEST")

# OpenSSL sees a BEGIN only at the start of a line, or after a byte order mark in a few places.
# A search is quick if its pattern starts with a literal. So this one matches "-----BEGIN " first,
# and then looks back past those 11 bytes.
_BEGIN = (
    rb"-----BEGIN (?:"
    rb"(?<![^\n].{11})"  # At the start of a line.
    rb"|(?<=\A\xef\xbb\xbf.{11})"  # After a byte order mark that starts the file.
    rb"|(?<=-\n\xef\xbb\xbf.{11})"  # After one that follows the END line of another block.
    rb"|(?<=-\r\n\xef\xbb\xbf.{11})"  # The same, with Windows' line ends.
    rb")"
)
_BLOCK = _BEGIN + (
    rb"(?P<label>[A-Z0-9 #.]{1,40})-----"
    rb"[^\n!-~]*\n"  # The rest of the line has no visible ASCII.
    rb"(?P<body>"
    rb"(?:Proc-Type:.{1,40}\nDEK-Info:.{1,100}\n)?"  # The headers of an old-style encrypted key.
    rb"[^-]*"  # Base64 has no dash.
    rb")"
    rb"(?P<end>"
    rb"(?<=\n)-----END (?P=label)-----"  # It starts a line, and repeats the label.
    rb"(?=[^\n!-~]*(?:\n|\Z))"  # The rest of that line has no visible ASCII either.
    rb")?"  # A block without a proper END matches too.
)
_LINE_LIKE_A_CERTIFICATE = (
    rb"(?m)^(?![ \t]*(?:#|;|//|REM\b))"  # A line that is no comment,
    rb".*?(?:"  # and that has somewhere:
    rb"(?<![A-Za-z0-9+/])(?![0-9A-Fa-f]{60})[A-Za-z0-9+/]{60}"  # base64, but no hex fingerprint,
    rb"|\x30\x82[\s\S]{0,2}\x30[\x81\x82]"  # or the start of DER, less any null bytes.
    rb")"
)
_PRIVATE_KEY = (
    rb"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----"
    rb".*?(-----END [A-Z ]{1,40}-----|\Z)"  # A key that was cut short runs to the end of the data.
)


class Block(NamedTuple):
    label: str
    body: bytes
    text: bytes  # From its BEGIN to its END.
    start: int
    is_closed: bool  # Whether it has an END that OpenSSL accepts.

    @property
    def has_headers(self) -> bool:
        """An old-style encrypted key names its cipher in headers, before its base64."""
        return self.body.startswith(b"Proc-Type")

    @property
    def is_encrypted(self) -> bool:
        return self.label.startswith("ENCRYPTED") or self.has_headers


def taken_from(data: bytes) -> Iterator[Block]:
    """The blocks that OpenSSL sees. It passes over all other text, an indented block included."""
    for match in re.finditer(_BLOCK, data):
        label, body, end = match.groups()
        yield Block(label.decode(), body, match[0], match.start(), is_closed=bool(end))


def from_base64(digits: bytes) -> bytes:
    """The decoded data. It is empty if `digits` has anything but base64 and white space."""
    try:
        return base64.b64decode(digits.translate(None, b" \t\r\n"), validate=True)
    except ValueError:
        return b""


def line_at(data: bytes, position: int) -> int:
    return data.count(b"\n", 0, position) + 1


def first(data: bytes, suffix: str) -> Block | None:
    """The first block whose label ends with `suffix`.

    OpenSSL takes a client's first certificate for the leaf, and uses its first private key.
    """
    for block in taken_from(data):
        if block.label.endswith(suffix):
            return block
    return None


def der_of(data: bytes, labels: tuple[str, ...]) -> set[bytes]:
    """The DER of the blocks with one of these labels, without any trust settings."""
    found = set()
    for block in taken_from(data):
        if block.label in labels:
            found.add(_without_trust_settings(from_base64(block.body)))
    return found


def _without_trust_settings(der: bytes) -> bytes:
    """Trust settings follow the certificate, so this cuts the data where the certificate ends.

    From 256 bytes on, a certificate has a header of four bytes, of which the last two give its
    length. In a shorter one those two read as a length that is far too large, so nothing is cut.
    """
    content_size = int.from_bytes(der[2:4], "big")
    return der[: 4 + content_size]


class Contents(NamedTuple):
    """What a context holds once it has loaded some PEM: DER, without any trust settings."""

    certificates: set[bytes]
    crls: set[bytes]


def contents_of(data: bytes) -> Contents:
    crls: set[bytes] = set()
    if CRL_LABEL.encode() in data:  # Hardly any bundle has a CRL, so this saves a second pass.
        crls = der_of(data, (CRL_LABEL,))
    return Contents(der_of(data, CERTIFICATE_LABELS), crls)


def has_cas(data: bytes) -> bool:
    """Whether OpenSSL sees a certificate or a CRL in it."""
    return any(block.label in CA_LABELS for block in taken_from(data))


def is_plainly_split(data: bytes) -> bool:
    """Whether each BEGIN and END belongs to a whole block, so that all readers find the same."""
    whole_blocks = sum(block.is_closed for block in taken_from(data))
    return whole_blocks == data.count(b"-----BEGIN") == data.count(b"-----END")


def without_keys(data: bytes) -> bytes:
    return re.sub(_PRIVATE_KEY, b"", data)


def first_skipped_line(data: bytes) -> int | None:
    """The number of the first line that looks like a certificate, but that OpenSSL passes over."""
    rest = re.sub(_BLOCK, _blanked_if_label_is_known, data)
    rest = rest.replace(b"\0", b"")  # Without its null bytes, UTF-16 reads as ASCII.
    found = re.search(_LINE_LIKE_A_CERTIFICATE, rest)
    if found is None:
        return None
    return line_at(rest, found.start())


def _blanked_if_label_is_known(block: re.Match[bytes]) -> bytes:
    """Its newlines stay, for the line numbers. A block with another label may be a certificate."""
    label = block["label"].decode()
    if label in CA_LABELS or label.endswith(NON_CA_LABEL_ENDINGS):
        return b"\n" * block[0].count(b"\n")
    return block[0]


def has_only_certificates(data: bytes) -> bool:
    """Whether it has PEM blocks, and none that could be a key, indented or not."""
    block_count = data.count(b"-----BEGIN")
    return block_count > 0 and block_count == data.count(b"-----BEGIN CERTIFICATE-----")
