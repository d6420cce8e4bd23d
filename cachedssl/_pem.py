"""Finds certificates in bytes that OpenSSL would not take, or names what the bytes are."""

from __future__ import annotations

import base64
import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

_CERTIFICATE_LABELS = ("CERTIFICATE", "X509 CERTIFICATE")
_RESTRICTION_LABELS = ("TRUSTED CERTIFICATE", "X509 CRL")

_MARKER = re.compile(r"-----(BEGIN|END) ([A-Z0-9 #]{1,40})-----")
_COMMENT = re.compile(r"#|;|//|<!--|/\*|\bREM\b")
_BLOCK_COMMENT = re.compile(
    r"^[ \t]*(/\*.*?(\*/|\Z)|<!--.*?(-->|\Z)|<#.*?(#>|\Z))", re.DOTALL | re.MULTILINE
)
# What may stand before BEGIN: indentation, or the start of a value in YAML, JSON or a .env file.
_HARMLESS_LEAD = re.compile(r"""(.*[\["']|(export )?[\w.-]+=|)""")
_KEY_LEAD = re.compile(r"[\w.-]+:")
_ESCAPED_SPACE = re.compile(r"\\\\?[nrt]")
# A certificate's two opening headers, its version, and enough to hold its serial number.
_DER_CERTIFICATE = re.compile(rb"\x30\x82..\x30(\x81.|\x82..)(\xa0\x03|\x02).{24}", re.DOTALL)

_PKCS7 = (
    "it is a PKCS#7 file. Convert it: openssl pkcs7 -inform {} -print_certs -in FILE -out ca.pem"
)
_PKCS12 = "it is a PKCS#12 file. Convert it: openssl pkcs12 -in FILE -out converted.pem {}"
_PRIVATE_KEY = "it holds a private key and no certificate. Name the certificate's file instead"


class Unreadable(Exception):
    """The cause and the fix. It never quotes the data, which may be a key."""


class Block(NamedTuple):
    label: str
    line: int
    body: str
    fault: str | None = None


def certificates(data: bytes) -> list[tuple[str, bytes]]:
    """Every certificate in `data`, as (where it is, its DER), with nothing left out silently."""
    if _is_der(data):
        return _split_der(data)
    text = _decode(data)
    if text.lstrip().startswith("<"):
        raise Unreadable("it is an HTML or XML page. Download the certificate itself, as PEM")
    if text.count("-----BEGIN") != data.replace(b"\0", b"").count(b"-----BEGIN"):
        raise Unreadable("it mixes UTF-16 with other text. Save all of it as UTF-8")
    if _DER_CERTIFICATE.search(data):
        raise Unreadable(
            "it mixes text and DER. Convert the DER part: openssl x509 -inform DER -in FILE"
        )
    blocks = list(_blocks(text))
    found = [(f"line {block.line}", der) for block in blocks if (der := _certificate(block))]
    if not found:
        raise Unreadable(_why_none(text, blocks))
    return found


def meant_certificates(data: bytes) -> set[bytes]:
    """The certificates that a person would say `data` holds, whatever their encoding."""
    found = {match.group() for match in _DER_CERTIFICATE.finditer(data)}  # Enough to count them.
    for block in _blocks(data.replace(b"\0", b"").decode("ascii", "ignore")):
        if block.label.endswith("CERTIFICATE"):
            found.add(_first_element(_unbase64(block.body)))
    return found - {b""}


def why_no_identity(data: bytes, label: str) -> str | None:
    """Why a client's file has no `label` block that OpenSSL can read, if it has none."""
    if _is_der(data):
        return _container(data, pkcs12_flag="-nodes") or (
            "it is DER. Convert it: openssl x509 (or pkey) -inform DER -in FILE -out converted.pem"
        )
    blocks = [block for block in _blocks(data.decode("latin-1")) if block.label.endswith(label)]
    if not blocks:
        return f"it holds no PEM {label.lower()}. Pass cert=(certificate file, key file), both PEM"
    return blocks[0].fault


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    else:
        encoding = "utf-8"
    return data.decode(encoding, "replace").replace("\ufeff", "")


def _blocks(text: str) -> Iterator[Block]:
    """The blocks that are not commented out."""
    opened: Block | None = None
    body: list[str] = []
    in_comment = False
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = _BLOCK_COMMENT.sub(lambda comment: "\n" * comment.group().count("\n"), text)
    for number, line in enumerate(text.split("\n"), 1):
        if "-----" not in line:
            if opened:
                body.append(line)
            continue
        position, after_comment = 0, False
        is_comment = _COMMENT.match(line.lstrip())
        for marker in _MARKER.finditer(line):
            before, position = line[position : marker.start()], marker.end()
            kind, label = marker.groups()
            if opened:
                closes = (kind, label) == ("END", opened.label)
                body.append(before)
                yield opened._replace(body="".join(body)) if closes else _truncated(opened)
                opened = None
                if closes:
                    continue
            if is_comment or _COMMENT.search(_lead(before)):
                in_comment, after_comment = kind == "BEGIN", True
            elif kind == "BEGIN":
                is_clear = not after_comment and _is_harmless(_lead(before), line, position)
                fault = f"line {number} has other text before BEGIN. Give BEGIN a line to itself"
                opened, body = Block(label, number, "", None if is_clear else fault), []
                in_comment = False
            elif in_comment:
                in_comment = False
            else:
                yield _truncated(Block(label, number, ""))
        if opened:
            body.append(line[position:])
    if opened:
        yield _truncated(opened)


def _lead(before: str) -> str:
    return before.rpartition("\\n")[2].strip()


def _is_harmless(lead: str, line: str, position: int) -> bool:
    if line.startswith("\\", position) and _KEY_LEAD.fullmatch(lead):
        return True
    return bool(_HARMLESS_LEAD.fullmatch(lead))


def _truncated(block: Block) -> Block:
    return block._replace(
        fault=f"the {block.label} block at line {block.line} is truncated. Copy it again, whole"
    )


def _certificate(block: Block) -> bytes | None:
    if block.fault:
        raise Unreadable(block.fault)
    if block.label in _RESTRICTION_LABELS:
        # load_verify_locations(cadata=) would drop it without a word.
        raise Unreadable(
            f"the {block.label} block at line {block.line} restricts trust, and only OpenSSL's "
            "file reader keeps that. Use a plain PEM file: UTF-8, unindented, one marker per line"
        )
    if block.label.startswith(("PKCS7", "PKCS #7", "CMS")):
        raise Unreadable(_PKCS7.format("PEM"))
    if block.label not in _CERTIFICATE_LABELS:
        return None
    der = _unbase64(block.body)
    if not der or _first_element(der) != der:
        raise Unreadable(f"the block at line {block.line} is damaged or truncated. Copy it again")
    return der


def _why_none(text: str, blocks: list[Block]) -> str:
    if not text.strip():
        return "it is empty. Put the CA's PEM certificate in it"
    if any(block.label.endswith("PRIVATE KEY") for block in blocks):
        return _PRIVATE_KEY
    if blocks:
        return f"it holds a {blocks[0].label} and no certificate. Ask for the CA's certificate"
    if _MARKER.search(text):
        return "every certificate in it is commented out. Uncomment one"
    return "it holds no certificate. Use PEM, which starts with -----BEGIN CERTIFICATE-----, or DER"


def _unbase64(body: str) -> bytes:
    digits = "".join(_ESCAPED_SPACE.sub("", body).split()).replace("\\/", "/")
    try:
        return base64.b64decode(digits, validate=True)
    except ValueError:
        return b""


def _is_der(data: bytes) -> bool:
    return data[:1] == b"\x30" and (b"\x80" <= data[1:2] <= b"\x84" or data[2:4] == b"\x02\x01")


def _header(der: bytes) -> tuple[int, int]:
    """The sizes of the first DER element's header and content."""
    if der[1] < 0x80:
        return 2, der[1]
    size = 2 + (der[1] & 0x7F)
    return size, int.from_bytes(der[2:size], "big")


def _first_element(der: bytes) -> bytes:
    """The SEQUENCE that `der` starts with, or nothing if it is not all there."""
    size = sum(_header(der)) if len(der) > 1 and der[0] == 0x30 else 0
    return der[:size] if size <= len(der) else b""


def _split_der(data: bytes) -> list[tuple[str, bytes]]:
    if cause := _container(data, pkcs12_flag="-nokeys"):
        raise Unreadable(cause)
    if data.startswith(b"\x02\x01", _header(data)[0]):  # Keys start with a version number.
        raise Unreadable(_PRIVATE_KEY)
    found, position, end = [], 0, len(data.rstrip(b"\0\t\r\n "))
    while position < end:
        header = data[position : position + 6]
        size = sum(_header(header)) if _is_der(header) else 0
        if not 0 < size <= len(data) - position:
            raise Unreadable(f"its DER is damaged or truncated at byte {position}. Export it again")
        found.append((f"byte {position}", data[position : position + size]))
        position += size
    return found


def _container(der: bytes, pkcs12_flag: str) -> str | None:
    """Tell PKCS#7 and PKCS#12 by their first field."""
    first = der[_header(der)[0] :][:10]
    if first == bytes.fromhex("06092a864886f70d0107"):
        return _PKCS7.format("DER")
    if first.startswith(b"\x02\x01\x03"):
        return _PKCS12.format(pkcs12_flag)
    return None
