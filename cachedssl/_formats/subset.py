"""Does a context already hold CA content that it did not load in this very form?"""

from __future__ import annotations

import os
import ssl
from typing import Any

from .._tls.files import snapshot


def holds_every_certificate(
    context: ssl.SSLContext, context_class: Any, cafile: Any = None, cadata: Any = None
) -> bool:
    """True only for plain CA certificates: a CRL or a trust setting cannot be compared."""
    file = None if cafile is None else snapshot(os.fsdecode(cafile))
    if file and (file.problem or file.is_directory or b"TRUSTED CERTIFICATE" in file.read()):
        return False
    scratch = context_class(ssl.PROTOCOL_TLS_CLIENT)
    try:
        scratch.load_verify_locations(file and file.target(), None, cadata)
    except ssl.SSLError:
        return False
    offered, stats = scratch.get_ca_certs(binary_form=True), scratch.cert_store_stats()
    if stats["crl"] or stats["x509"] != len(offered) or (file and file.has_changed()):
        return False
    return set(offered) <= set(context.get_ca_certs(binary_form=True))
