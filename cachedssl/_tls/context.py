"""Fills a new context with what its settings name."""

from __future__ import annotations

import ssl
from typing import NamedTuple

from .._errors import ContextError, TooWeak
from .._patches import replaced_members
from .._reporting.events import CALoad
from . import frozen, identity, trust
from .files import Files, digest_of
from .openssl import TrustStore
from .settings import Configure, TLSSettings


class BuiltContext(NamedTuple):
    context: ssl.SSLContext
    client_chain: list[bytes]  # As PEM.
    cas: CALoad


def fill(
    context: ssl.SSLContext, settings: TLSSettings, files: Files, may_repair: bool
) -> BuiltContext:
    # The identity is first, because a half-rotated pair is retried and this load is cheap.
    try:
        client_chain = identity.load(context, settings.identity, files)
    except TooWeak:
        if settings.configure is None:
            raise
        client_chain = None  # configure= may lower the security level.
    store = TrustStore(context)
    cas = trust.load(store, settings, files, may_repair)
    is_to_be_cached = frozen.is_ours(context) and cas.certificate_count is not None
    if is_to_be_cached and replaced_members(type(context).__bases__[0]):  # A loader is wrapped.
        store.require_exact()
    if settings.configure is not None:
        _configure(context, settings.configure.function)
    if client_chain is None:
        client_chain = identity.load(context, settings.identity, files)
    return BuiltContext(context, client_chain, cas)


def ca_digests(settings: TLSSettings, files: Files) -> set[str]:
    digests = set()
    for source in settings.ca_paths + settings.extra_ca:
        digests.add(digest_of(source) if isinstance(source, bytes) else files[source].digest)
    return digests


def _configure(context: ssl.SSLContext, configure: Configure) -> None:
    context.check_hostname = context.verify_mode != ssl.CERT_NONE  # The same on every urllib3.
    before = context.verify_mode, context.check_hostname
    try:
        configure(context)
    except OSError as error:
        raise ContextError(f"configure= failed: {error}") from error
    if (context.verify_mode, context.check_hostname) != before:
        raise ValueError(
            "configure= may not change verify_mode or check_hostname. Use the verify argument."
        )
