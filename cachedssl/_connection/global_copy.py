"""A copy of requests' global context: what Python can read of its CAs and its settings."""

from __future__ import annotations

import functools
import ssl
from typing import Any, NamedTuple

from .. import _compat
from .._tls.settings import Configurer, TLSSettings
from .stand_ins import StandIn

_ATTRIBUTES = (
    *("options", "minimum_version", "maximum_version", "verify_flags"),
    *("hostname_checks_common_name", "post_handshake_auth", "keylog_filename"),
)
_PARTIAL_CHAIN = 0x80000  # Python names this flag from 3.10.


class _Tuning(NamedTuple):
    """A context's settings, apart from its CAs."""

    attributes: tuple[tuple[str, Any], ...]
    ciphers: str

    def apply(self, context: ssl.SSLContext) -> None:
        for name, value in self.attributes:
            if getattr(context, name) != value:
                setattr(context, name, value)
        if _ciphers_of(context) != self.ciphers:
            context.set_ciphers(self.ciphers)


class Copy(StandIn):
    """Takes the global context's place on one connection.

    choose.py turns it into the settings of a cached context. If the connection is left to stock
    instead, it stands for a new context with the same content.
    """

    _cas: str | None  # As PEM. None if they cannot be listed.
    _bundle: str | None  # What is loaded in their place then.
    _tuning: _Tuning | None

    def __init__(self, original: ssl.SSLContext, server: bytes | None = None) -> None:
        """Given a `server`'s certificate, the copy trusts that in place of the CAs."""
        cas = _cas_of(original)
        bundle = None
        if cas is None and _compat.is_shareable(type(original)):  # truststore's needs none.
            bundle = _compat.default_bundle()
        is_pinned = False
        if server is not None and cas is not None:
            cas = ssl.DER_cert_to_PEM_cert(server)
            is_pinned = True
        vars(self).update(_cas=cas, _bundle=bundle, _tuning=_tuning_of(original, is_pinned))

    def added_to(self, settings: TLSSettings) -> TLSSettings:
        if self._bundle is not None:
            settings = settings._replace(ca_paths=(self._bundle, *settings.ca_paths))
        if self._tuning is not None:
            settings = settings._replace(configure=_configurer_for(self._tuning))
        return settings._replace(ca_data=self._cas or None)

    @property
    def _context(self) -> ssl.SSLContext:
        if "_made" not in vars(self):
            context = _compat.create_context(ssl.CERT_REQUIRED, (None, None, None))
            if self._cas or self._bundle:
                context.load_verify_locations(self._bundle, None, self._cas)
            if self._tuning is not None:
                self._tuning.apply(context)
            vars(self)["_made"] = context
        made: ssl.SSLContext = vars(self)["_made"]
        return made


def _cas_of(context: ssl.SSLContext) -> str | None:
    try:
        count = context.cert_store_stats()["x509"]
    except (AttributeError, NotImplementedError):  # pyOpenSSL's and truststore's do not say.
        return None
    return _listed_cas(context, count)


@functools.lru_cache(maxsize=2)
def _listed_cas(context: ssl.SSLContext, count: int) -> str:
    """Certificates are never taken out of a context, so an equal `count` means equal CAs."""
    return "".join(map(ssl.DER_cert_to_PEM_cert, context.get_ca_certs(binary_form=True)))


def _tuning_of(context: ssl.SSLContext, is_pinned: bool) -> _Tuning | None:
    if not hasattr(context, "get_ciphers"):  # pyOpenSSL's.
        return None
    attributes = {name: getattr(context, name) for name in _ATTRIBUTES if hasattr(context, name)}
    if is_pinned:  # The global context has checked the chain.
        attributes["verify_flags"] = _PARTIAL_CHAIN
    return _Tuning(tuple(attributes.items()), _ciphers_of(context))


def _ciphers_of(context: ssl.SSLContext) -> str:
    """As set_ciphers takes them. It has no say in TLS 1.3's."""
    words = [cipher["name"] for cipher in context.get_ciphers() if cipher["protocol"] != "TLSv1.3"]
    if hasattr(context, "security_level"):  # From Python 3.10.
        words.append(f"@SECLEVEL={context.security_level}")
    return ":".join(words)


@functools.lru_cache(maxsize=8)
def _configurer_for(tuning: _Tuning) -> Configurer:
    """The cache compares these by identity, so equal settings must get the same one."""
    return Configurer(tuning.apply)
