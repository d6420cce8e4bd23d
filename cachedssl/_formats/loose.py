"""Finds PEM blocks in any text, however they are indented, quoted or escaped.

A file may hold 16 MiB of anything. So each step takes linear time, and none loops in Python over
anything but blocks.
"""

from __future__ import annotations

import re
from typing import NamedTuple

# What stands for an escaped newline. It is white space, but line numbers do not count it.
ESCAPED_NEWLINE = b"\r"

_BLOCK = re.compile(
    rb"-----BEGIN (?P<label>[A-Z0-9 #.]{1,40})-----"
    rb"(?:\s*Proc-Type: ?4,ENCRYPTED\s*DEK-Info: ?(?P<cipher>[\w-]{1,40},[0-9A-Fa-f]{16,32}))?"
    rb"(?P<body>[A-Za-z0-9+/=\s]*)-----END (?P=label)-----"
)
# As JSON writes them, and as they look after a second round of escaping.
_NEWLINES = (rb"\\r\\n", rb"\r\n", rb"\\n", rb"\n", rb"\r", rb"\u000a", rb"\u000A")
_OTHER_ESCAPES = {
    **{rb"\/": b"/", rb"\u002f": b"/", rb"\u002F": b"/", rb"\u002b": b"+", rb"\u002B": b"+"},
    **{rb"\u003d": b"=", rb"\u003D": b"=", rb"\u000d": b"", rb"\u000D": b"", rb"\t": b"\t"},
}
_WIDE_SPACES = "\u00a0\u2002\u2003\u2009\u202f\u3000\u0085\u2028\u2029"  # From web pages and mail.
_QUOTED_MAIL = re.compile(rb">[ ]?-----BEGIN [^\n]{1,50}\n>")

_LINE_COMMENT = re.compile(rb"[ \t]*(#|;|//|::|!|--\s|(?i:REM)\b)")
_TRAILING_COMMENT = re.compile(rb"(^|[\s=,])(#|//)(\s|$)")
_STRING = re.compile(rb"""\\.|"(?:[^"\\]|\\.)*"|'[^']*'""")
_QUOTE = re.compile(rb"""["']""")
_MAX_LINE = 4096  # What stands before a block on a longer line is not taken apart.
_BLOCK_COMMENTS = {b"/*": b"*/", b"<!--": b"-->", b"<#": b"#>", b"{#": b"#}"}
_NOT_CERTIFICATES = ("KEY", "PARAMETERS", "REQUEST")


class Block(NamedTuple):
    label: str
    cipher: bytes | None  # Only an encrypted key of the old kind has one.
    body: bytes
    start: int
    end: int
    is_in_line_comment: bool
    comment_start: int | None  # Set inside /* */ and its like.

    @property
    def is_live(self) -> bool:
        return not self.is_in_line_comment and self.comment_start is None

    @property
    def may_be_a_certificate(self) -> bool:
        """A revocation list counts too, and so does a label that we do not know."""
        return not self.label.endswith(_NOT_CERTIFICATES)

    def as_pem(self) -> bytes:
        headers = b""
        if self.cipher is not None:
            headers = b"Proc-Type: 4,ENCRYPTED\nDEK-Info: %s\n\n" % self.cipher
        return laid_out(self.label, self.body.translate(None, b" \t\n\r\f\v"), headers)


def laid_out(label: str, digits: bytes, headers: bytes = b"") -> bytes:
    lines = [digits[start : start + 64] + b"\n" for start in range(0, len(digits), 64)]
    name = label.encode()
    return b"-----BEGIN %s-----\n%s%s-----END %s-----\n" % (name, headers, b"".join(lines), name)


def with_unix_line_ends(text: bytes) -> bytes:
    return text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def unescaped(text: bytes) -> bytes:
    """The text as `blocks_in` takes it. Its lines keep their numbers."""
    text = with_unix_line_ends(text)
    if b"\\" in text:
        text = text.replace(b"\\\n", b"\n").replace(b" \\ ", b" ")  # A line that is continued.
        for escape in _NEWLINES:
            text = text.replace(escape, ESCAPED_NEWLINE)
        for escape, meaning in _OTHER_ESCAPES.items():
            text = text.replace(escape, meaning)
    if not text.isascii():
        for space in _WIDE_SPACES:
            text = text.replace(space.encode(), b" ")
    quoted = text.count(b"> -----BEGIN") + text.count(b">-----BEGIN")
    if _QUOTED_MAIL.search(text) and quoted == text.count(b"-----BEGIN"):
        text = text.replace(b">", b" ")
    return text


def blocks_in(text: bytes) -> list[Block]:
    found: list[Block] = []
    comments = _BlockComments(text)
    lines = CommentLines(text)
    position = 0
    for match in _BLOCK.finditer(text):
        block = Block(
            label=match["label"].decode(),
            cipher=match["cipher"],
            body=match["body"],
            start=match.start(),
            end=match.end(),
            is_in_line_comment=lines.has(match.start()),
            comment_start=comments.open_after(position, match.start()),
        )
        found.append(block)
        position = match.end()
    return found


def _ends_in_a_comment(text: bytes, starts_a_line: bool) -> bool:
    """Whether a comment starts on the last line of `text`, as in `CA= # was "`, or in its value."""
    _, newline, line = text.rpartition(b"\n")
    if (newline or starts_a_line) and len(line) < _MAX_LINE:
        before_the_value = _QUOTE.split(_STRING.sub(b"", line))[0]
        if _TRAILING_COMMENT.search(before_the_value.rpartition(ESCAPED_NEWLINE)[2]):
            return True
    start = max(map(line.rfind, (ESCAPED_NEWLINE, b'"', b"'"))) + 1
    tail = line[start:]
    return bool(_LINE_COMMENT.match(tail) or _TRAILING_COMMENT.search(tail[-_MAX_LINE:]))


class _BlockComments:
    """Follows /* */ and its like through the text between blocks."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._last_closers = {closer: text.rfind(closer) for closer in _BLOCK_COMMENTS.values()}
        self._open: dict[bytes, int] = {}

    def open_after(self, start: int, end: int) -> int | None:
        """Where a comment starts that is still open after this stretch of text."""
        for opener, closer in _BLOCK_COMMENTS.items():
            opened_at = self._text.rfind(opener, start, end)
            closed_at = self._text.rfind(closer, start, end)
            if closed_at > opened_at:
                self._open.pop(opener, None)
            elif opened_at >= 0 and self._opens_a_comment(start, opened_at, closer):
                self._open[opener] = opened_at
        return min(self._open.values(), default=None)

    def _opens_a_comment(self, start: int, position: int, closer: bytes) -> bool:
        """Not in a name or a pattern, such as /CN=a/*.corp.test or "/*"."""
        line = self._text[start:position].replace(ESCAPED_NEWLINE, b"\n").rpartition(b"\n")[2]
        if line.lstrip().startswith(b"#"):
            return False
        if not line.strip():
            return True
        is_in_a_word = closer == b"*/" and line[-1:] not in b" \t{(,;>"
        return not is_in_a_word and self._last_closers[closer] > position


def without(text: bytes, found: list[Block]) -> bytes:
    """The text with spaces in place of those blocks. Positions and line numbers stay."""
    blanks = bytes(byte if byte in b"\r\n" else 0x20 for byte in range(256))
    pieces = []
    position = 0
    for block in found:
        pieces.append(text[position : block.start])
        pieces.append(text[block.start : block.end].translate(blanks))
        position = block.end
    pieces.append(text[position:])
    return b"".join(pieces)


class CommentLines:
    """Says which positions of a text are on a comment line. Ask in ascending order."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._position = 0
        self._is_line_a_comment = bool(_LINE_COMMENT.match(text))
        self._is_inner_line_a_comment = False  # Of a value with escaped newlines.

    def has(self, position: int) -> bool:
        newline = self._text.rfind(b"\n", self._position, position)
        escaped = self._text.rfind(ESCAPED_NEWLINE, self._position, position)
        since_last = self._text[self._position : position]
        is_first = self._position == 0
        self._position = position
        if newline >= 0:
            self._is_line_a_comment = bool(_LINE_COMMENT.match(self._text, newline + 1))
            self._is_inner_line_a_comment = False
        if escaped > newline:
            self._is_inner_line_a_comment = bool(_LINE_COMMENT.match(self._text, escaped + 1))
        if self._is_line_a_comment or self._is_inner_line_a_comment:
            return True
        return _ends_in_a_comment(since_last, starts_a_line=is_first)
