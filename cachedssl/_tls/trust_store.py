"""Hands CAs to OpenSSL, tells its refusal from other failures, and checks what it then holds."""

from __future__ import annotations

import _ssl
import functools
import ssl
from contextlib import suppress
from typing import Any

from .._errors import BadFile, Unshareable
from .._formats import blocks
from .files import BEING_REPLACED, Snapshot, is_refusal, raise_unless_about_a_file


class TrustStore:
    """The CAs of a context that is being filled."""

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
        """After a load by code that is not ours, raise unless the context holds just `texts`.

        An extra certificate would widen the trust of everybody who gets this context, and a missing
        CRL would let a revoked server in.

        get_ca_certs lists only CAs. Any other certificate is there if adding it adds nothing.
        """
        context, text = self.context, b"\n".join(self.texts)
        certificates = blocks.decoded(text, blocks.CERTIFICATE_LABELS)
        listed = set(context.get_ca_certs(binary_form=True))
        before = context.cert_store_stats()
        native: Any = type(context).__mro__[-2]  # The class that nobody can patch.
        for certificate in certificates - listed:
            with suppress(ssl.SSLError):  # The counts below then differ.
                native.load_verify_locations(context, cadata=ssl.DER_cert_to_PEM_cert(certificate))
        crls = blocks.decoded(text, blocks.CRL_LABELS)
        expected = {**before, "x509": len(certificates), "crl": len(crls)}
        if not (listed <= certificates and before == expected == context.cert_store_stats()):
            reason = "the context has CAs from a place that cachedssl does not watch, or lacks some"
            raise Unshareable(reason, "Remove any patch of SSLContext that changes what it loads.")


@functools.lru_cache(maxsize=16)  # A file keeps its Snapshot until it changes.
def needs_repair(file: Snapshot) -> bool:
    """Whether OpenSSL refuses the file. It is asked past any patch of ssl.SSLContext."""
    if not file.is_sound_file:
        return False
    # A subclass, because PyPy cannot make an instance of the native class itself.
    scratch = TrustStore(type("Scratch", (_ssl._SSLContext,), {})(ssl.PROTOCOL_TLS_CLIENT))
    return not scratch.try_load(b"", file.path, cafile=file.name_to_load())
