"""Asks OpenSSL directly, past any patch of ssl.SSLContext."""

from __future__ import annotations

import _ssl
import ssl
from typing import Any

from .._formats.blocks import Contents


def class_of(context_class: type) -> Any:
    """The base class that is written in C, which nobody can patch."""
    return context_class.__mro__[-2]  # The last is `object`.


def new_context() -> ssl.SSLContext:
    """For a trial load. It is a subclass, because PyPy cannot make one of the native class."""
    scratch_class = type("Scratch", (_ssl._SSLContext,), {})
    context: ssl.SSLContext = scratch_class(ssl.PROTOCOL_TLS_CLIENT)
    return context


def holds_just(context: ssl.SSLContext, expected: Contents) -> bool:
    """get_ca_certs lists only CAs. Other certificates, and CRLs, can only be counted."""
    counts = context.cert_store_stats()
    if counts["x509"] != len(expected.certificates) or counts["crl"] != len(expected.crls):
        return False
    return expected.certificates.issuperset(context.get_ca_certs(binary_form=True))
