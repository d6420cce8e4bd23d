"""http.client, and so urlopen: the context of a connection that was given none.

The ssl module's own factory is not hooked, since programs call it, keep it and replace it.
"""

from __future__ import annotations

import ssl
import sys
from types import ModuleType
from typing import Any

from .._errors import REMOVE_THE_PATCH, ContextError, Uncacheable
from .._patches import Function, Hook, bind, module_of
from .._tls.settings import Identity, TLSSettings
from . import seams, state
from .builder import Factory
from .handle import context_like, identity_of
from .shared import find_shared

_CREATE_HTTPS_CONTEXT = "ssl _create_default_https_context set_alpn_protocols post_handshake_auth"


def hooks(module: ModuleType) -> list[Hook]:
    if hasattr(module, "_create_https_context"):
        return [Hook(module, "_create_https_context", _wrap_factory)]
    if sys.version_info < (3, 12):
        for cls in module.HTTPConnection.__subclasses__():  # Mocks replace the name.
            if (cls.__module__, cls.__name__) == ("http.client", "HTTPSConnection"):
                return [Hook(cls, "__init__", _wrap_init)]
    seams.left_alone(seams.unexpected("http.client"), "http.client")
    return []


def _wrap_factory(original: Function) -> Function:
    def hook(http_version: int) -> object:
        if not state.is_on or _loads_nothing():
            return original(http_version)
        owner = sys.modules["http.client"].HTTPSConnection
        try:
            name = "_create_https_context"
            factory = seams.require_known(original, name, "http.client", _CREATE_HTTPS_CONTEXT)
            return _context(owner, (factory,), (http_version,), _alpn(http_version), None)
        except ContextError as error:
            seams.left_alone(error, owner)
        return original(http_version)

    return hook


def _wrap_init(original: Function) -> Function:
    """Up to Python 3.11, the constructor calls the ssl module's factory itself."""

    def hook(self: Any, *args: Any, **kwargs: Any) -> None:
        if state.is_on and kwargs.get("context") is None and not _loads_nothing():
            try:
                init = seams.require_stock(original, "HTTPSConnection.__init__", "http.client")
                given = seams.by_name(init, args, kwargs)
                identity = identity_of(given.get("cert_file"), given.get("key_file"))
                sets_alpn = "set_alpn_protocols" in init.__code__.co_names  # From 3.10.
                alpn = _alpn(self._http_vsn) if sets_alpn else ()
                kwargs["context"] = _context(type(self), (_set_up,), (), alpn, identity)
            except ContextError as error:
                seams.left_alone(error, type(self))
        bind(original, self)(*args, **kwargs)

    return hook


def _set_up() -> ssl.SSLContext:
    """What that constructor does with the ssl module's context, apart from ALPN."""
    context = ssl.create_default_context()
    if context.post_handshake_auth is not None:
        context.post_handshake_auth = True
    return context


def _loads_nothing() -> bool:
    """PEP 476's way to turn the checks off."""
    factory = ssl._create_default_https_context
    return module_of(factory) == "ssl" and factory.__name__ == "_create_unverified_context"


def _alpn(http_version: int) -> tuple[str, ...]:
    return ("http/1.1",) if http_version == 11 else ()


def _context(
    owner: type,
    functions: tuple[Function, ...],
    arguments: tuple[object, ...],
    alpn: tuple[str, ...],
    identity: Identity | None,
) -> ssl.SSLContext:
    create_default_context = seams.default_context_factory()
    if ssl._create_default_https_context is not create_default_context:
        reason = "other code has replaced ssl._create_default_https_context"
        raise Uncacheable(reason, REMOVE_THE_PATCH)
    functions = (*functions, create_default_context)
    factory = Factory("http.client", functions, arguments, alpn, seams.hidden_inputs(functions))
    settings = TLSSettings(ssl.CERT_REQUIRED, identity=identity).with_system_store()
    context = context_like(find_shared(settings, factory), owner)
    if alpn:
        context.set_alpn_protocols(alpn)
    return context
