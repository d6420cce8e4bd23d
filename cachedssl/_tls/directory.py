"""Keeps a CA directory's roots visible beside extra_ca.

OpenSSL looks in a directory only for a subject that it has not found elsewhere, so a root with the
same subject would hide the directory's. Loading the entries up front keeps both.
"""

from __future__ import annotations

import itertools
import os
import re
from contextlib import suppress

from .._errors import BadFile
from .._formats import der
from .._formats.pem import unbase64
from .disk import hashed_entries, read
from .openssl import TrustStore

_BLOCK = re.compile(
    rb"(?m)^-----BEGIN (|X509 |TRUSTED )CERTIFICATE-----\s*\n([^-]*)^-----END \1CERTIFICATE-----"
)


def load_entries(store: TrustStore, directory: str) -> None:
    """Load the certificates that OpenSSL's own look-up would find there, and no others."""
    names = set(hashed_entries(directory))
    for subject in sorted({name[:8] for name in names}):
        for number in itertools.count():  # OpenSSL stops at the first gap or unreadable entry.
            name = f"{subject}.{number}"
            if name not in names:
                break
            if not _load_entry(store, os.path.join(directory, name), subject):
                break


def _load_entry(store: TrustStore, path: str, subject: str) -> bool:
    with suppress(BadFile, ValueError):
        data = read(path, path)[0]
        blocks = [(kind, unbase64(body.decode())) for kind, body in _BLOCK.findall(data)]
        wanted = [(kind, block) for kind, block in blocks if der.subject_hash(block) == subject]
        if len(wanted) == data.count(b"-----BEGIN"):
            return store.try_load(data, path, cafile=path)
        if all(kind != b"TRUSTED " for kind, _ in wanted):  # cadata would drop its restrictions.
            texts = [der.to_pem("CERTIFICATE", block) for _, block in wanted]
            return bool(blocks) and all(store.try_load(pem, cadata=pem.decode()) for pem in texts)
    return False
