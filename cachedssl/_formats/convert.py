"""Undoes what happened to a whole file, and says what is wrong with one that cannot be used.

That is its text encoding, one layer of base64, and DER or PKCS#7. CA files and identities share it.
"""

from __future__ import annotations

import base64
import codecs
import json
import re
from contextlib import suppress

from . import blocks, der, loose

CERTIFICATE, PKCS7, PKCS12, KEYSTORE = "CERTIFICATE", "PKCS7", "PKCS12", "JAVA KEYSTORE"

_SEQUENCE = rb"(?s)\x30(?:[\0-\x80]|\x81.|\x82..|\x83...|\x84....)(?=.{32})"
_STARTS = {
    CERTIFICATE: _SEQUENCE + rb"\x30(?:[\x60-\x7f]|\x81.|\x82..)[\xa0\x02]",
    PKCS7: _SEQUENCE + rb"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02",
    PKCS12: _SEQUENCE + rb"\x02\x01\x03\x30",
    "PRIVATE KEY": _SEQUENCE + rb"\x02\x01[\0\x01]\x30",
    "RSA PRIVATE KEY": _SEQUENCE + rb"\x02\x01\0\x02",
    "EC PRIVATE KEY": _SEQUENCE + rb"\x02\x01\x01\x04",
    "ENCRYPTED PRIVATE KEY": _SEQUENCE + rb"\x30\x81?.\x06",
    KEYSTORE: rb"\xfe\xed\xfe\xed|\xce\xce\xce\xce",
}
_MAX_BLOCKS = 40_000  # More real certificates than that do not fit in 16 MiB.
_MAX_REMAINS = 3 * _MAX_BLOCKS
BASE64_OF_BEGIN = b"LS0tLS1CRUdJT"
# What is left of a certificate outside every whole block: a marker, DER, or base64 of DER or PEM.
_REMAINS = re.compile(
    rb"-----(BEGIN|END) [A-Z0-9 ]{0,12}(CERT|CRL|PKCS7|PRIVATE KEY)|MI[A-I][A-Za-z0-9+/]{57}|"
    rb"\x30\x82[\s\S]{2}\x30[\x81\x82]|" + BASE64_OF_BEGIN
)
_END_LINE = rb"(\n-----END [^\n-]{1,40}-----) *"
_END_THEN_PEM = re.compile(_END_LINE + rb"(?=-----BEGIN|#)")
_END_THEN_TEXT = re.compile(_END_LINE + rb"""(?![\s"'`\\\])};,]|</|\Z)""")
_LATE_BLANK_LINE = re.compile(rb"\n[ \t\r]*\n")
# Why a file has no certificate, by what it has instead.
_CAUSES = {
    b"private key-----": "it holds a private key and no certificate. Name the certificate's file",
    b"public key-----": "it holds a public key and no certificate. Name the certificate's file",
    b"request-----": "it holds a certificate request. Ask for the certificate itself",
    BASE64_OF_BEGIN.lower(): "it has PEM in base64 among other text. "
    "Pass that value alone, encoded once",
    b"-----end": "it holds no certificate, only a truncated block. Copy it again, whole",
    b"begin certificate": "its BEGIN line does not have five plain dashes on each side. Mend them",
    b"<html": "it is an HTML page. Download the certificate itself, as PEM",
}
SAVE_AS_PEM = "Save just the certificates that you want, as plain PEM"


class Unreadable(Exception):
    """The cause and the fix. It never quotes the data, which may be a key.

    In a command that it suggests, {file} stands for the path.
    """


def kind_of(data: bytes) -> str | None:
    """What binary data is, by its start. None for text."""
    return next((kind for kind, start in _STARTS.items() if re.match(start, data)), None)


def decoded(data: bytes) -> bytes:
    """Binary data or UTF-8. Base64 is decoded once, so text that was encoded twice is refused."""
    data = _as_utf_8(data)
    data = _as_utf_8(from_base64(data) or data)
    require_few_blocks(data)
    return data


def require_few_blocks(data: bytes) -> None:
    if data.count(b"-----BEGIN") > _MAX_BLOCKS:
        raise Unreadable(f"it has over {_MAX_BLOCKS:,} PEM blocks. {SAVE_AS_PEM}")


def with_plain_lines(text: bytes) -> bytes:
    """With Unix line ends, and one after each END that `cat` has joined to another file.

    An END may also be followed by the end of a value, beside which there are others in another
    form. So before other text than a block or a comment, it is parted only if OpenSSL then sees
    every certificate.
    """
    text = _END_THEN_PEM.sub(rb"\1\n", loose.with_unix_line_ends(text))
    parted, count = _END_THEN_TEXT.subn(rb"\1\n", text)
    return parted if count and blocks.first_skipped_line(parted) is None else text


def from_base64(data: bytes) -> bytes:
    """Empty unless the whole of it is base64, of PEM or of a binary form that we know."""
    if b"-----BEGIN" in data:
        return b""
    digits = data.strip().strip(b"\"'").replace(b"\\n", b"").translate(None, b" \t\r\n")
    digits = digits.replace(b"-", b"+").replace(b"_", b"/")  # As in URLs.
    inner = blocks.from_base64(digits + b"=" * (-len(digits) % 4))
    return inner if kind_of(inner) or b"-----BEGIN" in inner.replace(b"\0", b"") else b""


def _as_utf_8(data: bytes) -> bytes:
    if kind_of(data):
        return data
    encoding = json.detect_encoding(data)
    if encoding.startswith("utf-8"):
        text = data[len(codecs.BOM_UTF8) :] if encoding == "utf-8-sig" else data
    else:
        text = data.decode(encoding, "replace").encode()
    refuse_mixed_encodings(data, text)
    return text


def refuse_mixed_encodings(data: bytes, text: bytes) -> None:
    """Without its null bytes, UTF-16 reads as ASCII. So `text` must have all of those blocks."""
    if b"\0" in data and text.count(b"-----BEGIN") != data.replace(b"\0", b"").count(b"-----BEGIN"):
        cause = "it mixes UTF-16 with other text, so a part of it is not PEM"
        raise Unreadable(f"{cause}. Save each part as UTF-8, and join them again")


def why_no_certificate(data: bytes) -> str:
    if not data or data.isspace():
        return "it is empty. Put the PEM certificate in it"
    lowered = data.lower()
    for text, cause in _CAUSES.items():
        if text in lowered:
            return cause
    return "it holds no certificate. Use PEM, which starts with -----BEGIN CERTIFICATE-----, or DER"


def refuse_block_comments(text: bytes) -> None:
    """OpenSSL would use a block inside /* */, and its owner may not expect that."""
    for block in loose.blocks_in(text):
        if block.comment_start is not None and not block.is_in_line_comment:
            raise block_comment(text, block.comment_start)


def block_comment(text: bytes, position: int) -> Unreadable:
    line = blocks.line_at(text, position)
    return Unreadable(f"line {line} may open a comment around a PEM block. {SAVE_AS_PEM}")


def commented_remains(rest: bytes, may_have_base64: bool = False) -> list[int]:
    """Where comment lines have parts of a certificate. For a part anywhere else, it raises.

    `rest` is a text with its whole blocks left blank.
    """
    positions: list[int] = []
    lines = loose.CommentLines(rest)
    for count, match in enumerate(_REMAINS.finditer(rest)):
        if count > _MAX_REMAINS:
            raise Unreadable(f"it has over {_MAX_REMAINS:,} parts of certificates. {SAVE_AS_PEM}")
        if may_have_base64 and not match[0].startswith(b"-"):
            continue
        if not lines.has(match.start()):
            raise Unreadable(_what_remains(rest, match))
        positions.append(match.start())
    return positions


def _what_remains(rest: bytes, match: re.Match[bytes]) -> str:
    line = blocks.line_at(rest, match.start())
    if match[0].startswith(b"-"):
        cause = "is damaged or truncated, or has other characters among its base64"
        return f"the block at line {line} {cause}. Save it whole, as plain PEM"
    if match[0] == BASE64_OF_BEGIN:
        return f"line {line} has PEM in base64 among other text. Decode it, or remove it"
    return f"line {line} has a certificate or key that is not PEM. Convert or remove it"


def is_intact(block: blocks.Block) -> bool:
    """To OpenSSL, what comes before a blank line is a header."""
    has_headers = block.body.startswith(b"Proc-Type")
    return block.is_closed and (has_headers or not _LATE_BLANK_LINE.search(block.body))


def pem_of(label: str, data: bytes) -> bytes:
    return loose.laid_out(label, base64.b64encode(data))


def with_pkcs7_opened(pem: bytes) -> bytes:
    """Whatever a block's label says: Windows' CAs put PKCS#7 under CERTIFICATE."""
    pieces, position = [], 0
    for block in blocks.taken_from(pem):
        data = blocks.from_base64(block.body)
        if block.is_closed and kind_of(data) == PKCS7:
            pieces += [pem[position : block.start], from_der(data)]
            position = block.start + len(block.text)
    return b"".join([*pieces, pem[position:]])


def from_der(data: bytes, may_be_pkcs7: bool = True) -> bytes:
    found: list[bytes] = []
    position = 0
    try:
        for element in der.elements(data):
            kind = kind_of(element.whole)
            if kind is None or (kind == PKCS7 and not may_be_pkcs7) or len(found) > _MAX_BLOCKS:
                raise ValueError("neither a certificate nor a key")
            found.append(_from_pkcs7(element) if kind == PKCS7 else pem_of(kind, element.whole))
            position += len(element.whole)
    except ValueError:
        raise Unreadable(_why_not_der(data, position)) from None
    return b"".join(found)


def _why_not_der(data: bytes, position: int) -> str:
    if position == 0 or kind_of(data[position:]) in (CERTIFICATE, PKCS7):
        return "its DER is damaged or truncated. Export it again"
    if b"-----BEGIN" in data[position:]:
        fix = "Convert the DER file with openssl x509 -inform DER, and join the PEM files"
        return f"it has DER, and then PEM text from byte {position} on. {fix}"
    fix = f"If the certificate is all that you need: head -c {position} {{file}} > cut.der"
    return f"from byte {position} on, it is damaged or is no certificate. {fix}"


def _from_pkcs7(element: der.Element) -> bytes:
    """RFC 5652, 5.1. A chain is signed data with certificates, but no CRL and no signer."""
    _, wrapper = der.children(element.whole, 2)
    _, _, _, certificates, *rest = der.children(wrapper.content, 6)
    if any(field.content.strip(b"\0") for field in rest):
        raise Unreadable(
            f"its PKCS#7 data is a signed message, or has a revocation list. {SAVE_AS_PEM}"
        )
    return from_der(certificates.content, may_be_pkcs7=False)


def require_whole(text: bytes, block: blocks.Block | loose.Block) -> None:
    """OpenSSL does not say where a file is damaged."""
    if isinstance(block, loose.Block):
        is_closed = True
        has_headers = block.cipher is not None
    else:
        is_closed = block.is_closed
        has_headers = block.body.startswith(b"Proc-Type")
    has_whole_digits = len(block.body.translate(None, b" \t\r\n")) % 4 == 0
    data = blocks.from_base64(block.body) if has_whole_digits else b""
    with suppress(ValueError):  # An encrypted key of the old kind has headers, and is no DER.
        if is_closed and (has_headers or der.children(data, 1)):
            return
    place = f"the {block.label} block at line {blocks.line_at(text, block.start)}"
    raise Unreadable(f"{place} is damaged or truncated. Copy it again, whole")
