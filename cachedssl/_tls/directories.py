"""Reads ahead of time what OpenSSL would look up in a CA directory during its handshakes.

A shared context must not have that look-up. It writes to the context from many threads, which can
crash the process (openssl 28171), and what one handshake has read stays trusted for all the others.
"""

from __future__ import annotations

from .._errors import BadFile
from .._formats import blocks, der
from .files import Snapshot, read_file, snapshot
from .watch import Watch


def read_ahead(directories: list[Snapshot], held: bytes, watch: Watch) -> tuple[bytes, bool]:
    """The PEM that a look-up would find, and whether loading that is sure to give the same trust.

    OpenSSL looks only for a subject that it lacks, under the names HASH.0, HASH.1 and so on. So an
    entry is passed over, unread, if its subject is in the PEM `held` or in an earlier directory.

    The trust may differ if an entry has anything else: a CA under another's name, which is trusted
    only in a handshake that reads that entry, or DER, which only the system store reads.
    """
    certificates = blocks.decoded(held, blocks.CERTIFICATE_LABELS)
    stems = {der.entry_stem(certificate) for certificate in certificates}
    found, others = [], set()
    for directory in directories:
        counts: dict[str, int] = {}  # How many entries of each stem have been reached.
        for name in sorted(directory.entries, key=len):  # That puts .9 before .10.
            stem = name.rstrip("0123456789").lower()
            if stem in stems:
                continue
            is_reached = name == f"{stem}{counts.get(stem, 0)}"  # OpenSSL stops at a gap.
            for text, data, its_stem in _blocks_in(watch.add_entry(directory, name)):
                if is_reached and its_stem == stem:
                    found.append(text + b"\n")
                    certificates.add(data)
                    counts[stem] = int(name[len(stem) :]) + 1
                else:
                    others.add(data)
        stems.update(counts)
    return b"".join(found), others <= certificates


def _blocks_in(path: str) -> list[tuple[bytes, bytes, str]]:
    """The text, DER and stem of each certificate and CRL. An entry that is no PEM has no stem."""
    snapshot(path).wait_until_settled()
    try:
        text, _ = read_file(path, path)
    except BadFile:  # OpenSSL passes over it too. Dangling links are common.
        return []
    found = []
    for block in blocks.taken_from(text):
        if not block.is_closed:
            return [(text, text, "")]
        if block.label in blocks.CA_LABELS:
            data = blocks.from_base64(block.body)
            found.append((block.text, data, der.entry_stem(data, block.label == "X509 CRL")))
    return found or [(text, text, "")]
