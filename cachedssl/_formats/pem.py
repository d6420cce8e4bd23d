"""Takes the blocks that OpenSSL would take, once indentation and escapes are undone."""

from __future__ import annotations

import base64
import re
import shlex
from typing import NamedTuple

from .blocks import MARKER

# The limits bound the time and memory that any 16 MiB can cost. Real certificates stay under them.
_MAX_LINES = 300_000
_MAX_MARKERS = 80_000
_MAX_OTHER_TEXT = 2 * 1024 * 1024

_MARKER = re.compile(MARKER)
# What may stand before BEGIN: indentation, or the start of a value in YAML, JSON or a .env file.
_VALUE_START = re.compile(r"""((?!.*://).*[\["']|(export )?[\w.-]+=|)""")
_YAML_KEY = re.compile(r"[\w.-]+:")
_COMMENT = re.compile(r"#|;|(?<!:)//|\bREM\b")
_COMMENT_ALONE = re.compile(r"""(^|["'])\s*(#|;|//|REM)[#;/\s]*$""")
_LINE_COMMENT = re.compile(r"""(?:^|[\s"'])(?:#|;|//|REM\b)""")
_BLOCK_COMMENT = re.compile(
    r"(?:^|(?<=\\n))[ \t]*(?:/\*.*?(\*/|\Z)|<!--.*?(-->|\Z)|<#.*?(#>|\Z))", re.DOTALL | re.MULTILINE
)
_HEADER = re.compile(r"(Proc-Type|DEK-Info): *[\w,-]*")
_NOT_BASE64 = re.compile(r"\\u[0-9A-Fa-f]{4}|[^A-Za-z0-9+/=\s]", re.ASCII)
_OPENER = re.compile(r"/\*|<!--|<#")
_BASE64_OF_A_CERTIFICATE = re.compile(r"MII[\w+/]{2}[DTjz]C[BC][\w+/]{50}")
_NO_BEGIN = "line {} has a certificate with no proper BEGIN line. Add that line"
_LOST_LINE_ENDS = "line {} has a whole block behind a comment. Restore its line ends, or delete it"

CONVERT_PKCS12 = "For an old cipher, add -legacy to this. Convert it: openssl pkcs12 -in {file}"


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
    foreign_text: str | None = None  # What its body has in place of base64, and where.


def blocks_in(text: str) -> tuple[list[TextBlock], str | None]:
    """The blocks that are not commented out, and any reason not to trust them as CAs."""
    text = _unescaped(text.replace("\r\n", "\n").replace("\r", "\n"))
    if text.count("\n") + text.count("\\n") > _MAX_LINES or text.count("-----") > 2 * _MAX_MARKERS:
        raise Unreadable("it has far more lines than a bundle. Keep only the certificates")
    scanner = _Scanner()
    for line in _BLOCK_COMMENT.sub(_blanked_if_closed, text).split("\n"):
        scanner.read_line(line)
    scanner.close_block(None)
    return scanner.blocks, next(iter(scanner.doubts.values()), None)


def _unescaped(text: str) -> str:
    """An escaped newline stays, so that messages can count the file's own lines."""
    for escape, meaning in (("\\\\", "\\"), ("\\r", " "), ("\\t", " "), ("\\/", "/")):
        text = text.replace(escape, meaning)
    return text


def _blanked_if_closed(comment: re.Match[str]) -> str:
    if not any(comment.groups()):
        return comment.group()
    return "\n" * comment.group().count("\n")


class _Scanner:
    def __init__(self) -> None:
        self.blocks: list[TextBlock] = []
        self.doubts: dict[str, str] = {}  # The first of each kind.
        self._number = 0
        self._opened: TextBlock | None = None
        self._body: list[str] = []
        self._other_text = 0
        self._in_commented_block = False
        self._may_be_in_a_comment = False

    def read_line(self, line: str) -> None:
        self._number += 1
        self._may_be_in_a_comment = False
        if self._opened is None and _COMMENT.match(line.lstrip()):
            parts = [line]  # The comment covers any escaped newlines.
        else:
            parts = line.split("\\n")
        for part in parts:
            self._read_part(part, is_escaped=len(parts) > 1)

    def _read_part(self, text: str, is_escaped: bool) -> None:
        """A comment covers the rest of its line. But in a file that has lost its line ends, the
        `# name` above one block would cover all the later ones. So a whole block on a commented
        line counts as turned off only right behind the comment marker, or as the value of a name.
        """
        position = 0
        is_commented = is_in_value = is_unsure = False
        for marker in _MARKER.finditer(text):
            kind, label = marker.groups()
            lead, position = text[position : marker.start()], marker.end()
            if self._opened is not None:
                self._read_body(self._opened, lead)
                if self.close_block(label if kind == "END" else None):
                    continue
            if not is_commented:
                self._read_other_text(lead)
                is_commented = bool(_COMMENT.search(lead))
                if is_commented and not _COMMENT_ALONE.search(lead):
                    self._may_be_in_a_comment = True  # Or it may end at an escaped newline.
            if is_commented:
                self._in_commented_block = kind == "BEGIN"
                is_in_value = is_in_value or lead.endswith(('"', "'", "="))
                if kind == "BEGIN":
                    is_unsure = not (is_in_value or _COMMENT_ALONE.search(lead))
                elif is_unsure:
                    fault = _LOST_LINE_ENDS.format(self._number)
                    self.blocks.append(TextBlock(label, self._number, "", fault))
                continue
            if kind == "BEGIN":
                self._open_block(label, lead.strip(), is_escaped)
            elif not self._in_commented_block:
                self.blocks.append(_truncated(TextBlock(label, self._number, "")))
            self._in_commented_block = False
        if self._opened is not None:
            self._read_body(self._opened, text[position:])
        elif not is_commented:
            self._read_other_text(text[position:])

    def _read_body(self, opened: TextBlock, text: str) -> None:
        """The body may be a key, so only one character or one escape of it is ever quoted."""
        self._body.append(text)
        found = _NOT_BASE64.search(_HEADER.sub("", text))
        if found and not opened.foreign_text:
            shown = f"'{found[0]}'" if " " < found[0] < "\x7f" else "a special character"
            cause = f"line {self._number} has {shown} in place of base64. Save it as plain PEM"
            self._opened = opened._replace(foreign_text=cause)

    def _read_other_text(self, text: str) -> None:
        """Text between blocks means nothing, unless it could hide a certificate or is one."""
        text = _LINE_COMMENT.split(text, maxsplit=1)[0].strip()
        self._other_text += len(text)
        if self._other_text > _MAX_OTHER_TEXT:
            self.doubts["size"] = "it has more other text than a bundle. Keep only the certificates"
        if _OPENER.search(text):
            doubt = (
                f"line {self._number} may open a comment, which leaves doubt whether every "
                "certificate is meant to be trusted. Remove it, or save the file as plain PEM"
            )
            self.doubts.setdefault("opener", doubt)
        if not self._in_commented_block and _BASE64_OF_A_CERTIFICATE.search(text):
            fault = _NO_BEGIN.format(self._number)
            self.blocks.append(TextBlock("CERTIFICATE", self._number, "", fault))

    def _open_block(self, label: str, lead: str, is_escaped: bool) -> None:
        is_a_value = _VALUE_START.fullmatch(lead) or (is_escaped and _YAML_KEY.fullmatch(lead))
        fault = None
        if self._may_be_in_a_comment or not is_a_value:
            fault = f"line {self._number} has other text before BEGIN. Give BEGIN a line to itself"
        self._opened = TextBlock(label, self._number, "", fault)
        self._body = []

    def close_block(self, end_label: str | None) -> bool:
        """Whether the open block ends with its own END."""
        opened, self._opened = self._opened, None
        if opened is None:
            return False
        if end_label != opened.label:
            self.blocks.append(_truncated(opened))
            return False
        self.blocks.append(opened._replace(body="\n".join(self._body)))
        return True


def unbase64(body: str, may_lack_padding: bool = False) -> bytes:
    digits = _unescaped(body).replace("\\n", "").encode("latin-1", "replace")
    digits = digits.translate(None, b" \t\n\r\f\v")
    if may_lack_padding:
        digits += b"=" * (-len(digits) % 4)
    try:
        return base64.b64decode(digits, validate=True)
    except ValueError:
        return b""


def _truncated(block: TextBlock) -> TextBlock:
    return block._replace(
        fault=f"the {block.label} block at line {block.line} is truncated. Copy it again, whole"
    )
