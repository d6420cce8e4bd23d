"""The cached context that stands for a library's default one. The library's factory builds it."""

from __future__ import annotations

import functools
import os
import ssl
from contextlib import ExitStack, suppress
from types import FunctionType, GetSetDescriptorType, SimpleNamespace
from typing import Any, Callable, NamedTuple

from .. import _switch
from .._errors import ContextError, Uncacheable
from .._patches import CA_LOADERS, Function, bind, temporarily
from .._tls import frozen
from .._tls.cache import Lookup, default_cache
from .._tls.files import Files, are_current
from .._tls.fill import BuiltContext, fill
from .._tls.memory import path_to_public
from .._tls.settings import TLSSettings
from .._tls.trust_store import TrustStore
from .seams import hidden_inputs


class Ingredients(NamedTuple):
    """What went into a cached context, so that a client can be given the same later."""

    attributes: dict[str, object]
    bundle: bytes  # Empty if OpenSSL refused it.
    directories: tuple[str, ...]


class Factory(NamedTuple):
    """How a library makes a context, before it loads anything. It is in the cache key."""

    context_class: type[ssl.SSLContext]
    functions: tuple[Function, ...]  # The one that makes the context, and then its callers.
    alpn: tuple[str, ...]  # What the library sets before each handshake.
    inputs: tuple[object, ...]
    post_handshake_auth: bool = False  # http.client turns it on.

    def build(self, settings: TLSSettings, files: Files, may_repair: bool) -> BuiltContext:
        context = _call_without_loading(self.functions[0], self.context_class)
        if self.post_handshake_auth and context.post_handshake_auth is not None:
            context.post_handshake_auth = True
        attributes = attributes_of(context)
        frozen.record_writes(context, self.alpn)
        store = TrustStore(context)
        store.purpose = self.functions[0].__defaults__ or ()  # create_default_context passes it on.
        built = fill(store, settings, files, may_repair=False)
        frozen.freeze(context, settings.hashed(files))
        # Each library loads one file, and perhaps names directories after it.
        path, *directories = settings.ca_paths or settings.system_store
        bundle = files[path].read() if files[path].is_sound_file else b""
        bundle = bundle if bundle in store.texts else b""
        ingredients = Ingredients(attributes, bundle, tuple(filter(None, directories)))
        return built._replace(ingredients=ingredients)

    def is_current(self) -> bool:
        return self.inputs == hidden_inputs(self.functions)


def attributes_of(context: ssl.SSLContext) -> dict[str, object]:
    cls: type = type(context)
    return {name: getattr(context, name) for name in _attribute_names(cls)}


@functools.lru_cache(maxsize=8)
def _attribute_names(cls: type) -> list[str]:
    """Sorted, which puts check_hostname before verify_mode, as setting them needs."""
    return names_in(cls, lambda member: isinstance(member, (property, GetSetDescriptorType)))


def names_in(cls: type, is_wanted: Callable[[object], bool]) -> list[str]:
    return [name for name in dir(cls) if name[:2] != "__" and is_wanted(getattr(cls, name))]


def _call_without_loading(factory: Function, context_class: type) -> Any:
    """Run a copy of a library's factory. Its context stays empty, with no directory look-up."""

    def new_context(protocol: int) -> object:
        context = context_class(protocol)
        stack.enter_context(temporarily(context, dict.fromkeys(CA_LOADERS, lambda *args: None)))
        return context

    its_ssl = SimpleNamespace(**{**vars(ssl), "SSLContext": new_context})
    names = {**factory.__globals__, "SSLContext": new_context, "ssl": its_ssl}
    copy = FunctionType(factory.__code__, names, argdefs=factory.__defaults__)
    with ExitStack() as stack:
        return copy(**dict.fromkeys(factory.__kwdefaults__ or ()))  # No file, and no environment.


class CachedTrust(NamedTuple):
    """A frozen context, and what it stands for."""

    lookup: Lookup
    settings: TLSSettings
    files: Files
    factory: Factory
    ingredients: Ingredients
    loader: Function  # load_verify_locations, as it was when the library would have called it.

    def is_current(self, *paths: object) -> bool:
        """Whether those of its files still hold what it was made from."""
        return are_current({path: file for path, file in self.files.items() if path in paths})

    def new_context(self) -> ssl.SSLContext:
        """Like the cached one, but empty."""
        context = self.factory.context_class(self.lookup.built.context.protocol)
        for name, value in self.ingredients.attributes.items():
            if getattr(context, name) != value:
                with suppress(AttributeError):  # Read-only. The client will then load for itself.
                    setattr(context, name, value)
        return context

    def load_into(self, context: ssl.SSLContext) -> None:
        """The CAs as they were when the library would have loaded them, whatever changed since."""
        _, bundle, directories = self.ingredients
        with ExitStack() as stack:
            cafile = path_to_public(bundle, stack) if bundle else None
            if cafile or directories:
                bind(self.loader, context)(cafile, os.pathsep.join(directories) or None)


def find_trust(settings: TLSSettings, factory: Factory) -> CachedTrust:
    """The cached context for a client. Raises ContextError if the client has to load for itself.

    The client later compares its files with `files`, to see whether the context still stands for
    them. So those must be the very content that the context was built from.
    """
    files = settings.snapshots()
    if settings.ca_paths and files[settings.ca_paths[0]].is_directory:  # OpenSSL refuses that.
        raise ContextError("a CA file is a directory")
    cache = _switch.other_clients_cache or default_cache
    lookup = cache._get(settings, factory, may_repair=False)
    if lookup.key is None or lookup.key.hashed_settings != settings.hashed(files):
        raise Uncacheable("its files or settings changed during the load", "That should pass.")
    loader = factory.context_class.load_verify_locations
    return CachedTrust(lookup, settings, files, factory, lookup.built.ingredients, loader)
