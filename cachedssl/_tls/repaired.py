"""Loads CAs that do not come as a file which OpenSSL accepts."""

from __future__ import annotations

import ssl
from contextlib import ExitStack

from .._diagnostics.events import CALoad
from .._errors import BadFile
from .._formats import blocks, cas, der
from .._formats.pem import Unreadable
from .._formats.reader import Item
from .files import MAX_BYTES
from .memory import path_to, path_to_public
from .trust_store import TrustStore

_DATA = "the data given as extra_ca"


def load_data(store: TrustStore, data: bytes, result: CALoad) -> None:
    """Give `data` the trust that it would have as a file."""
    if len(data) > MAX_BYTES:
        raise _bad(_DATA, "it is over 16 MiB. Pass only the CA's certificates")
    if not any(block.label in blocks.RESTRICTION_LABELS for block in blocks.taken_from(data)):
        with ExitStack() as stack:
            path = _path_to(data, stack)
            if path is not None and store.try_load(data, cafile=path):
                result.note_accepted(_DATA, data)
                return
    load_repaired(store, data, _DATA)


def _path_to(data: bytes, stack: ExitStack) -> str | None:
    """Certificates may pass through a disk. What may be a key that was passed by mistake, not."""
    if b"CERTIFICATE-----" in data and b"PRIVATE KEY" not in data:
        return path_to_public(data, stack)
    return path_to(data, stack)


def load_repaired(store: TrustStore, data: bytes, name: str) -> None:
    try:
        certificates = cas.certificates(data)
        if not _try_certificates(store, certificates):
            require_valid(certificates)
            raise Unreadable("OpenSSL refuses its certificates. Export it again, as PEM")
    except Unreadable as cause:
        raise _bad(name, cause.about(None if name == _DATA else name)) from None


def _try_certificates(store: TrustStore, certificates: list[Item]) -> bool:
    # As PEM, because some Pythons fail on DER under OpenSSL 3.6 (cpython 151504).
    text = b"".join(der.to_pem("CERTIFICATE", item.data) for item in certificates)
    return store.try_load(text, cadata=text.decode())


def require_valid(certificates: list[Item]) -> None:
    scratch = TrustStore(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    for item in certificates:
        if not _try_certificates(scratch, [item]):
            raise Unreadable(
                f"OpenSSL finds no valid certificate at {item.place}. Export it again, as PEM"
            )


def _bad(name: str, cause: object) -> BadFile:
    return BadFile(f"Cannot use {name} as a CA bundle: {cause}", name)
