"""Reads ahead of time what OpenSSL would look up in a CA directory during its handshakes.

A shared context must not have that look-up. It writes to the context from many threads, which can
crash the process (openssl 28171), and what one handshake has read stays trusted for all the others.

OpenSSL reads entries with other code than it reads files. The two agree on an entry that is plainly
one PEM certificate or CRL, so nothing else is read ahead.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from .._errors import BadFile
from .._formats import blocks, der
from .files import Snapshot, read_file, snapshot
from .watch import Watch

_LABELS = ("CERTIFICATE", "TRUSTED CERTIFICATE", blocks.CRL_LABEL)
_MAY_BE_READ_OTHERWISE = re.compile(rb"\0|-----BEGIN|-----END")


class ReadAhead(NamedTuple):
    pem: bytes
    odd_entry: str | None  # If there is one, only OpenSSL's own look-up gives OpenSSL's verdicts.


class _Block(NamedTuple):
    """The first block of an entry."""

    text: bytes
    der: bytes  # Without any trust settings.
    is_crl: bool
    is_alone: bool


def read_ahead(directories: list[Snapshot], held: blocks.Contents, watch: Watch) -> ReadAhead:
    """What a look-up would add to a context that has `held`.

    OpenSSL looks only for a subject that it lacks, under the names HASH.0, HASH.1 and so on. So an
    entry is passed over, unread, if its subject is in `held` or in an earlier directory.
    """
    known = held.certificates.copy()
    stems = {der.entry_stem(certificate) for certificate in known}
    found = []
    others: dict[str, bytes | None] = {}  # For each other entry, the one thing that it holds.
    for directory in directories:
        counts: dict[str, int] = {}  # How many entries of each stem have been reached.
        for name in sorted(directory.entries, key=len):  # That puts .9 before .10.
            stem = name.rstrip("0123456789").lower()
            if stem in stems:
                continue
            path = watch.add_entry(directory, name)
            if snapshot(path).signature is None:  # Dangling links are common.
                continue
            block = _first_block(path)
            if block is None:
                others[path] = None
                continue
            number = counts.get(stem, 0)
            is_reached = name == f"{stem}{number}"  # OpenSSL stops at a gap.
            is_found = is_reached and der.entry_stem(block.der, block.is_crl) == stem
            if is_found:
                found.append(block.text + b"\n")
            if is_found and block.is_alone:
                known.add(block.der)
                counts[stem] = number + 1
            else:
                others[path] = block.der if block.is_alone else None
        stems.update(counts)
        # The first directory is searched for a CRL even if the context has one.
        stems.update(der.entry_stem(crl, is_crl=True) for crl in held.crls)
    # A copy of what the context has adds nothing. Many systems link each CA under an old hash too.
    odd = [path for path, content in others.items() if content not in known]
    return ReadAhead(b"".join(found), odd[0] if odd else None)


def _first_block(path: str) -> _Block | None:
    """None unless the entry starts with a well-formed block, or with plain text and then one."""
    snapshot(path).wait_until_settled()
    try:
        text, _ = read_file(path, path)
    except BadFile:
        return None
    block = blocks.first(text, "")
    if block is None or not block.is_closed or block.label not in _LABELS:
        return None
    before = text[: block.start]
    after = text[block.start + len(block.text) :]
    starts_a_line = before[-1:] in (b"", b"\n")  # OpenSSL 1.1.1 refuses a byte order mark here.
    if not starts_a_line or _MAY_BE_READ_OTHERWISE.search(before):
        return None
    try:
        signed, *trust_settings = der.elements(blocks.from_base64(block.body))
    except ValueError:
        return None
    # In an entry, OpenSSL obeys trust settings under any label. In a file, it needs this one.
    if trust_settings and block.label != "TRUSTED CERTIFICATE":
        return None
    is_alone = not _MAY_BE_READ_OTHERWISE.search(after)
    lines = block.text + after.partition(b"\n")[0]
    return _Block(lines, signed.whole, block.label == blocks.CRL_LABEL, is_alone)
