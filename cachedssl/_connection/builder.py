"""Builds a context as urllib3 would, with urllib3's own factory."""

from __future__ import annotations

import ssl
from typing import NamedTuple

from .. import _compat
from .._compat import TLSEnvironment
from .._errors import REMOVE_THE_PATCH, Uncacheable, Unshareable
from .._reporting import events
from .._tls import frozen
from .._tls.context import BuiltContext, ca_digests, fill
from .._tls.disk import raise_unless_about_a_file
from .._tls.files import Files
from .._tls.settings import TLSSettings


class Urllib3Builder(NamedTuple):
    environment: TLSEnvironment
    check_hostname: bool
    library: str = "urllib3"

    @property
    def context_class(self) -> type:
        return self.environment.context_class

    def build(self, settings: TLSSettings, files: Files, may_repair: bool) -> BuiltContext:
        context = _new_context(settings)
        frozen.record_writes(context, self.environment.alpn)
        built = fill(context, settings, files, may_repair)
        context.check_hostname = self.check_hostname
        frozen.freeze(context, ca_digests(settings, files))
        return built

    def is_in_force(self) -> bool:
        """The ALPN list aside, which `build` sets itself."""
        now = _compat.current_environment()
        return self.environment == now._replace(alpn=self.environment.alpn)

    def build_uncached(self, settings: TLSSettings) -> ssl.SSLContext:
        """A context for one user alone."""
        files = settings.snapshots()
        for file in files.values():
            if file.problem is None or file.path in settings.system_store:
                continue
            if not isinstance(file.problem, Unshareable):
                raise file.problem
        context = _new_context(settings)
        if self.environment.alpn:
            context.set_alpn_protocols(self.environment.alpn)
        built = fill(context, settings, files, may_repair=True)
        context.check_hostname = self.check_hostname
        events.cas_loaded(context, built.cas)
        return built.context


def builder_for(environment: TLSEnvironment, verify_mode: int, owner: object) -> Urllib3Builder:
    """`owner` is the connection or the ProxyConfig, which may want the name checked otherwise."""
    if verify_mode != ssl.CERT_REQUIRED or _compat.checks_name_itself(owner):
        return Urllib3Builder(environment, check_hostname=False)
    return Urllib3Builder(environment, check_hostname=environment.lets_openssl_check_names)


def require_stock_urllib3(environment: TLSEnvironment) -> None:
    unsupported = _compat.why_unsupported()
    if unsupported is not None:
        raise unsupported
    if not environment.has_stock_functions:
        reason = "another library has replaced urllib3's TLS functions"
        raise Uncacheable(reason, REMOVE_THE_PATCH, is_process_wide=True)


def require_shareable(environment: TLSEnvironment) -> None:
    if not _compat.is_shareable(environment.context_class):
        module = environment.context_class.__module__
        reason = f"{module} has replaced SSLContext with a class that is unsafe to share"
        raise Unshareable(reason, REMOVE_THE_PATCH, is_process_wide=True)


def require_ssl_context(environment: TLSEnvironment) -> None:
    """The options use methods and attributes that pyOpenSSL's context lacks, or ignores."""
    if not _compat.is_ssl_context(environment.context_class):
        module = environment.context_class.__module__
        raise Uncacheable(f"{module} has replaced SSLContext", REMOVE_THE_PATCH)


def _new_context(settings: TLSSettings) -> ssl.SSLContext:
    try:
        return _compat.create_context(settings.verify_mode, settings.versions)
    except (ssl.SSLError, TypeError) as error:
        reason = f"urllib3 did not make a context: {error}"
        raise Uncacheable(reason, "Check the TLS versions and ciphers.") from error
    except OSError as error:
        raise_unless_about_a_file(error)
        raise Uncacheable("SSLKEYLOGFILE cannot be written", "Correct or unset it.") from error
