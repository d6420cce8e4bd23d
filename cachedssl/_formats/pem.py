"""Reads PEM blocks out of untidy text, and judges the text around them."""

from __future__ import annotations

import base64
import re
from typing import NamedTuple

# These bound the time and memory that any 16 MiB can cost. Real certificates stay under them.
_MAX_LINES = 300_000
_MAX_MARKERS = 80_000
_MAX_OTHER_TEXT = 512 * 1024

MARKER = re.compile(r"-----(BEGIN|END) ([A-Z0-9 #]{1,40})-----")
_COMMENT = re.compile(r"#|;|//|<!--|/\*|\bREM\b")
_BLOCK_COMMENT = re.compile(
    r"^[ \t]*(/\*.*?(\*/|\Z)|<!--.*?(-->|\Z)|<#.*?(#>|\Z))", re.DOTALL | re.MULTILINE
)
# What may stand before BEGIN: indentation, or the start of a value in YAML, JSON or a .env file.
_HARMLESS_LEAD = re.compile(r"""(.*[\["']|(export )?[\w.-]+=|)""")
_KEY_LEAD = re.compile(r"[\w.-]+:")
_BLANK = re.compile(r"\s*")
_BASE64 = re.compile(r"[\sA-Za-z0-9+/=]*")  # The body of a block whose BEGIN is commented out.
_MAX_LEAD = 4096

# Between blocks, only what is known to hide nothing may stand: comments that end with their line,
# and words with the punctuation of prose, of openssl's dumps and of YAML, JSON and .env values.
_LINE_COMMENT = re.compile(r"""(^|(?<=[\s"']))(#+(?!if)(?=[\s\w+/-]|$)|//|;(?!\|)|REM\b)""")
_PUNCTUATION = re.compile(r"[^\w\s\x80-\xff]+")
_HARMLESS = re.compile(
    r"""(?!.*('''|\"\"\"|\[\[|\]\]))[]["'(),.:;=?!-]+/?"""
    r"""|[&+/<>@_]|://|[:=]?\*\.|[|>][+-]?|\\+["'/]?,?"""
)
_JSON_PUNCTUATION = re.compile(r'[][{}":,]+')
_JSON_START = re.compile(r'[\s\[]*\{\s*"')


class Unreadable(Exception):
    """The cause and the fix. It never quotes the data, which may be a key."""


class Block(NamedTuple):
    label: str
    line: int
    body: str
    fault: str | None = None


def blocks_in(text: str) -> tuple[list[Block], list[tuple[int, str]]]:
    """The blocks that are not commented out, and the text outside blocks with its line numbers."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\n") + text.count("\\n") > _MAX_LINES or text.count("-----") > 2 * _MAX_MARKERS:
        raise Unreadable("it has far more lines than a bundle. Keep only the certificates")
    text = _BLOCK_COMMENT.sub(lambda comment: "\n" * comment.group().count("\n"), text)
    blocks: list[Block] = []
    outside: list[tuple[int, str]] = []
    opened: Block | None = None
    body: list[str] = []
    in_comment = False
    for number, line in enumerate(text.split("\n"), 1):
        position, after_comment = 0, False
        is_comment = "-----" in line and _COMMENT.match(line.lstrip())
        for marker in MARKER.finditer(line) if "-----" in line else ():
            before, position = line[position : marker.start()], marker.end()
            kind, label = marker.groups()
            if opened:
                closes = (kind, label) == ("END", opened.label)
                body.append(before)
                blocks.append(opened._replace(body="".join(body)) if closes else _truncated(opened))
                opened = None
                if closes:
                    continue
            lead = before.rpartition("\\n")[2].strip()
            if not is_comment:
                outside.append((number, before))
            if is_comment or _COMMENT.search(lead, 0, _MAX_LEAD):
                in_comment, after_comment = kind == "BEGIN", True
            elif kind == "BEGIN":
                is_clear = not after_comment and _is_harmless(lead, line, position)
                fault = f"line {number} has other text before BEGIN. Give BEGIN a line to itself"
                opened, body = Block(label, number, "", None if is_clear else fault), []
                in_comment = False
            elif in_comment:
                in_comment = False
            else:
                blocks.append(_truncated(Block(label, number, "")))
        if opened:
            body.append(line[position:])
        elif not (is_comment or (_BASE64 if in_comment else _BLANK).fullmatch(line, position)):
            outside.append((number, line[position:]))
    return [*blocks, _truncated(opened)] if opened else blocks, outside


def raise_if_in_doubt(outside: list[tuple[int, str]]) -> None:
    """Any other mark could open a comment, in a syntax that we do not know, around a block."""
    is_json = bool(_JSON_START.match("".join(text[:80] for _, text in outside[:4])))
    budget = _MAX_OTHER_TEXT
    for number, text in outside:
        for line in filter(None, map(str.strip, text.split("\\n"))):
            comment = _LINE_COMMENT.search(line, 0, max(budget, 0) + 1)
            words = line[: comment.start()] if comment else line
            budget -= len(words)
            if budget < 0:
                raise Unreadable("it has more other text than a bundle. Keep only the certificates")
            marks = set(_PUNCTUATION.findall(words))
            if is_json:
                marks = {mark for mark in marks if not _JSON_PUNCTUATION.fullmatch(mark)}
            is_tag = words.startswith("=") and words[1:2].isalpha()  # As in =begin.
            if is_tag or not all(map(_HARMLESS.fullmatch, marks)):
                raise Unreadable(
                    f"the other text at line {number} leaves doubt whether every certificate is "
                    "meant to be trusted. Remove that text, or save the file as plain PEM"
                )


def unbase64(body: str) -> bytes:
    for escape in ("\\\\n", "\\\\r", "\\\\t", "\\n", "\\r", "\\t"):
        body = body.replace(escape, "")
    digits = body.replace("\\/", "/").encode("latin-1", "replace").translate(None, b" \t\n\r\f\v")
    try:
        return base64.b64decode(digits, validate=True)
    except ValueError:
        return b""


def _is_harmless(lead: str, line: str, position: int) -> bool:
    if len(lead) > _MAX_LEAD:
        return lead.endswith(('"', "'")) and not ("#" in lead or ";" in lead or "//" in lead)
    if line.startswith("\\", position) and _KEY_LEAD.fullmatch(lead):
        return True
    return bool(_HARMLESS_LEAD.fullmatch(lead))


def _truncated(block: Block) -> Block:
    return block._replace(
        fault=f"the {block.label} block at line {block.line} is truncated. Copy it again, whole"
    )
