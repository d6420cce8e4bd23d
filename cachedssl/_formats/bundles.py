"""Which certificates does a CA file mean, if OpenSSL refuses it as it is?

A file that is plain PEM but for its encoding or its line ends means what that PEM would mean. Any
other must hold one run of certificates: blocks with only white space between them, or one value
that is laid out as a PEM file is. The text around the run does not matter. A file in which
something would have to be chosen is refused.
"""

from __future__ import annotations

import re
from typing import Iterator

from . import blocks, convert, loose
from .convert import SAVE_AS_PEM, Unreadable

_CONVERSIONS = {
    convert.PKCS12: "it is a PKCS#12 file. For an old cipher, add -legacy to this. "
    "Convert it: openssl pkcs12 -in {file} -out ca.pem -nokeys",
    convert.KEYSTORE: "it is a Java keystore. "
    "Convert it: keytool -list -rfc -keystore {file} > ca.pem",
}
_END_OF_A_VALUE = (b'"', b"'", b"`", b"</")
_STARTS_A_VALUE = re.compile(rb"(\|[0-9+-]{0,2}|[:=])\s*(#.*)?$")
_NOT_A_COMMENT = re.compile(rb"(^|\n)[ \t]*[^\s#]")
_UNESCAPED_QUOTE = re.compile(rb"""(?<!\\)["']""")


def readings(data: bytes) -> Iterator[bytes]:
    """PEM to offer to OpenSSL, one after the other. Raises Unreadable if there is no more."""
    data = convert.decoded(data)
    kind = convert.kind_of(data)
    if kind in _CONVERSIONS:
        raise Unreadable(_CONVERSIONS[kind])
    if kind is not None:
        data = convert.from_der(data)
    if b"-----BEGIN" not in data:
        raise Unreadable(convert.why_no_certificate(data))
    plain = convert.with_plain_lines(data)
    if any(block.is_closed for block in blocks.taken_from(plain)):
        convert.refuse_block_comments(plain)
        plain = convert.with_pkcs7_opened(plain)
        if blocks.has_cas(plain):
            yield plain
    del plain
    text = loose.unescaped(data)
    run = _one_run(text)
    for block in run:
        convert.require_whole(text, block)
    pem = convert.with_pkcs7_opened(b"".join(block.as_pem() for block in run))
    if run[0].label == convert.PKCS7 and not blocks.has_cas(pem):
        raise Unreadable("its PKCS#7 data is damaged, or has no certificate. Export it again")
    if not blocks.has_cas(pem):
        place = f"its {run[0].label} block at line {blocks.line_at(text, run[0].start)}"
        raise Unreadable(
            f"{place} is no certificate. If it is one, change its label to CERTIFICATE"
        )
    yield pem
    raise Unreadable("OpenSSL refuses a certificate in it. Export it again, as PEM")


def _one_run(text: bytes) -> list[loose.Block]:
    found = loose.blocks_in(text)
    certificates = [block for block in found if block.may_be_a_certificate]
    live = [block for block in certificates if block.is_live]
    rest = loose.without(text, found)
    commented = convert.commented_remains(rest)
    for block in certificates:
        if block.comment_start is not None:
            raise convert.block_comment(text, block.comment_start)
        if not block.is_live:
            commented.append(block.start)
    if not live and commented:
        line = blocks.line_at(text, min(commented))
        raise Unreadable(f"its certificate at line {line} is commented out. {SAVE_AS_PEM}")
    if not live:
        raise Unreadable(convert.why_no_certificate(text))
    runs = _runs(rest, live)
    # A secret store's reply may give the same certificate under several names.
    contents = {frozenset(block.as_pem() for block in run) for run in runs}
    if len(contents) == 1 and not commented:
        return runs[0]
    if _is_one_value(rest, live, commented):
        return live
    first, second, *_ = sorted([*(run[0].start for run in runs), *commented])
    lines = dict.fromkeys(str(blocks.line_at(text, position)) for position in (first, second))
    places = f"at line {' and at line '.join(lines)}"
    raise Unreadable(f"it has certificates in several places, {places}. {SAVE_AS_PEM}")


def _runs(rest: bytes, live: list[loose.Block]) -> list[list[loose.Block]]:
    runs = [[live[0]]]
    for before, block in zip(live, live[1:]):
        if rest[before.end : block.start].strip():
            runs.append([])
        runs[-1].append(block)
    return runs


def _is_one_value(rest: bytes, live: list[loose.Block], commented: list[int]) -> bool:
    """Whether it is a PEM file with its comments, indented or escaped as a whole.

    That is a bundle in YAML or in JSON. `rest` is the text with its blocks left blank.
    """
    start = min([live[0].start, *commented])
    end = max([live[-1].end, *commented])
    gaps = [rest[before.end : block.start] for before, block in zip(live, live[1:])]
    is_escaped = loose.ESCAPED_NEWLINE in live[0].body
    newline = loose.ESCAPED_NEWLINE if is_escaped else b"\n"
    if is_escaped and (b"\n" in rest[start:end] or _leaves_its_quotes(rest, end, gaps)):
        return False
    first_line = rest[: live[0].start].rpartition(newline)[2]
    indentation = first_line[: len(first_line) - len(first_line.lstrip(b" \t"))][:200]
    # A line that is indented less starts another value.
    if re.search(rb"%s(?!%s)[ \t]*[^\s]" % (newline, indentation), rest[start:end]):
        return False
    may_have_titles = is_escaped or _is_indented_as_a_value(rest[:start], indentation)
    if not may_have_titles and any(map(_NOT_A_COMMENT.search, gaps)):
        return False
    for gap in filter(bytes.strip, gaps):
        if gap.lstrip(b" ").startswith(_END_OF_A_VALUE) or not gap.endswith(newline + indentation):
            return False
    blank_line = re.compile(rb"%s[ \t]*%s" % (newline, newline))
    return all(newline in block.body and not blank_line.search(block.body) for block in live)


def _is_indented_as_a_value(before: bytes, indentation: bytes) -> bool:
    """As under YAML's `ca.crt: |`, or as a whole file. Elsewhere, a title could be another name."""
    if not indentation:
        return False
    for line in reversed(before[-65536:].split(b"\n")[:-1]):
        if line.strip() and not line.startswith(indentation):
            return bool(_STARTS_A_VALUE.search(line[-200:]))
    return True


def _leaves_its_quotes(rest: bytes, end: int, gaps: list[bytes]) -> bool:
    """Whether the quote that closes the last value also stands between two blocks."""
    closing = _UNESCAPED_QUOTE.search(rest[end:].partition(b"\n")[0])
    if closing is None:
        return False
    return any(closing[0] in gap.replace(b"\\" + closing[0], b"") for gap in gaps)
