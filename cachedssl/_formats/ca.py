"""Loads CA material that is not a file which OpenSSL accepts, and counts what OpenSSL skipped."""

from __future__ import annotations

import re
import ssl
from contextlib import ExitStack

from .._errors import BadFile
from .._tls.files import MAX_BYTES
from .._tls.trust import is_accepted
from . import der, repair
from .memory import path_to
from .pem import Unreadable

_DATA = "the data given as extra_ca"
_RESTRICTION = re.compile(rb"-----BEGIN (TRUSTED CERTIFICATE|X509 CRL)")


def load_data(context: ssl.SSLContext, data: bytes) -> list[tuple[str, bytes]]:
    """Give `data` the trust that it would have as a file. Returns it if it needed no repair."""
    # Restrictions are refused everywhere, because some systems have no path to give the data.
    if len(data) <= MAX_BYTES and not _has_restriction(data):
        with ExitStack() as stack:
            if (path := path_to(data, stack)) and is_accepted(context, cafile=path):
                return [(_DATA, data)]
    load_repaired(context, data, _DATA)
    return []


def load_repaired(context: ssl.SSLContext, data: bytes, name: str) -> None:
    try:
        if len(data) > MAX_BYTES:
            raise Unreadable("it is over 16 MiB. Pass only the CA's certificates")
        places = repair.certificates(data)
        if not _accepts(context, *places):
            place = next((p for c, p in places.items() if not _accepts(context, c)), "its start")
            raise Unreadable(
                f"OpenSSL finds no valid certificate at {place}. Export it again, as PEM"
            )
    except Unreadable as cause:
        raise BadFile(f"Cannot use {name} as a CA bundle: {cause}", name) from None


def skipped_warnings(context: ssl.SSLContext, accepted: list[tuple[str, bytes]]) -> list[str]:
    apparent = {name: repair.apparent_certificates(data) for name, data in accepted}
    skipped = len(set().union(*apparent.values())) - context.cert_store_stats()["x509"]
    if skipped <= 0:
        return []
    trusted = set(context.get_ca_certs(binary_form=True))
    names = " or ".join(name for name, found in apparent.items() if found - trusted)
    return [
        f"OpenSSL skipped {skipped} certificate(s) in {names}, which stay untrusted. "
        "Look for UTF-16 or DER appended to it, or an indented block."
    ]


def _has_restriction(data: bytes) -> bool:
    """One that is commented out does not count."""
    starts = (match.start() for match in _RESTRICTION.finditer(data))
    return any(data[start - 1 : start] in (b"", b"\n", b"\xbf") for start in starts)


def _accepts(context: ssl.SSLContext, *certificates: bytes) -> bool:
    # As PEM, because some Pythons fail on DER under OpenSSL 3.6 (cpython 151504).
    text = b"".join(der.to_pem("CERTIFICATE", certificate) for certificate in certificates)
    return is_accepted(context, cadata=text.decode())
