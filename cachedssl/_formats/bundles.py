"""Which certificates does a CA file mean, if OpenSSL refuses it as it is?

A file that is plain PEM but for its encoding or its line ends means what that PEM would mean.

Any other file must hold one run of certificates. That is either blocks with only white space
between them, or one value, as in YAML or JSON, that is laid out like a PEM file. The text around
the run does not matter. If we would have to choose among certificates, the file is refused.

In this module, `rest` is the file's text with spaces in place of its blocks, and a live block is
one that is not commented out.
"""

from __future__ import annotations

import re
from typing import Iterator

from . import blocks, convert, loose
from .convert import SAVE_AS_PEM, Unreadable

_REFUSED_KINDS = {
    convert.PKCS12: (
        "it is a PKCS#12 file. For an old cipher, add -legacy to this. "
        "Convert it: openssl pkcs12 -in {file} -out ca.pem -nokeys"
    ),
    convert.KEYSTORE: (
        "it is a Java keystore. Convert it: keytool -list -rfc -keystore {file} > ca.pem"
    ),
}
_END_OF_A_VALUE = (b'"', b"'", b"`", b"</")
_LINE_THAT_STARTS_A_VALUE = re.compile(
    rb"(\|[0-9+-]{0,2}|[:=])"  # It ends in one of YAML's |, |- and |2, or in : or =.
    rb"\s*(#.*)?$"  # A comment may follow.
)
_LINE_THAT_IS_NO_COMMENT = re.compile(rb"(^|\n)[ \t]*[^\s#]")
_UNESCAPED_QUOTE = re.compile(rb"""(?<!\\)["']""")

# These bound the work on a file with huge lines.
_MAX_INDENTATION = 200
_MAX_LINE_END = 200
_MAX_LOOK_BACK = 65536


def readings(data: bytes) -> Iterator[bytes]:
    """Yields PEM to offer to OpenSSL. If the caller asks for more than there is, this raises why.

    The first reading takes the file for plain PEM, and the second looks for one run in any text.
    """
    data = convert.decoded(data)
    kind = convert.kind_of(data)
    if kind in _REFUSED_KINDS:
        raise Unreadable(_REFUSED_KINDS[kind])
    if kind is not None:
        data = convert.from_der(data)
    if b"-----BEGIN" not in data:
        raise Unreadable(convert.why_no_certificate(data))
    yield from _reading_as_plain_pem(data)
    yield _reading_as_one_run(data)
    raise Unreadable("OpenSSL refuses a certificate in it. Export it again, as PEM")


def _reading_as_plain_pem(data: bytes) -> Iterator[bytes]:
    """Yields the text with its line ends mended, if OpenSSL sees a CA in that."""
    text = convert.with_plain_lines(data)
    if not any(block.is_closed for block in blocks.taken_from(text)):
        return
    convert.refuse_block_comments(text)
    text = convert.with_pkcs7_opened(text)
    if blocks.has_cas(text):
        yield text


def _reading_as_one_run(data: bytes) -> bytes:
    text = loose.unescaped(data)
    run = _one_run(text)
    for block in run:
        convert.require_whole(text, block)
    pem = convert.with_pkcs7_opened(b"".join(block.as_pem() for block in run))
    if blocks.has_cas(pem):
        return pem
    first = run[0]
    if first.label == convert.PKCS7:
        raise Unreadable("its PKCS#7 data is damaged, or has no certificate. Export it again")
    place = f"its {first.label} block at line {blocks.line_at(text, first.start)}"
    raise Unreadable(f"{place} is no certificate. If it is one, change its label to CERTIFICATE")


def _one_run(text: bytes) -> list[loose.Block]:
    """The certificates that the text means. Raises unless that is beyond doubt."""
    found = loose.blocks_in(text)
    rest = loose.without(text, found)
    live = []
    commented = convert.require_fragments_in_comments(rest)  # Positions in the text.
    for block in found:
        if not block.may_be_a_certificate:
            continue
        if block.comment_start is not None:
            raise convert.block_comment_error(text, block.comment_start)
        if block.is_in_line_comment:
            commented.append(block.start)
        else:
            live.append(block)
    if not live:
        raise Unreadable(_why_none_is_live(text, commented))

    runs = _runs(rest, live)
    if _are_all_alike(runs) and not commented:
        return runs[0]
    if _is_one_value(rest, live, commented):
        return live
    run_starts = [run[0].start for run in runs]
    raise _several_places_error(text, run_starts + commented)


def _why_none_is_live(text: bytes, commented: list[int]) -> str:
    if not commented:
        return convert.why_no_certificate(text)
    line = blocks.line_at(text, min(commented))
    return f"its certificate at line {line} is commented out. {SAVE_AS_PEM}"


def _several_places_error(text: bytes, positions: list[int]) -> Unreadable:
    first, second = sorted(positions)[:2]
    first_line = blocks.line_at(text, first)
    second_line = blocks.line_at(text, second)
    places = f"at line {first_line}"
    if second_line != first_line:
        places += f" and at line {second_line}"
    return Unreadable(f"it has certificates in several places, {places}. {SAVE_AS_PEM}")


def _gaps(rest: bytes, live: list[loose.Block]) -> Iterator[bytes]:
    """The text between each block and the next."""
    for before, after in zip(live, live[1:]):
        yield rest[before.end : after.start]


def _runs(rest: bytes, live: list[loose.Block]) -> list[list[loose.Block]]:
    """The blocks in groups. Any text but white space starts a new group."""
    runs = [[live[0]]]
    for gap, block in zip(_gaps(rest, live), live[1:]):
        if gap.strip():
            runs.append([block])
        else:
            runs[-1].append(block)
    return runs


def _are_all_alike(runs: list[list[loose.Block]]) -> bool:
    """A secret store's reply may give the same certificates under several names."""
    contents = set()
    for run in runs:
        contents.add(frozenset(map(loose.Block.as_pem, run)))
    return len(contents) == 1


def _is_one_value(rest: bytes, live: list[loose.Block], commented: list[int]) -> bool:
    """Whether it is one PEM file with its titles and comments, indented or escaped as a whole.

    That is how a bundle looks in YAML or in JSON.
    """
    start = min([live[0].start, *commented])
    end = max([live[-1].end, *commented])
    gaps = list(_gaps(rest, live))

    is_escaped = loose.ESCAPED_NEWLINE in live[0].body
    if is_escaped:
        newline = loose.ESCAPED_NEWLINE
        if not _is_one_string(rest, start, end, gaps):
            return False
    else:
        newline = b"\n"

    indentation = _indentation_at(rest, live[0].start, newline)
    if _has_line_indented_less(rest[start:end], newline, indentation):
        return False  # Such a line starts another value.

    # A title is text between blocks that is no comment. Unless something else shows where the value
    # starts and ends, that text could be the name of another value.
    may_have_titles = is_escaped or _is_indented_as_a_value(rest[:start], indentation)
    if not may_have_titles and any(map(_LINE_THAT_IS_NO_COMMENT.search, gaps)):
        return False

    if not all(_stays_in_the_value(gap, newline, indentation) for gap in gaps):
        return False
    return _have_the_lines_of_pem(live, newline)


def _is_one_string(rest: bytes, start: int, end: int, gaps: list[bytes]) -> bool:
    """Whether blocks with escaped newlines are on one line of the file, in one pair of quotes."""
    if b"\n" in rest[start:end]:
        return False
    rest_of_line = rest[end:].partition(b"\n")[0]
    closing = _UNESCAPED_QUOTE.search(rest_of_line)
    if closing is None:
        return True
    # If the quote that closes the last string also stands between two blocks, it closed another.
    quote = closing[0]
    escaped_quote = b"\\" + quote
    return not any(quote in gap.replace(escaped_quote, b"") for gap in gaps)


def _indentation_at(rest: bytes, position: int, newline: bytes) -> bytes:
    """The spaces and tabs that start the line which `position` is on."""
    line = rest[:position].rpartition(newline)[2]
    width = len(line) - len(line.lstrip(b" \t"))
    return line[: min(width, _MAX_INDENTATION)]


def _has_line_indented_less(text: bytes, newline: bytes, indentation: bytes) -> bool:
    lacks_the_indentation = rb"(?!%s)" % indentation
    is_not_blank = rb"[ \t]*[^\s]"
    return bool(re.search(newline + lacks_the_indentation + is_not_blank, text))


def _is_indented_as_a_value(text_before: bytes, indentation: bytes) -> bool:
    """Whether the indented text stands under a line like YAML's `ca.crt: |`, or starts the file."""
    if not indentation:
        return False
    whole_lines = text_before[-_MAX_LOOK_BACK:].split(b"\n")[:-1]
    for line in reversed(whole_lines):
        if line.strip() and not line.startswith(indentation):
            return bool(_LINE_THAT_STARTS_A_VALUE.search(line[-_MAX_LINE_END:]))
    return True


def _stays_in_the_value(gap: bytes, newline: bytes, indentation: bytes) -> bool:
    """Whether the text between two blocks leaves the value open, and the next block on its line."""
    if not gap.strip():
        return True
    if gap.lstrip(b" ").startswith(_END_OF_A_VALUE):
        return False
    return gap.endswith(newline + indentation)


def _have_the_lines_of_pem(live: list[loose.Block], newline: bytes) -> bool:
    """Whether each block is broken into lines by this kind of newline, and none is blank."""
    blank_line = re.compile(newline + rb"[ \t]*" + newline)
    for block in live:
        if newline not in block.body:
            return False
        if blank_line.search(block.body):
            return False
    return True
