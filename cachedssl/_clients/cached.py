"""The cached context that stands for a library's default one. The library's factory builds it."""

from __future__ import annotations

import functools
import os
import ssl
from contextlib import ExitStack, suppress
from types import FunctionType, GetSetDescriptorType, SimpleNamespace
from typing import Callable, NamedTuple

from .. import _switch
from .._errors import ContextError, Uncacheable
from .._patches import CA_LOADERS, Function, bind, temporarily
from .._tls import frozen
from .._tls.cache import Lookup, default_cache
from .._tls.files import Files, Snapshot, are_current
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
        create = self.functions[0]
        context = _call_without_loading(create, self.context_class)
        if self.post_handshake_auth and context.post_handshake_auth is not None:
            context.post_handshake_auth = True
        attributes = attributes_of(context)
        frozen.record_writes(context, self.alpn)
        store = TrustStore(context, is_for_cache=True)
        store.purpose = create.__defaults__ or ()  # create_default_context passes it on.
        built = fill(store, settings, files, may_repair=False)
        frozen.freeze(context, settings.hashed(files))
        # Each library loads one file, and perhaps names directories after it.
        path, *directories = settings.ca_paths or settings.system_store
        bundle = _as_loaded(files[path], store)
        named_directories = tuple(directory for directory in directories if directory)
        ingredients = Ingredients(attributes, bundle, named_directories)
        return built._replace(ingredients=ingredients)

    def is_current(self) -> bool:
        return self.inputs == hidden_inputs(self.functions)


def _as_loaded(file: Snapshot, store: TrustStore) -> bytes:
    """The file's content, or nothing if OpenSSL did not take it."""
    if not file.is_sound_file:
        return b""
    content = file.read()
    if content not in store.texts:
        return b""
    return content


def attributes_of(context: ssl.SSLContext) -> dict[str, object]:
    cls: type = type(context)
    return {name: getattr(context, name) for name in _attribute_names(cls)}


@functools.lru_cache(maxsize=8)
def _attribute_names(cls: type) -> list[str]:
    """Sorted, which puts check_hostname before verify_mode, as setting them needs."""
    return names_in(cls, lambda member: isinstance(member, (property, GetSetDescriptorType)))


def names_in(cls: type, is_wanted: Callable[[object], bool]) -> list[str]:
    """The names of the members that `is_wanted` picks, apart from Python's special ones."""
    ordinary = [name for name in dir(cls) if not name.startswith("__")]
    return [name for name in ordinary if is_wanted(getattr(cls, name))]


def _call_without_loading(factory: Function, context_class: type[ssl.SSLContext]) -> ssl.SSLContext:
    """The context that a library's factory makes, with all its settings but with no CAs.

    A factory such as ssl.create_default_context makes a context, sets its options, and loads CAs.
    We want the options from the library's own code, but must load the CAs ourselves: its load could
    add a directory look-up, which a cached context must not have.

    Patching `ssl` would reach other threads. So a copy of the function runs, for which SSLContext
    makes a context whose loaders do nothing until the copy has returned.
    """
    until_it_returns = ExitStack()

    def load_nothing(*args: object) -> None:
        pass

    def new_context(protocol: int) -> ssl.SSLContext:
        context = context_class(protocol)
        loaders = dict.fromkeys(CA_LOADERS, load_nothing)
        until_it_returns.enter_context(temporarily(context, loaders))
        return context

    copy = _copy_with_own_context_class(factory, new_context)
    # Its keywords, such as cafile or trust_env, only choose what to load.
    keywords = dict.fromkeys(factory.__kwdefaults__ or (), None)
    with until_it_returns:
        context: ssl.SSLContext = copy(**keywords)
    return context


def _copy_with_own_context_class(factory: Function, replacement: Function) -> Function:
    """The same code with its own globals, in which both SSLContext and ssl.SSLContext differ."""
    its_ssl = SimpleNamespace(**vars(ssl))
    its_ssl.SSLContext = replacement
    its_globals = dict(factory.__globals__)
    its_globals["SSLContext"] = replacement
    its_globals["ssl"] = its_ssl
    return FunctionType(factory.__code__, its_globals, argdefs=factory.__defaults__)


class CachedTrust(NamedTuple):
    """A frozen context, and what it stands for."""

    lookup: Lookup
    settings: TLSSettings
    files: Files
    factory: Factory
    ingredients: Ingredients
    loader: Function  # load_verify_locations, as it was when the library would have called it.

    def are_current(self, *paths: object) -> bool:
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
        capath = os.pathsep.join(self.ingredients.directories) or None
        with ExitStack() as stack:
            cafile = None
            if self.ingredients.bundle:
                cafile = path_to_public(self.ingredients.bundle, stack)
            if cafile or capath:
                load = bind(self.loader, context)
                load(cafile, capath)


def find_trust(settings: TLSSettings, factory: Factory) -> CachedTrust:
    """The cached context for a client. Raises ContextError if the client has to load for itself.

    The client later compares its files with `files`, to see whether the context still stands for
    them. So those must be the very content that the context was built from.
    """
    files = settings.snapshots()
    if settings.ca_paths and files[settings.ca_paths[0]].is_directory:  # OpenSSL refuses that.
        raise ContextError("a CA file is a directory")
    cache = _switch.other_clients_cache or default_cache
    lookup = cache._get(settings, factory, may_repair=False, may_wait=False)
    if lookup.key is None or lookup.key.hashed_settings != settings.hashed(files):
        raise Uncacheable("its files or settings changed during the load", "That should pass.")
    loader = factory.context_class.load_verify_locations
    return CachedTrust(lookup, settings, files, factory, lookup.built.ingredients, loader)
