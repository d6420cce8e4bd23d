"""Loads CAs that do not come as a file which OpenSSL accepts."""

from __future__ import annotations

from contextlib import ExitStack

from .._errors import BadFile
from .._formats import cas, der
from .._formats.pem import Unreadable
from .._reporting.events import CALoad
from .disk import MAX_BYTES
from .memory import path_to, path_to_public
from .openssl import TrustStore

_DATA = "the data given as extra_ca"


def load_data(store: TrustStore, data: bytes, result: CALoad) -> None:
    """Give `data` the trust that it would have as a file."""
    if len(data) > MAX_BYTES:
        raise _bad(_DATA, "it is over 16 MiB. Pass only the CA's certificates")
    if not cas.has_restriction(data):
        with ExitStack() as stack:
            path = _path_to(data, stack)
            if path is not None and store.try_load(data, cafile=path):
                result.accepted.append((_DATA, data))
                return
    load(store, data, _DATA)


def _path_to(data: bytes, stack: ExitStack) -> str | None:
    """Certificates may pass through a disk. What may be a key that was passed by mistake, not."""
    if b"CERTIFICATE-----" in data and b"PRIVATE KEY" not in data:
        return path_to_public(data, stack)
    return path_to(data, stack)


def load(store: TrustStore, data: bytes, name: str) -> None:
    try:
        places = cas.certificates(data)
    except Unreadable as cause:
        raise _bad(name, cause.about(None if name == _DATA else name)) from None
    if _try_certificates(store, *places):
        return
    culprit = "its start"
    for certificate, place in places.items():
        if not _try_certificates(store, certificate):
            culprit = place
            break
    raise _bad(name, f"OpenSSL finds no valid certificate at {culprit}. Export it again, as PEM")


def _try_certificates(store: TrustStore, *certificates: bytes) -> bool:
    # As PEM, because some Pythons fail on DER under OpenSSL 3.6 (cpython 151504).
    text = b"".join(der.to_pem("CERTIFICATE", certificate) for certificate in certificates)
    return store.try_load(text, cadata=text.decode())


def _bad(name: str, cause: object) -> BadFile:
    return BadFile(f"Cannot use {name} as a CA bundle: {cause}", name)
