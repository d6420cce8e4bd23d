"""Finds the cached context for one client, and gives that client its CAs if it needs its own."""

from __future__ import annotations

import os
import ssl
from contextlib import ExitStack, suppress
from typing import NamedTuple

from .._errors import Uncacheable
from .._patches import Function, bind
from .._tls.cache import Lookup, default_cache
from .._tls.files import Files, snapshot
from .._tls.memory import path_to_public
from .._tls.settings import TLSSettings
from . import state
from .builder import Factory, Ingredients


class CachedTrust(NamedTuple):
    """A frozen context, and what it stands for."""

    lookup: Lookup
    settings: TLSSettings
    files: Files
    factory: Factory
    loader: Function  # load_verify_locations, as it was when the library would have called it.

    @property
    def context(self) -> ssl.SSLContext:
        return self.lookup.cached.context

    @property
    def ingredients(self) -> Ingredients:
        found: Ingredients = vars(self.context)["_cachedssl_ingredients"]
        return found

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
    """Raises ContextError if the client has to load for itself."""
    files = settings.snapshots()
    lookup = (state.cache or default_cache)._get(settings, factory, may_repair=False)
    if lookup.cached.key is None or lookup.cached.key.content != settings.key(files):
        raise Uncacheable("its files or settings changed during the load", "That should pass.")
    loader = factory.context_class.load_verify_locations
    return CachedTrust(lookup, settings, files, factory, loader)
