"""Builds one context, as urllib3 would, and freezes it."""

from __future__ import annotations

import ssl
import time

from .. import _compat, _events
from .._errors import Refused, Uncacheable
from . import frozen, identity, trust
from .files import Files, digest_of, raise_unless_about_a_file
from .settings import Configure, ContextKey, TLSSettings


class Loaded:
    """A frozen context, and what building it showed."""

    def __init__(self, settings: TLSSettings, files: Files, may_repair: bool) -> None:
        self.key: ContextKey | None = None  # Set when it enters a cache.
        self.context = context = _new_context(settings)
        frozen.record_writes(context, settings.environment.alpn)
        # The identity is first, because a half-rotated pair is retried and this load is cheap.
        self.client_chain = identity.load(context, settings, files, may_defer=True)
        started = time.perf_counter()
        self.has_cas = bool(settings.ca_paths or settings.ca_data or settings.system_store)
        _events.count(loads=self.has_cas)
        self.is_repaired, self.warnings = trust.load(context, settings, files, may_repair)
        self.seconds = time.perf_counter() - started
        if settings.configure:
            _configure(context, settings.configure.function)
            if self.client_chain is None:
                self.client_chain = identity.load(context, settings, files, may_defer=False)
        context.check_hostname = settings.check_hostname
        held = {digest_of(part) for part in settings.extra_ca if isinstance(part, bytes)}
        held.update(files[p].digest for p in settings.ca_paths + settings.extra_ca if p in files)
        frozen.freeze(context, held)


def _new_context(settings: TLSSettings) -> ssl.SSLContext:
    version, minimum, maximum = settings.versions
    limits = {"ssl_minimum_version": minimum, "ssl_maximum_version": maximum}
    try:
        context: ssl.SSLContext = _compat.connection.create_urllib3_context(
            ssl_version=_compat.ssl_util.resolve_ssl_version(version),
            cert_reqs=settings.verify_mode,
            **({} if _compat.URLLIB3_1 else limits),
        )
    except (ssl.SSLError, TypeError) as error:
        reason = f"urllib3 did not make a context: {error}"
        raise Uncacheable(reason, "Check the TLS versions and ciphers.") from error
    except OSError as error:
        raise_unless_about_a_file(error)
        raise Uncacheable("SSLKEYLOGFILE cannot be written", "Correct or unset it.") from error
    return context


def _configure(context: ssl.SSLContext, configure: Configure) -> None:
    context.check_hostname = context.verify_mode != ssl.CERT_NONE  # The same on every urllib3.
    before = context.verify_mode, context.check_hostname
    try:
        configure(context)
    except OSError as error:
        raise Refused(f"configure= failed: {error}") from error
    if (context.verify_mode, context.check_hostname) != before:
        raise ValueError(
            "configure= may not change verify_mode or check_hostname. Use the verify argument."
        )
