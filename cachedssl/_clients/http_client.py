"""http.client, and so urlopen: the context of a connection that was given none.

The ssl module's own factory is not hooked, since programs call it, keep it and replace it.
"""

from __future__ import annotations

import functools
import ssl
import sys
from types import ModuleType
from typing import Any

from .. import _switch
from .._diagnostics import events
from .._errors import Uncacheable
from .._patches import Function, Hook, bind, defined_class
from .._tls.settings import Identity, TLSSettings
from . import seams
from .cached import Factory, find_trust
from .client_context import context_like, identity_of

# Every name that a known version of _create_https_context uses.
_VOCABULARY = "ssl _create_default_https_context set_alpn_protocols post_handshake_auth"


def hooks(module: ModuleType) -> list[Hook]:
    if hasattr(module, "_create_https_context"):
        return [Hook(module, "_create_https_context", functools.partial(_on_factory, module))]
    cls = defined_class(module, "HTTPSConnection")
    if sys.version_info < (3, 12) and cls is not None:
        return [Hook(cls, "__init__", functools.partial(_on_init, module))]
    seams.left_alone(seams.unexpected("http.client"), "http.client")
    return []


def warm_up(module: ModuleType, verify: object) -> None:
    module.HTTPSConnection("host.invalid")  # The object connects only for a request.


def _on_factory(module: ModuleType, original: Function, http_version: int) -> object:
    if _may_save_a_load(module):
        with seams.or_left_alone("http.client"):
            seams.require_known(original, "_create_https_context", "http.client", _VOCABULARY)
            context = _context(module, _alpn(http_version), module.HTTPSConnection, None)
            if context is not None:
                return context
    return original(http_version)


def _on_init(module: ModuleType, original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
    """Up to Python 3.11, the constructor calls the ssl module's factory itself."""
    if kwargs.get("context") is None and _may_save_a_load(module):
        with seams.or_left_alone(type(self)):
            init = seams.require_stock(original, "HTTPSConnection.__init__", "http.client")
            given = seams.by_name(init, args, kwargs)
            identity = identity_of(given.get("cert_file"), given.get("key_file"))
            alpn: tuple[str, ...] = ()
            if "set_alpn_protocols" in init.__code__.co_names:  # From Python 3.10.
                alpn = _alpn(self._http_vsn)
            kwargs["context"] = _context(module, alpn, type(self), identity)
    bind(original, self)(*args, **kwargs)


def _may_save_a_load(module: ModuleType) -> bool:
    """Not after a program has turned the checks off in PEP 476's way."""
    if not _switch.covers_other_clients:
        return False
    return module.ssl._create_default_https_context is not module.ssl._create_unverified_context


def _alpn(http_version: int) -> tuple[str, ...]:
    if http_version == 11:
        return ("http/1.1",)
    return ()


def _context(
    module: ModuleType, alpn: tuple[str, ...], owner: type, identity: Identity | None
) -> ssl.SSLContext | None:
    """None if there is no load to save."""
    settings = TLSSettings(ssl.CERT_REQUIRED, identity=identity).with_system_store()
    if settings.has_nothing_to_save():
        events.nothing_to_save()
        return None
    create = seams.default_context_factory(module.ssl)
    if module.ssl._create_default_https_context is not create:
        raise Uncacheable("other code has replaced ssl._create_default_https_context")
    inputs = seams.hidden_inputs((create,))
    factory = Factory(module.ssl.SSLContext, (create,), alpn, inputs, post_handshake_auth=True)
    context = context_like(find_trust(settings, factory), owner)
    if alpn:
        context.set_alpn_protocols(alpn)
    return context
