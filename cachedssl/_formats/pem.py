"""Reads PEM blocks out of untidy text, and judges the text around them."""

from __future__ import annotations

import base64
import re
import shlex
from typing import NamedTuple, Sequence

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
# A line of a commented-out block can start with anything, also with the "if" of an #if.
_COMMENTED_BASE64 = re.compile(r"#+([A-Za-z0-9+=]|\\?/){8,76}(\\r)?")
_MAX_LEAD = 4096

# Between blocks, only what is known to hide nothing may stand: comments that end with their line,
# and words with the punctuation of prose, of openssl's dumps and of YAML, JSON and .env values.
_LINE_COMMENT = re.compile(r"""(^|(?<=[\s"']))(#+(?!if)(?=[\s\w+/-]|\\/|$)|//|;(?!\|)|REM\b)""")
_PUNCTUATION = re.compile(r"[^\w\s\x80-\xff]+")
_HARMLESS = re.compile(
    r"""(?!.*('''|\"\"\"|\[\[|\]\]))[]["'(),.:;=?!-]+/?"""
    r"""|[&+/<>@_]|://|[:=]?\*\.|[|>][+-]?|\\+["'/]?,?"""
)
_JSON_PUNCTUATION = re.compile(r'[][{}":,]+')
_JSON_START = re.compile(r'[\s\[]*\{\s*"')


class Unreadable(Exception):
    """The cause and the fix. It never quotes the data, which may be a key."""

    def about(self, path: str | None) -> str:
        """With `path` in any command that it suggests."""
        return str(self).replace("{file}", "FILE" if path is None else shlex.quote(path))


class TextBlock(NamedTuple):
    label: str
    line: int
    body: str
    fault: str | None = None


def blocks_in(text: str) -> tuple[list[TextBlock], list[tuple[int, str]]]:
    """The blocks that are not commented out, and the text outside blocks with its line numbers."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\n") + text.count("\\n") > _MAX_LINES or text.count("-----") > 2 * _MAX_MARKERS:
        raise Unreadable("it has far more lines than a bundle. Keep only the certificates")
    text = _BLOCK_COMMENT.sub(lambda comment: "\n" * comment.group().count("\n"), text)
    scanner = _Scanner()
    for line in text.split("\n"):
        scanner.read_line(line)
    scanner.close_block(None)
    return scanner.blocks, scanner.outside


class _Scanner:
    def __init__(self) -> None:
        self.blocks: list[TextBlock] = []
        self.outside: list[tuple[int, str]] = []
        self._number = 0
        self._opened: TextBlock | None = None
        self._body: list[str] = []
        self._in_commented_block = False
        self._line_is_comment = False
        self._line_has_comment = False

    def read_line(self, line: str) -> None:
        self._number += 1
        self._line_is_comment = self._line_has_comment = False
        position = 0
        if "-----" in line:
            self._line_is_comment = bool(_COMMENT.match(line.lstrip()))
            for marker in MARKER.finditer(line):
                self._read_marker(marker, line[position : marker.start()])
                position = marker.end()
        if self._opened is not None:
            self._body.append(line[position:])
            return
        ignored = _BASE64 if self._in_commented_block else _BLANK
        if not self._line_is_comment and not ignored.fullmatch(line, position):
            self._add_outside(line[position:])

    def _add_outside(self, text: str) -> None:
        if self._in_commented_block:
            text = "\\n".join(map(_without_commented_base64, text.split("\\n")))
        self.outside.append((self._number, text))

    def _read_marker(self, marker: re.Match[str], before: str) -> None:
        kind, label = marker.groups()
        if self._opened is not None:
            self._body.append(before)
            if self.close_block(label if kind == "END" else None):
                return
        lead = before.rpartition("\\n")[2].strip()
        if not self._line_is_comment:
            self._add_outside(before)
        if self._line_is_comment or _COMMENT.search(lead, 0, _MAX_LEAD):
            self._in_commented_block = kind == "BEGIN"
            self._line_has_comment = True
            return
        if kind == "BEGIN":
            self._open_block(marker, label, lead)
        elif not self._in_commented_block:
            self.blocks.append(_truncated(TextBlock(label, self._number, "")))
        self._in_commented_block = False

    def _open_block(self, marker: re.Match[str], label: str, lead: str) -> None:
        fault = None
        if self._line_has_comment or not _is_harmless(lead, marker.string, marker.end()):
            fault = f"line {self._number} has other text before BEGIN. Give BEGIN a line to itself"
        self._opened = TextBlock(label, self._number, "", fault)
        self._body = []

    def close_block(self, end_label: str | None) -> bool:
        """Whether it ends with its own END."""
        opened, self._opened = self._opened, None
        if opened is None:
            return False
        if end_label != opened.label:
            self.blocks.append(_truncated(opened))
            return False
        self.blocks.append(opened._replace(body="\n".join(self._body)))
        return True


def _without_commented_base64(line: str) -> str:
    return "#" if _COMMENTED_BASE64.fullmatch(line.strip()) else line


def raise_if_in_doubt(outside: Sequence[tuple[int, str]]) -> None:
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


def _truncated(block: TextBlock) -> TextBlock:
    return block._replace(
        fault=f"the {block.label} block at line {block.line} is truncated. Copy it again, whole"
    )
