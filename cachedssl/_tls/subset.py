"""Does a frozen context already hold the CAs that somebody wants to load into it?"""

from __future__ import annotations

import os
import ssl

from .files import Snapshot, digest_of, snapshot


def adds_nothing(
    context: ssl.SSLContext,
    held: set[str],
    cafile: str | None = None,
    capath: str | None = None,
    cadata: str | bytes | None = None,
) -> bool:
    """`held` has the digests of content that is known to add nothing, and grows."""
    if (cafile, capath, cadata) == (None, None, None):
        return False
    if capath is not None and snapshot(os.fsdecode(capath)).digest not in held:
        return False
    if cafile is not None and not _holds_file(context, held, snapshot(os.fsdecode(cafile))):
        return False
    return cadata is None or _holds_data(context, held, cadata)


def _holds_file(context: ssl.SSLContext, held: set[str], file: Snapshot) -> bool:
    if file.digest in held:
        return True
    if file.problem or file.is_directory:
        return False
    if b"TRUSTED CERTIFICATE" in file.read():
        return False
    if not _holds_certificates(context, cafile=file.name_to_load()) or file.has_changed():
        return False
    held.add(file.digest)
    return True


def _holds_data(context: ssl.SSLContext, held: set[str], data: str | bytes) -> bool:
    digest = digest_of(data.encode() if isinstance(data, str) else bytes(data))
    if digest not in held and not _holds_certificates(context, cadata=data):
        return False
    held.add(digest)
    return True


def _holds_certificates(context: ssl.SSLContext, **source: str | bytes) -> bool:
    """True only for plain CA certificates: a CRL or a trust setting cannot be compared."""
    scratch = type(context).__bases__[0](ssl.PROTOCOL_TLS_CLIENT)
    try:
        scratch.load_verify_locations(**source)
    except ssl.SSLError:
        return False
    offered = scratch.get_ca_certs(binary_form=True)
    stats = scratch.cert_store_stats()
    if stats["crl"] or stats["x509"] != len(offered):
        return False
    return set(offered) <= set(context.get_ca_certs(binary_form=True))
