"""Finds PEM blocks in any text, however they are indented, quoted or escaped.

A file may hold 16 MiB of anything. So each step takes linear time, and Python loops over the
file's blocks, but never over its lines or bytes.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from .blocks import NON_CA_LABEL_ENDINGS

# unescaped() writes this in place of an escaped newline, such as JSON's. It is white space, like a
# real newline, but line numbers do not count it.
ESCAPED_NEWLINE = b"\r"

_BLOCK = re.compile(
    rb"-----BEGIN (?P<label>[A-Z0-9 #.]{1,40})-----"
    rb"(?:"  # An old-style encrypted key has two headers.
    rb"\s*Proc-Type: ?4,ENCRYPTED"
    rb"\s*DEK-Info: ?(?P<cipher>[\w-]{1,40},[0-9A-Fa-f]{16,32})"  # The cipher's name, and its IV.
    rb")?"
    rb"(?P<body>[A-Za-z0-9+/=\s]*)"  # Base64, with any white space.
    rb"-----END (?P=label)-----"
)

# As JSON writes them, and as they look after a second round of escaping. Longer ones come first.
_NEWLINE_ESCAPES = (rb"\\r\\n", rb"\r\n", rb"\\n", rb"\n", rb"\r", rb"\u000a", rb"\u000A")
_OTHER_ESCAPES = {
    rb"\/": b"/",
    rb"\u002f": b"/",
    rb"\u002F": b"/",
    rb"\u002b": b"+",
    rb"\u002B": b"+",
    rb"\u003d": b"=",
    rb"\u003D": b"=",
    rb"\u000d": b"",
    rb"\u000D": b"",
    rb"\t": b"\t",
}
# Text that was copied from a web page or a mail may have these.
_UNICODE_SPACES = "\u00a0\u2002\u2003\u2009\u202f\u3000\u0085\u2028\u2029"
# A BEGIN line and the line after it, each with the ">" that quotes a mail.
_QUOTED_MAIL = re.compile(rb">[ ]?-----BEGIN [^\n]{1,50}\n>")

# How a comment line starts: in a shell or YAML, INI, C, a batch file, Java properties or SQL.
_LINE_COMMENT = re.compile(rb"[ \t]*(#|;|//|::|!|--\s|(?i:REM)\b)")
# A # or // that stands apart, unlike those in a URL.
_TRAILING_COMMENT = re.compile(rb"(^|[\s=,])(#|//)(\s|$)")
_STRING_OR_ESCAPE = re.compile(
    rb"\\."  # An escaped character.
    rb'|"(?:[^"\\]|\\.)*"'  # A string in double quotes, which may have escapes.
    rb"|'[^']*'"  # A string in single quotes.
)
_QUOTE = re.compile(rb"""["']""")
_MAX_LINE = 4096  # No more of a line than this is searched for strings and trailing comments.
_BLOCK_COMMENTS = {b"/*": b"*/", b"<!--": b"-->", b"<#": b"#>", b"{#": b"#}"}  # Opener and closer.

# A table for bytes.translate, which turns every byte but a line end into a space.
_TO_SPACES = bytes(byte if byte in b"\r\n" else ord(" ") for byte in range(256))


class Block(NamedTuple):
    label: str
    cipher: bytes | None  # Only an old-style encrypted key has one.
    body: bytes
    start: int
    end: int
    is_in_line_comment: bool
    comment_start: int | None  # Where a comment such as /* */ opens, if the block is inside one.

    @property
    def is_live(self) -> bool:
        """Whether it is outside every kind of comment."""
        return not self.is_in_line_comment and self.comment_start is None

    @property
    def may_be_a_certificate(self) -> bool:
        """A revocation list counts too, and so does a label that we do not know."""
        return not self.label.endswith(NON_CA_LABEL_ENDINGS)

    @property
    def is_closed(self) -> bool:
        """Unlike blocks.py, this module finds only blocks that have their END."""
        return True

    @property
    def has_headers(self) -> bool:
        return self.cipher is not None

    def as_pem(self) -> bytes:
        headers = b""
        if self.cipher is not None:
            headers = b"Proc-Type: 4,ENCRYPTED\nDEK-Info: %s\n\n" % self.cipher
        digits = self.body.translate(None, b" \t\n\r\f\v")
        return pem_block(self.label, digits, headers)


def pem_block(label: str, digits: bytes, headers: bytes = b"") -> bytes:
    """A block as OpenSSL writes it, with its base64 in lines of 64 digits."""
    begin = f"-----BEGIN {label}-----\n".encode()
    lines = [digits[start : start + 64] + b"\n" for start in range(0, len(digits), 64)]
    end = f"-----END {label}-----\n".encode()
    return b"".join([begin, headers, *lines, end])


def with_unix_line_ends(text: bytes) -> bytes:
    return text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def unescaped(text: bytes) -> bytes:
    """The text as `blocks_in` takes it. Its lines keep their numbers."""
    text = with_unix_line_ends(text)
    if b"\\" in text:
        # A backslash may continue a line, and it stays when such lines are pasted as one.
        text = text.replace(b"\\\n", b"\n").replace(b" \\ ", b" ")
        for escape in _NEWLINE_ESCAPES:
            text = text.replace(escape, ESCAPED_NEWLINE)
        for escape, meaning in _OTHER_ESCAPES.items():
            text = text.replace(escape, meaning)
    if not text.isascii():
        for space in _UNICODE_SPACES:
            text = text.replace(space.encode(), b" ")
    if _is_quoted_mail(text):
        text = text.replace(b">", b" ")
    return text


def _is_quoted_mail(text: bytes) -> bool:
    """Whether every block is quoted with ">". If only some are, those may not be meant."""
    if not _QUOTED_MAIL.search(text):
        return False
    quoted_blocks = text.count(b"> -----BEGIN") + text.count(b">-----BEGIN")
    return quoted_blocks == text.count(b"-----BEGIN")


def blocks_in(text: bytes) -> list[Block]:
    """Every whole block, including those that are commented out."""
    found: list[Block] = []
    block_comments = _BlockComments(text)
    line_comments = LineComments(text)
    previous_end = 0
    for match in _BLOCK.finditer(text):
        block = Block(
            label=match["label"].decode(),
            cipher=match["cipher"],
            body=match["body"],
            start=match.start(),
            end=match.end(),
            is_in_line_comment=line_comments.cover(match.start()),
            comment_start=block_comments.open_after(previous_end, match.start()),
        )
        found.append(block)
        previous_end = match.end()
    return found


def without(text: bytes, found: list[Block]) -> bytes:
    """The text with spaces in place of those blocks. Positions and line numbers stay."""
    pieces = []
    position = 0
    for block in found:
        pieces.append(text[position : block.start])
        pieces.append(text[block.start : block.end].translate(_TO_SPACES))
        position = block.end
    pieces.append(text[position:])
    return b"".join(pieces)


class _BlockComments:
    """Follows comments such as /* */ through the text between blocks."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._last_closers = {closer: text.rfind(closer) for closer in _BLOCK_COMMENTS.values()}
        self._open: dict[bytes, int] = {}  # For each kind of comment that is open, where it opened.

    def open_after(self, start: int, end: int) -> int | None:
        """Reads the next stretch of text, and returns where a comment starts that is still open."""
        for opener, closer in _BLOCK_COMMENTS.items():
            opened_at = self._text.rfind(opener, start, end)
            closed_at = self._text.rfind(closer, start, end)
            if closed_at > opened_at:
                self._open.pop(opener, None)
            elif opened_at >= 0 and self._opens_a_comment(start, opened_at, closer):
                self._open[opener] = opened_at
        return min(self._open.values(), default=None)

    def _opens_a_comment(self, start: int, position: int, closer: bytes) -> bool:
        """Whether the opener at `position` is one. In /CN=a/*.corp.test or "/*", it is not."""
        line_before = _last_line(self._text[start:position].replace(ESCAPED_NEWLINE, b"\n"))
        if line_before.lstrip().startswith(b"#"):
            return False
        if not line_before.strip():
            return True
        follows_a_separator = line_before[-1:] in b" \t{(,;>"
        if closer == b"*/" and not follows_a_separator:
            return False
        is_closed_later = self._last_closers[closer] > position
        return is_closed_later


class LineComments:
    """Follows the comments that run to the end of their line, such as those that start with #."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._position = 0
        self._is_line_a_comment = self._starts_a_comment(0)
        # A value with escaped newlines has lines of its own, all inside one line of the file.
        self._is_inner_line_a_comment = False

    def cover(self, position: int) -> bool:
        """Whether `position` is in a comment. Each call reads on from the one before."""
        previous = self._position
        self._position = position
        newline = self._text.rfind(b"\n", previous, position)
        escaped_newline = self._text.rfind(ESCAPED_NEWLINE, previous, position)
        if newline >= 0:
            self._is_line_a_comment = self._starts_a_comment(newline + 1)
            self._is_inner_line_a_comment = False
        if escaped_newline > newline:
            self._is_inner_line_a_comment = self._starts_a_comment(escaped_newline + 1)
        if self._is_line_a_comment or self._is_inner_line_a_comment:
            return True

        line_before = _last_line(self._text[previous:position])
        has_start_of_line = newline >= 0 or previous == 0
        if has_start_of_line and _has_comment_outside_strings(line_before):
            return True
        return _has_comment_in_last_value(line_before)

    def _starts_a_comment(self, position: int) -> bool:
        return bool(_LINE_COMMENT.match(self._text, position))


def _last_line(text: bytes) -> bytes:
    return text.rpartition(b"\n")[2]


def _has_comment_outside_strings(line: bytes) -> bool:
    """As in `CA= # was "`, where the quote that seems to open a value is part of a comment."""
    if len(line) >= _MAX_LINE:
        return False
    without_strings = _STRING_OR_ESCAPE.sub(b"", line)
    before_open_quote = _QUOTE.split(without_strings)[0]
    inner_line = before_open_quote.rpartition(ESCAPED_NEWLINE)[2]
    return bool(_TRAILING_COMMENT.search(inner_line))


def _has_comment_in_last_value(line: bytes) -> bool:
    """As in `CA="# `. Only the text after the last quote or escaped newline counts."""
    last_boundary = max(line.rfind(ESCAPED_NEWLINE), line.rfind(b'"'), line.rfind(b"'"))
    value = line[last_boundary + 1 :]
    if _LINE_COMMENT.match(value):
        return True
    return bool(_TRAILING_COMMENT.search(value[-_MAX_LINE:]))
