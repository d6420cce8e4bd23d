"""Loads CAs into one context, and knows what that context should therefore hold."""

from __future__ import annotations

import binascii
import re
import ssl
from contextlib import suppress
from typing import Any

from .._errors import BadFile, Unshareable
from .disk import BEING_REPLACED, is_refusal, raise_unless_about_a_file

# A block as OpenSSL's file reader takes it.
_BLOCK = rb"-----BEGIN (?:X509 |TRUSTED )?%s-----[ \t\r]*\n([^-]*)-----END"
_LINE_STARTS = (b"", b"\n", b"\xbf")  # The last one ends a byte order mark.


class TrustStore:
    def __init__(self, context: ssl.SSLContext) -> None:
        self.context = context
        self.texts: list[bytes] = []  # The PEM that OpenSSL has accepted.

    def try_load(self, text: bytes, name: str = "the CAs", **source: str | bytes) -> bool:
        """`source` holds `text`. False only if OpenSSL refuses that; other failures are raised."""
        try:
            self.context.load_verify_locations(**source)
        except BEING_REPLACED as error:
            raise BadFile(f"Cannot read {name}: {error.strerror}.", name) from None
        except OSError as error:
            if is_refusal(error):
                return False
            raise_unless_about_a_file(error)
            raise
        self.texts.append(text)
        return True

    def certificate_count(self) -> int | None:
        try:
            return self.context.cert_store_stats()["x509"]
        except (AttributeError, NotImplementedError):  # pyOpenSSL's and truststore's do not say.
            return None

    def require_exact(self) -> None:
        """For a load by code that is not ours: the context holds `texts`, no more and no less.

        get_ca_certs lists only CAs. Any other certificate is there if adding it adds nothing.
        """
        context = self.context
        certificates = self._blocks(b"CERTIFICATE")
        listed = set(context.get_ca_certs(binary_form=True))
        before = context.cert_store_stats()
        native: Any = type(context).__mro__[-2]  # The class that nobody can patch.
        for certificate in certificates - listed:
            with suppress(ssl.SSLError):  # The counts below then differ.
                native.load_verify_locations(context, cadata=ssl.DER_cert_to_PEM_cert(certificate))
        expected = {**before, "x509": len(certificates), "crl": len(self._blocks(b"CRL"))}
        if not (listed <= certificates and before == expected == context.cert_store_stats()):
            reason = "the context has CAs from a place that cachedssl does not watch, or lacks some"
            raise Unshareable(reason, "Remove any patch of SSLContext that changes what it loads.")

    def _blocks(self, label: bytes) -> set[bytes]:
        found = set()
        for text in self.texts:
            for block in re.finditer(_BLOCK % label, text):
                if text[block.start() - 1 : block.start()] not in _LINE_STARTS:
                    continue
                with suppress(binascii.Error):
                    found.add(_without_trust_settings(binascii.a2b_base64(block[1])))
        return found


def _without_trust_settings(der: bytes) -> bytes:
    """Those follow the certificate, whose length is in its first bytes."""
    if der.startswith(b"\x30\x82"):
        return der[: 4 + int.from_bytes(der[2:4], "big")]
    return der
