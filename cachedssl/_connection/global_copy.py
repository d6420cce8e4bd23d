"""A copy of requests' global context: what Python can read of its CAs and its settings."""

from __future__ import annotations

import functools
import ssl
from contextlib import ExitStack
from typing import NamedTuple

from .. import _compat
from .._formats.blocks import contents_of
from .._tls import native
from .._tls.files import Snapshot, snapshot
from .._tls.memory import path_to_public
from .._tls.settings import TLSSettings
from .stand_ins import StandIn

_ATTRIBUTES = (
    "options",
    "minimum_version",
    "maximum_version",
    "verify_flags",
    "check_hostname",
    "hostname_checks_common_name",
    "post_handshake_auth",
    "keylog_filename",
)
_PARTIAL_CHAIN = 0x80000  # Python names this flag from 3.10.


class Template(NamedTuple):
    """A context's settings, apart from its CAs. It is in the cache key."""

    context_class: type[ssl.SSLContext]
    protocol: int
    attributes: tuple[tuple[str, object], ...]
    ciphers: str

    def new_context(self) -> ssl.SSLContext:
        context = self.context_class(self.protocol)
        context.verify_mode = ssl.CERT_REQUIRED
        for name, value in self.attributes:
            if getattr(context, name) != value:
                setattr(context, name, value)
        if _ciphers_of(context) != self.ciphers:
            context.set_ciphers(self.ciphers)
        return context


class _CAs(NamedTuple):
    bundle: str | None = None  # A path.
    pem: bytes | None = None
    # Whether the copy cannot trust more than the global context does. It may if its CAs come from
    # get_ca_certs, which leaves out their trust settings.
    is_never_wider: bool = False


class Copy(StandIn):
    """Takes the global context's place on one connection.

    choose.py turns it into a cached context. If the connection is left to stock instead, it stands
    for a new context with the same content.
    """

    cas: _CAs
    template: Template | None  # None for pyOpenSSL's context, which does not show its settings.

    def __init__(self, original: ssl.SSLContext, server: bytes | None = None) -> None:
        """Given a `server`'s certificate, the copy trusts that in place of the CAs."""
        if server is None:
            cas = _cas_of(original)
        else:
            cas = _CAs(pem=ssl.DER_cert_to_PEM_cert(server).encode())
        template = _template_of(original, is_pinned=server is not None)
        vars(self).update(cas=cas, template=template)  # A StandIn passes assignments on.

    def added_to(self, settings: TLSSettings) -> TLSSettings:
        if self.cas.bundle:
            return settings._replace(ca_paths=(self.cas.bundle, *settings.ca_paths))
        if self.cas.pem:
            return settings._replace(extra_ca=(self.cas.pem,))
        return settings

    @property
    def _context(self) -> ssl.SSLContext:
        if "_made" not in vars(self):
            vars(self)["_made"] = self._new_context()
        made: ssl.SSLContext = vars(self)["_made"]
        return made

    def _new_context(self) -> ssl.SSLContext:
        if self.template is None:
            context = _compat.create_context(ssl.CERT_REQUIRED, (None, None, None))
        else:
            context = self.template.new_context()
        if self.cas.bundle:
            context.load_verify_locations(self.cas.bundle)
        if self.cas.pem:
            with ExitStack() as stack:
                context.load_verify_locations(path_to_public(self.cas.pem, stack))
        return context


def class_of_copy(original: ssl.SSLContext) -> type[ssl.SSLContext]:
    """A program's own subclass may need arguments, so its copy has the class beneath it."""
    for cls in type(original).__mro__:
        if _compat.is_safe_to_cache(cls) or _is_truststores(cls):
            return cls
    return ssl.SSLContext


def _is_truststores(cls: type) -> bool:
    return "truststore" in cls.__module__.split(".")


def _cas_of(context: ssl.SSLContext) -> _CAs:
    if _is_truststores(class_of_copy(context)):  # It finds the system's CAs by itself.
        return _CAs(is_never_wider=True)
    bundle = _compat.default_bundle()
    if not hasattr(context, "cert_store_stats"):  # pyOpenSSL's.
        return _CAs(bundle)
    counts = context.cert_store_stats()
    return _listed_cas(context, counts["x509"] + counts["crl"], snapshot(bundle))


@functools.lru_cache(maxsize=2)
def _listed_cas(context: ssl.SSLContext, count: int, bundle: Snapshot) -> _CAs:
    """Nothing is ever taken out of a context, so an equal `count` means equal CAs."""
    if bundle.is_sound_file and native.holds_just(context, contents_of(bundle.peek())):
        return _CAs(bundle.path, is_never_wider=True)
    certificates = context.get_ca_certs(binary_form=True)
    pem = "".join(map(ssl.DER_cert_to_PEM_cert, certificates))
    return _CAs(pem=pem.encode())


def _template_of(context: ssl.SSLContext, is_pinned: bool) -> Template | None:
    if not hasattr(context, "get_ciphers"):
        return None
    attributes = {}
    for name in _ATTRIBUTES:
        if hasattr(context, name):
            attributes[name] = getattr(context, name)
    if is_pinned:  # The global context has checked the chain.
        attributes["verify_flags"] = _PARTIAL_CHAIN
    settings = tuple(attributes.items())
    return Template(class_of_copy(context), context.protocol, settings, _ciphers_of(context))


def _ciphers_of(context: ssl.SSLContext) -> str:
    """As set_ciphers takes them. It has no say in TLS 1.3's."""
    words = [cipher["name"] for cipher in context.get_ciphers() if cipher["protocol"] != "TLSv1.3"]
    if hasattr(context, "security_level"):  # From Python 3.10.
        words.append(f"@SECLEVEL={context.security_level}")
    return ":".join(words)
