"""Reads ahead of time what OpenSSL would look up in a CA directory during its handshakes.

A cached context must not have that look-up. It writes to the context from many threads, which can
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
    reader = _Reader(held, watch)
    for directory in directories:
        reader.read(directory)
    return ReadAhead(b"".join(reader.found), reader.first_odd_entry())


class _Reader:
    """An entry's *stem* is its name without the number: the hash of a subject, and "." or ".r"."""

    def __init__(self, held: blocks.Contents, watch: Watch) -> None:
        self.found: list[bytes] = []  # The PEM of each entry that a look-up would find.
        self._watch = watch
        self._held_crls = held.crls
        self._known = held.certificates.copy()  # As DER: what is held, and what has been found.
        self._answered_stems = {der.entry_stem(certificate) for certificate in self._known}
        # Each entry that is misnamed or not plain, and the one thing that it holds, if it has one.
        self._irregular: dict[str, bytes | None] = {}

    def read(self, directory: Snapshot) -> None:
        next_numbers: dict[str, int] = {}  # For each stem, the number that OpenSSL would try next.
        for name in sorted(directory.entries, key=len):  # That puts .9 before .10.
            stem = name.rstrip("0123456789").lower()
            if stem in self._answered_stems:
                continue
            path = self._watch.add_entry(directory, name)
            if snapshot(path).signature is None:  # Dangling links are common.
                continue
            number = next_numbers.get(stem, 0)
            is_reached = name == f"{stem}{number}"  # OpenSSL stops at a gap.
            if self._read_entry(path, stem, is_reached):
                next_numbers[stem] = number + 1
        self._answered_stems.update(next_numbers)
        # Only now, since the first directory is searched for a CRL even if the context has one.
        for crl in self._held_crls:
            self._answered_stems.add(der.entry_stem(crl, is_crl=True))

    def _read_entry(self, path: str, stem: str, is_reached: bool) -> bool:
        """Returns whether the entry is plain: one block, under the name that OpenSSL looks for."""
        block = _first_block(path)
        if block is None:
            self._irregular[path] = None
            return False
        is_found = is_reached and der.entry_stem(block.der, block.is_crl) == stem
        if is_found:
            self.found.append(block.text + b"\n")
        if not block.is_alone:
            self._irregular[path] = None
            return False
        if not is_found:
            self._irregular[path] = block.der
            return False
        self._known.add(block.der)
        return True

    def first_odd_entry(self) -> str | None:
        """A copy of what the context has is harmless. Many systems also link CAs by an old hash."""
        for path, content in self._irregular.items():
            if content not in self._known:
                return path
        return None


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
    rest_of_last_line, _, _ = after.partition(b"\n")
    return _Block(
        text=block.text + rest_of_last_line,
        der=signed.whole,
        is_crl=block.label == blocks.CRL_LABEL,
        is_alone=is_alone,
    )
