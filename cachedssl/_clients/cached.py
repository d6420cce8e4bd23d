"""The cached context that stands for a library's default one. The library's factory builds it."""

from __future__ import annotations

import functools
import os
import ssl
from contextlib import ExitStack, suppress
from types import GetSetDescriptorType
from typing import Callable, NamedTuple

from .._diagnostics.counts import clock
from .._diagnostics.events import CALoad
from .._errors import BadFile, Uncacheable, Unshareable
from .._patches import Function, bind
from .._tls import frozen
from .._tls.cache import Lookup, default_cache
from .._tls.files import BEING_REPLACED, Files, hashed_entries, read_file, snapshot
from .._tls.fill import BuiltContext, fill, load_identity
from .._tls.memory import path_to_public
from .._tls.settings import TLSSettings
from .._tls.trust_store import TrustStore
from . import state
from .seams import hidden_inputs, require_standard


class Ingredients(NamedTuple):
    """What went into a cached context, so that a client can be given the same later."""

    attributes: dict[str, object]
    bundle: bytes  # Empty if OpenSSL found nothing in it.
    directories: tuple[str, ...]


class Factory(NamedTuple):
    """A call of a library's function. It is in the cache key."""

    library: str
    context_class: type[ssl.SSLContext]
    functions: tuple[Function, ...]  # The one to call, and then those that it calls.
    arguments: tuple[object, ...]
    alpn: tuple[str, ...]  # What the library sets before each handshake.
    inputs: tuple[object, ...]
    loads_cas: bool = True  # False if urllib3 loads them as it connects.

    def build(self, settings: TLSSettings, files: Files, may_repair: bool) -> BuiltContext:
        for directory in settings.system_store[1:]:
            if files[directory].is_directory:
                _require_plain_entries(directory)
        started = clock()
        try:
            context: ssl.SSLContext = self.functions[0](*self.arguments)
        except (ssl.SSLError, *BEING_REPLACED) as error:
            raise BadFile(str(error)) from None
        cas = CALoad()
        cas.seconds = clock() - started
        require_standard(type(context))
        attributes = attributes_of(context)
        frozen.record_writes(context, self.alpn)
        # Each library loads one file, and perhaps names directories after it.
        path, *directories = settings.ca_paths or settings.system_store
        bundle = files[path].read() if files[path].is_sound_file else b""
        if self.loads_cas:
            store = TrustStore(context)
            store.texts = [bundle]
            store.require_exact()  # The factory chose its file itself, and followed any symlinks.
            built = BuiltContext(context, load_identity(context, settings.identity, files), cas)
        else:
            built = fill(context, settings, files, may_repair=False)
        if not any(context.cert_store_stats().values()):
            bundle = b""
        ingredients = Ingredients(attributes, bundle, tuple(filter(None, directories)))
        frozen.freeze(context, settings.key(files))
        return built._replace(ingredients=ingredients)

    def is_in_force(self) -> bool:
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


def _require_plain_entries(directory: str) -> None:
    """The system store finds more in a directory than a client's own load of it would."""
    found = set()
    for name in hashed_entries(directory):
        with suppress(BadFile):  # OpenSSL passes over an entry that it cannot read.
            data, _ = read_file(os.path.join(directory, name), name)
            stem = name.rstrip("0123456789")
            number = int(name[len(stem) :])
            label = b"CRL-----" if stem.endswith("r") else b"CERTIFICATE-----"
            follows_a_gap = number > 0 and (stem, number - 1) not in found
            if follows_a_gap or label not in data or name != name.lower():
                reason = "SSL_CERT_DIR has an entry that is not PEM, or is out of order"
                raise Unshareable(reason, "Save each as PEM, and run openssl rehash.")
            found.add((stem, number))


class CachedTrust(NamedTuple):
    """A frozen context, and what it stands for."""

    lookup: Lookup
    settings: TLSSettings
    files: Files
    factory: Factory
    ingredients: Ingredients
    loader: Function  # load_verify_locations, as it was when the library would have called it.

    @property
    def context(self) -> ssl.SSLContext:
        return self.lookup.cached.context

    def is_current(self, *paths: object) -> bool:
        """Whether those of its files still hold what it was made from."""
        for path, file in self.files.items():
            if path in paths and snapshot(path).digest != file.digest:
                return False
        return True

    def new_context(self) -> ssl.SSLContext:
        """Like the cached one, but empty."""
        context: ssl.SSLContext = self.factory.context_class(self.context.protocol)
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
    lookup = (state.cache or default_cache)._get(settings, factory, may_repair=False)
    if lookup.cached.key is None or lookup.cached.key.content != settings.key(files):
        raise Uncacheable("its files or settings changed during the load", "That should pass.")
    loader = factory.context_class.load_verify_locations
    return CachedTrust(lookup, settings, files, factory, lookup.cached.ingredients, loader)
