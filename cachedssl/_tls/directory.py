"""Keeps a CA directory's roots visible beside extra_ca.

OpenSSL looks in a directory only for a subject that it has not found elsewhere, so a root with the
same subject would hide the directory's. Loading the entries up front keeps both.
"""

from __future__ import annotations

import itertools
import os
import re
import ssl
from contextlib import suppress

from .._errors import BadFile
from .._formats import der, pem
from .disk import hashed_entries, read
from .openssl import try_load

_BLOCK = re.compile(
    rb"(?m)^-----BEGIN (|X509 |TRUSTED )CERTIFICATE-----\s*\n([^-]*)^-----END \1CERTIFICATE-----"
)


def load_entries(context: ssl.SSLContext, directory: str) -> None:
    """Load the certificates that OpenSSL's own look-up would find there, and no others."""
    names = set(hashed_entries(directory))
    for subject in sorted({name[:8] for name in names}):
        for number in itertools.count():  # OpenSSL stops at the first gap or unreadable entry.
            name = f"{subject}.{number}"
            if name not in names:
                break
            if not _load_entry(context, os.path.join(directory, name), subject):
                break


def _load_entry(context: ssl.SSLContext, path: str, subject: str) -> bool:
    with suppress(BadFile, ValueError):
        data = read(path, path)[0]
        blocks = [(kind, pem.unbase64(body.decode())) for kind, body in _BLOCK.findall(data)]
        wanted = [(kind, block) for kind, block in blocks if der.subject_hash(block) == subject]
        if len(wanted) == data.count(b"-----BEGIN"):
            return try_load(context, path, cafile=path)
        if all(kind != b"TRUSTED " for kind, _ in wanted):  # cadata would drop its restrictions.
            texts = [der.to_pem("CERTIFICATE", block).decode() for _, block in wanted]
            return bool(blocks) and all(try_load(context, cadata=text) for text in texts)
    return False
