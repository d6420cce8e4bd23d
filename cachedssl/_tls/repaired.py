"""Loads CAs that do not come as a file which OpenSSL accepts, or says why they cannot be used."""

from __future__ import annotations

import shlex
from contextlib import contextmanager
from typing import Iterator

from .._errors import BadFile
from .._formats import blocks, bundles
from .._formats.convert import Unreadable
from .files import MAX_BYTES
from .settings import Source
from .trust_store import TrustStore


def load_refused(store: TrustStore, data: bytes, source: Source) -> bytes:
    """Load `data`, converted if OpenSSL refuses it. Returns the text that was loaded.

    OpenSSL has refused `source`, but if that is a file which is being rewritten, it read other
    bytes than we did. So it is asked about ours. Converting what it accepts could widen trust.
    """
    with blaming(source, "extra_ca", "a CA bundle"):
        if len(data) > MAX_BYTES:
            raise Unreadable("it is over 16 MiB. Pass only the CA's certificates")
        if blocks.has_cas(data) and store.try_load_text(data):
            return data
        readings = bundles.readings(data)  # After the last one, it raises Unreadable.
        pem = next(readings)
        while not store.try_load_text(pem):
            pem = next(readings)
        return pem


def name_of(source: Source, argument: str) -> str:
    if isinstance(source, str):
        return source
    return f"the data given as {argument}"


@contextmanager
def blaming(source: Source, argument: str, role: str) -> Iterator[None]:
    """Name the source in an error that arises, and in any command that the error suggests."""
    try:
        yield
    except Unreadable as cause:
        name = name_of(source, argument)
        name_in_commands = shlex.quote(source) if isinstance(source, str) else "FILE"
        text = str(cause).replace("{file}", name_in_commands)
        raise BadFile(f"Cannot use {name} as {role}: {text}", name) from None
