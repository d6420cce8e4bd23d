"""Undoes what happened to a whole file, and says what is wrong with one that cannot be used.

It converts the file's text encoding, one layer of base64, and DER or PKCS#7. Both bundles.py and
identities.py use it.
"""

from __future__ import annotations

import base64
import codecs
import json
import re

from . import blocks, der, loose

# Kinds of binary data. A kind that PEM can hold is named by its PEM label.
CERTIFICATE = "CERTIFICATE"
PKCS7 = "PKCS7"
PKCS12 = "PKCS12"
KEYSTORE = "JAVA KEYSTORE"

_SEQUENCE = (
    rb"(?s)\x30"  # The tag of a DER SEQUENCE.
    rb"(?:[\0-\x80]|\x81.|\x82..|\x83...|\x84....)"  # Its length, in one to five bytes.
    rb"(?=.{32})"  # Anything shorter is neither a certificate nor a key.
)
# How each kind starts. The first pattern that matches decides.
_STARTS = {
    # The signed part, which is a SEQUENCE too, and in it a version or a serial number.
    CERTIFICATE: _SEQUENCE + rb"\x30(?:[\x60-\x7f]|\x81.|\x82..)[\xa0\x02]",
    # The object identifier of "signed data".
    PKCS7: _SEQUENCE + rb"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02",
    # Version 3, and a SEQUENCE.
    PKCS12: _SEQUENCE + rb"\x02\x01\x03\x30",
    # Version 0 or 1, and the SEQUENCE that names the algorithm.
    "PRIVATE KEY": _SEQUENCE + rb"\x02\x01[\0\x01]\x30",
    # Version 0, and the INTEGER that is the modulus.
    "RSA PRIVATE KEY": _SEQUENCE + rb"\x02\x01\0\x02",
    # Version 1, and the OCTET STRING that is the key.
    "EC PRIVATE KEY": _SEQUENCE + rb"\x02\x01\x01\x04",
    # A SEQUENCE that starts with the object identifier of the encryption scheme.
    "ENCRYPTED PRIVATE KEY": _SEQUENCE + rb"\x30\x81?.\x06",
    # The magic numbers of JKS and JCEKS.
    KEYSTORE: rb"\xfe\xed\xfe\xed|\xce\xce\xce\xce",
}

_MAX_BLOCKS = 40_000  # More real certificates than that do not fit in 16 MiB.
_MAX_FRAGMENTS = 3 * _MAX_BLOCKS
BASE64_OF_BEGIN = b"LS0tLS1CRUdJT"
# A sign of a certificate or key, in the text that lies outside every whole block.
_FRAGMENT = re.compile(
    rb"-----(BEGIN|END) [A-Z0-9 ]{0,12}(CERT|CRL|PKCS7|PRIVATE KEY)"  # Part of a broken block.
    rb"|MI[A-I][A-Za-z0-9+/]{57}"  # DER in base64.
    rb"|\x30\x82[\s\S]{2}\x30[\x81\x82]"  # DER.
    rb"|" + BASE64_OF_BEGIN  # PEM in base64.
)

_END_LINE = rb"(\n-----END [^\n-]{1,40}-----) *"
_END_THEN_PEM = re.compile(_END_LINE + rb"(?=-----BEGIN|#)")
# What may follow an END without being the start of another file: white space, a quote, an escape,
# a closing bracket, a separator, a closing XML tag, or nothing.
_END_OF_A_VALUE = rb"""[\s"'`\\\])};,]|</|\Z"""
_END_THEN_TEXT = re.compile(_END_LINE + rb"(?!" + _END_OF_A_VALUE + rb")")
_BLANK_LINE_AFTER_A_LINE = re.compile(rb"\n[ \t\r]*\n")

# Why a file has no certificate, by what it has instead, in lower case.
_CAUSES = {
    b"private key-----": "it holds a private key and no certificate. Name the certificate's file",
    b"public key-----": "it holds a public key and no certificate. Name the certificate's file",
    b"request-----": "it holds a certificate request. Ask for the certificate itself",
    BASE64_OF_BEGIN.lower(): (
        "it has PEM in base64 among other text. Pass that value alone, encoded once"
    ),
    b"-----end": "it holds no certificate, only a truncated block. Copy it again, whole",
    b"begin certificate": "its BEGIN line does not have five plain dashes on each side. Mend them",
    b"<html": "it is an HTML page. Download the certificate itself, as PEM",
}
SAVE_AS_PEM = "Save just the certificates that you want, as plain PEM"


class Unreadable(Exception):
    """Its message gives the cause and the fix. It never quotes the data, which may be a key.

    In a command that it suggests, {file} stands for the path.
    """


def kind_of(data: bytes) -> str | None:
    """What binary data is, by its start. None for text."""
    for kind, start in _STARTS.items():
        if re.match(start, data):
            return kind
    return None


def decoded(data: bytes) -> bytes:
    """Binary data or UTF-8. Base64 is decoded once, so text that was encoded twice is refused."""
    data = _as_utf_8(data)
    inner = unwrapped_base64(data)
    if inner:
        data = inner
    data = _as_utf_8(data)
    require_few_blocks(data)
    return data


def require_few_blocks(data: bytes) -> None:
    if data.count(b"-----BEGIN") > _MAX_BLOCKS:
        raise Unreadable(f"it has over {_MAX_BLOCKS:,} PEM blocks. {SAVE_AS_PEM}")


def with_plain_lines(text: bytes) -> bytes:
    """The text with Unix line ends, and with the newlines that joined files lack.

    If a file has no final newline, `cat` puts the next file's first line right after its END. A
    BEGIN or a comment there always moves to a line of its own.

    Other text after an END may instead belong to a configuration file, which holds more
    certificates in another form. So it moves only if OpenSSL then sees every certificate.
    """
    text = _END_THEN_PEM.sub(rb"\1\n", loose.with_unix_line_ends(text))
    parted, added_newlines = _END_THEN_TEXT.subn(rb"\1\n", text)
    if added_newlines and blocks.first_skipped_line(parted) is None:
        return parted
    return text


def unwrapped_base64(data: bytes) -> bytes:
    """What `data` encodes, if all of it is base64 of PEM or of a known binary kind. Else empty."""
    if b"-----BEGIN" in data:
        return b""
    digits = data.strip().strip(b"\"'")
    digits = digits.replace(b"\\n", b"").translate(None, b" \t\r\n")
    digits = digits.replace(b"-", b"+").replace(b"_", b"/")  # URL-safe base64 has these two.
    missing_padding = b"=" * (-len(digits) % 4)
    inner = blocks.from_base64(digits + missing_padding)
    if kind_of(inner) or b"-----BEGIN" in _without_nulls(inner):
        return inner
    return b""


def _without_nulls(data: bytes) -> bytes:
    """Without their null bytes, UTF-16 and UTF-32 read as ASCII."""
    return data.replace(b"\0", b"")


def _as_utf_8(data: bytes) -> bytes:
    """Text as UTF-8 without a byte order mark. Binary data stays as it is."""
    if kind_of(data):
        return data
    encoding = json.detect_encoding(data)
    if encoding == "utf-8":
        text = data
    elif encoding == "utf-8-sig":
        text = data[len(codecs.BOM_UTF8) :]
    else:
        text = data.decode(encoding, "replace").encode()
    refuse_mixed_encodings(data, text)
    return text


def refuse_mixed_encodings(data: bytes, text: bytes) -> None:
    """Raises if `data` has blocks, in any encoding, that were lost when it was read as `text`."""
    if b"\0" not in data:
        return
    if text.count(b"-----BEGIN") != _without_nulls(data).count(b"-----BEGIN"):
        cause = "it mixes UTF-16 with other text, so a part of it is not PEM"
        raise Unreadable(f"{cause}. Save each part as UTF-8, and join them again")


def why_no_certificate(data: bytes) -> str:
    if not data or data.isspace():
        return "it is empty. Put the PEM certificate in it"
    lowered = data.lower()
    for sign, cause in _CAUSES.items():
        if sign in lowered:
            return cause
    return "it holds no certificate. Use PEM, which starts with -----BEGIN CERTIFICATE-----, or DER"


def refuse_block_comments(text: bytes) -> None:
    """OpenSSL would use a block inside /* */, and the file's author may not expect that."""
    for block in loose.blocks_in(text):
        if block.comment_start is not None and not block.is_in_line_comment:
            raise block_comment_error(text, block.comment_start)


def block_comment_error(text: bytes, position: int) -> Unreadable:
    line = blocks.line_at(text, position)
    return Unreadable(f"line {line} may open a comment around a PEM block. {SAVE_AS_PEM}")


def require_fragments_in_comments(rest: bytes, only_broken_blocks: bool = False) -> list[int]:
    """Raises for a fragment of a certificate or key, unless it is on a comment line.

    Returns where the fragments on comment lines are. `rest` is a text with its whole blocks left
    blank. With `only_broken_blocks`, DER and base64 do not count as fragments.
    """
    positions: list[int] = []
    comments = loose.LineComments(rest)
    for count, fragment in enumerate(_FRAGMENT.finditer(rest)):
        if count > _MAX_FRAGMENTS:
            raise Unreadable(f"it has over {_MAX_FRAGMENTS:,} parts of certificates. {SAVE_AS_PEM}")
        if only_broken_blocks and not _is_of_a_broken_block(fragment):
            continue
        if not comments.cover(fragment.start()):
            raise Unreadable(_why_fragment_is_refused(rest, fragment))
        positions.append(fragment.start())
    return positions


def _is_of_a_broken_block(fragment: re.Match[bytes]) -> bool:
    return fragment[0].startswith(b"-----")


def _why_fragment_is_refused(rest: bytes, fragment: re.Match[bytes]) -> str:
    line = blocks.line_at(rest, fragment.start())
    if _is_of_a_broken_block(fragment):
        cause = "is damaged or truncated, or has other characters among its base64"
        return f"the block at line {line} {cause}. Save it whole, as plain PEM"
    if fragment[0] == BASE64_OF_BEGIN:
        return f"line {line} has PEM in base64 among other text. Decode it, or remove it"
    return f"line {line} has a certificate or key that is not PEM. Convert or remove it"


def is_intact(block: blocks.Block) -> bool:
    """Whether OpenSSL finds its base64. It takes all lines before a blank one for headers."""
    if not block.is_closed:
        return False
    return block.has_headers or not _BLANK_LINE_AFTER_A_LINE.search(block.body)


def pem_of(label: str, data: bytes) -> bytes:
    return loose.pem_block(label, base64.b64encode(data))


def with_pkcs7_opened(pem: bytes) -> bytes:
    """The text with each PKCS#7 block replaced by the certificates in it.

    A block is judged by its data, since Windows' CAs label their PKCS#7 as CERTIFICATE.
    """
    pieces = []
    position = 0
    for block in blocks.taken_from(pem):
        data = blocks.from_base64(block.body)
        if block.is_closed and kind_of(data) == PKCS7:
            pieces.append(pem[position : block.start])
            pieces.append(from_der(data))
            position = block.start + len(block.text)
    pieces.append(pem[position:])
    return b"".join(pieces)


def from_der(data: bytes, may_be_pkcs7: bool = True) -> bytes:
    """PEM for DER certificates, keys and PKCS#7 chains that follow each other."""
    pieces: list[bytes] = []
    position = 0
    try:
        for element in der.elements(data):
            if len(pieces) > _MAX_BLOCKS:
                raise ValueError("too many elements")
            pieces.append(_element_as_pem(element, may_be_pkcs7))
            position += len(element.whole)
    except ValueError:
        raise Unreadable(_why_not_der(data, position)) from None
    return b"".join(pieces)


def _element_as_pem(element: der.Element, may_be_pkcs7: bool) -> bytes:
    kind = kind_of(element.whole)
    if kind is None:
        raise ValueError("neither a certificate nor a key")
    if kind != PKCS7:
        return pem_of(kind, element.whole)
    if not may_be_pkcs7:
        raise ValueError("PKCS#7 inside PKCS#7")
    return _from_pkcs7(element)


def _why_not_der(data: bytes, position: int) -> str:
    """`position` is where the first element starts that could not be converted."""
    if position == 0 or kind_of(data[position:]) in (CERTIFICATE, PKCS7):
        return "its DER is damaged or truncated. Export it again"
    if b"-----BEGIN" in data[position:]:
        fix = "Convert the DER file with openssl x509 -inform DER, and join the PEM files"
        return f"it has DER, and then PEM text from byte {position} on. {fix}"
    fix = f"If the certificate is all that you need: head -c {position} {{file}} > cut.der"
    return f"from byte {position} on, it is damaged or is no certificate. {fix}"


def _from_pkcs7(element: der.Element) -> bytes:
    """A chain is "signed data" (RFC 5652, 5.1) with certificates, but no CRL and no signer."""
    _content_type, signed_data = der.children(element.whole, 2)
    fields = der.children(signed_data.content, 6)
    _version, _digests, _message, certificates, *crls_and_signers = fields
    # An empty field of open length still has the null bytes of its end marker.
    if any(field.content.strip(b"\0") for field in crls_and_signers):
        raise Unreadable(
            f"its PKCS#7 data is a signed message, or has a revocation list. {SAVE_AS_PEM}"
        )
    return from_der(certificates.content, may_be_pkcs7=False)


def require_whole(text: bytes, block: blocks.Block | loose.Block) -> None:
    """Raises with the line of a damaged block. OpenSSL does not say where a file is damaged."""
    if not _is_whole(block):
        place = f"the {block.label} block at line {blocks.line_at(text, block.start)}"
        raise Unreadable(f"{place} is damaged or truncated. Copy it again, whole")


def _is_whole(block: blocks.Block | loose.Block) -> bool:
    if not block.is_closed:
        return False
    if block.has_headers:  # The body of an old-style encrypted key is no DER, so we cannot tell.
        return True
    digit_count = len(block.body.translate(None, b" \t\r\n"))
    if digit_count % 4 != 0:
        return False
    try:
        return bool(der.children(blocks.from_base64(block.body), 1))
    except ValueError:
        return False
