"""Undoes what happened to a whole file, which leaves PEM for OpenSSL to read.

That is its text encoding, one layer of base64, DER or PKCS#7, or white space that was damaged in
the same way throughout. Nothing here picks certificates out of other text, or decides what is a
comment: a file that would need that is refused.
"""

from __future__ import annotations

import base64
import json
import re
import textwrap
from contextlib import suppress

from . import blocks, der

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
# A block with any white space in place of its line ends.
_LOOSE_BLOCK = re.compile(
    r"-----BEGIN (?P<label>[A-Z0-9 #.]{1,40})-----(?=(?P<space>\s*))"
    r"(?:\s*Proc-Type: ?4,ENCRYPTED\s*DEK-Info: ?(?P<cipher>[\w-]{1,40},[0-9A-Fa-f]{16,32}))?"
    r"(?P<body>[A-Za-z0-9+/=\s]*)-----END (?P=label)-----"
)
_GLUED = re.compile(r"(?m)^(-----END [^\n-]{1,40}-----) *(?=-----BEGIN|#)")
# The name before a value in JSON, in a .env file or in YAML.
_NAME = re.compile(r'\A(\{\s*"[^"]*"\s*:|(export )?[\w.-]+(=|:( *\|[+-]?\n)?))')
_AMONG_OTHER_TEXT = re.compile(r"""(?m)^(?! *#).*?(["']|.-----BEGIN)""")
_BLOCK_COMMENT = re.compile(r"(?m)^(?! *#).*?(/\*|<!--|<#)")
_FIX = "Save just the certificates that you want, as plain PEM"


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
    return _as_utf_8(from_base64(data) or data)


def from_base64(data: bytes) -> bytes:
    """Empty unless the whole of it is base64, of PEM or of a binary form that we know."""
    digits = data.strip().strip(b"\"'").replace(b"\\n", b"").translate(None, b" \t\r\n")
    digits = digits.replace(b"-", b"+").replace(b"_", b"/")  # As in URLs.
    inner = blocks.from_base64(digits + b"=" * (-len(digits) % 4))
    return inner if kind_of(inner) or b"-----BEGIN" in inner.replace(b"\0", b"") else b""


def _as_utf_8(data: bytes) -> bytes:
    if kind_of(data):
        return data
    text = data.decode(json.detect_encoding(data), "replace")
    if text.count("-----BEGIN") != data.replace(b"\0", b"").count(b"-----BEGIN"):
        raise Unreadable("it mixes UTF-16 with other text. Save all of it as UTF-8")
    return text.encode()


def to_pem(data: bytes) -> bytes:
    """`data` has been through `decoded`."""
    if kind_of(data):
        return _from_der(data, may_be_pkcs7=True)
    text = re.sub(r"\r\r\n|\r\n?", "\n", data.decode())
    # OpenSSL would trust a block inside such a comment, and its owner may not expect that.
    _refuse_any(_BLOCK_COMMENT, text, "may open a comment")
    text = _unglued(text)
    if not any(map(is_intact, blocks.taken_from(text.encode()))):
        text = _with_line_ends(_unglued(_only_value(text)))
    return with_pkcs7_opened(text.encode())


def is_intact(block: blocks.Block) -> bool:
    return block.is_closed and not block.body.startswith((b"\n", b"\r"))


def _unglued(text: str) -> str:
    """Without the indentation that all its lines have, and with a newline after each block."""
    return _GLUED.sub("\\1\n", textwrap.dedent(text))


def _only_value(text: str) -> str:
    """Without its name and quotes, if the whole text is one value, and with real newlines."""
    value = textwrap.dedent(_NAME.sub("", text.lstrip("\n"))).strip().rstrip("}").strip()
    if value.startswith(("#", ";", "//", "REM")):  # That may comment out the whole line.
        return value
    for quote in "\"'":
        if value[:1] == value[-1:] == quote and value.replace("\\" + quote, "").count(quote) == 2:
            value = value[1:-1]
    if "\n" in value:
        return value
    return re.sub(r"(\\\\?r)?\\\\?n", "\n", value).replace("\\/", "/")


def _with_line_ends(text: str) -> str:
    """Blocks are laid out anew only if all are spaced alike, and the file has nothing else."""
    found, rest = loose_blocks(text)
    if not rest.strip() and len({block["space"] for block in _LOOSE_BLOCK.finditer(text)}) == 1:
        return found
    if "-----BEGIN" in text:
        _refuse_any(_AMONG_OTHER_TEXT, text, "has a quote, or something before BEGIN")
    return text


def _refuse_any(pattern: re.Pattern[str], text: str, cause: str) -> None:
    if found := pattern.search(text):
        line = text.count("\n", 0, found.start()) + 1
        doubt = "so it is unclear which certificates are meant"
        raise Unreadable(f"line {line} {cause}, {doubt}. {_FIX}")


def loose_blocks(text: str) -> tuple[str, str]:
    """Its blocks as plain PEM, however they were spaced, and the text with those left blank."""
    found = []
    for block in _LOOSE_BLOCK.finditer(text):
        headers = block["cipher"] and f"Proc-Type: 4,ENCRYPTED\nDEK-Info: {block['cipher']}\n\n"
        found.append(_laid_out(block["label"], re.sub(r"\s+", "", block["body"]), headers or ""))
    return "".join(found), _LOOSE_BLOCK.sub(lambda block: "\n" * block[0].count("\n"), text)


def _laid_out(label: str, digits: str, headers: str = "") -> str:
    lines = "\n".join(re.findall(".{1,64}", digits))
    return f"-----BEGIN {label}-----\n{headers}{lines}\n-----END {label}-----\n"


def pem_of(label: str, data: bytes) -> bytes:
    return _laid_out(label, base64.b64encode(data).decode()).encode()


def with_pkcs7_opened(pem: bytes) -> bytes:
    """Whatever a block's label says: Windows' CAs put PKCS#7 under CERTIFICATE."""
    pieces, position = [], 0
    for block in blocks.taken_from(pem):
        data = blocks.from_base64(block.body)
        if block.is_closed and kind_of(data) == PKCS7:
            pieces += [pem[position : block.start], _from_der(data, may_be_pkcs7=True)]
            position = block.start + len(block.text)
    return b"".join([*pieces, pem[position:]])


def _from_der(data: bytes, may_be_pkcs7: bool) -> bytes:
    found = []
    try:
        for element in der.elements(data):
            kind = kind_of(element.whole)
            if kind is None or (kind == PKCS7 and not may_be_pkcs7):
                raise ValueError("neither a certificate nor a key")
            found.append(_from_pkcs7(element) if kind == PKCS7 else pem_of(kind, element.whole))
    except ValueError:
        raise Unreadable("its DER is damaged or truncated. Export it again") from None
    return b"".join(found)


def _from_pkcs7(element: der.Element) -> bytes:
    """RFC 5652, 5.1. A chain is signed data with certificates, but no CRL and no signer."""
    _, wrapper = der.children(element.whole, 2)
    _, _, _, certificates, *rest = der.children(wrapper.content, 6)
    if any(field.content.strip(b"\0") for field in rest):
        raise Unreadable(f"its PKCS#7 data is a signed message, or has a revocation list. {_FIX}")
    return _from_der(certificates.content, may_be_pkcs7=False)


def require_whole(pem: bytes, block: blocks.Block) -> None:
    """OpenSSL does not say where a file is damaged."""
    data = blocks.from_base64(block.body)
    with suppress(ValueError):  # An encrypted key of the old kind has headers, and is no DER.
        if block.is_closed and (block.body.startswith(b"Proc-Type") or der.children(data, 1)):
            return
    place = f"the {block.label} block at line {blocks.line_at(pem, block.start)}"
    raise Unreadable(f"{place} is damaged or truncated. Copy it again, whole")
