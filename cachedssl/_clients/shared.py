"""Finds the shared context for one client, and gives that client its CAs if it stops sharing."""

from __future__ import annotations

import os
import ssl
from collections import OrderedDict
from contextlib import ExitStack
from typing import Callable, NamedTuple

from .._errors import Uncacheable
from .._locking import remember
from .._tls.cache import Lookup, default_cache
from .._tls.disk import is_refusal
from .._tls.files import Files, snapshot
from .._tls.memory import path_to_public
from .._tls.settings import TLSSettings
from . import state
from .builder import Factory, ForeignCA, loaded_into

# Trying these again would cost a load of ours before each of the library's.
_foreign: OrderedDict[object, None] = OrderedDict()


class Shared(NamedTuple):
    """A frozen context, and what it stands for."""

    lookup: Lookup
    settings: TLSSettings
    files: Files
    factory: Factory

    @property
    def context(self) -> ssl.SSLContext:
        return self.lookup.cached.context

    def is_current(self, *paths: object) -> bool:
        """Whether those of its files still hold what it was made from."""
        for path, file in self.files.items():
            if path in paths and snapshot(path).digest != file.digest:
                return False
        return True

    def has_current_directories(self) -> bool:
        """OpenSSL reads those during a handshake, so a client must see them as they are now."""
        return self.is_current(*loaded_into(self.context).directories)

    def load_again(self, load_verify_locations: Callable[..., None]) -> None:
        """Its CAs as they were when the library would have loaded them, whatever changed since."""
        loaded = loaded_into(self.context)
        capath = os.pathsep.join(loaded.directories) or None
        if loaded.bundle is not None:
            try:
                with ExitStack() as stack:
                    load_verify_locations(path_to_public(loaded.bundle, stack), capath)
                return
            except OSError as error:
                # OpenSSL passes over a system store that is empty or damaged.
                if not (self.settings.system_store and is_refusal(error)):
                    raise
        if capath is not None:
            load_verify_locations(None, capath)


def find_shared(settings: TLSSettings, factory: Factory) -> Shared:
    """Raises ContextError if the client has to load for itself."""
    cache = state.cache or default_cache
    files = settings.snapshots()
    content = settings.key(files)
    attempt = (cache._store.generation, content, factory)
    if attempt in _foreign:
        raise ForeignCA
    try:
        lookup = cache._get(settings, factory, may_repair=False)
    except ForeignCA:
        remember(_foreign, attempt, None, limit=16)
        raise
    if lookup.cached.key is None or lookup.cached.key.content != content:
        raise Uncacheable("its files or settings changed during the load", "That should pass.")
    return Shared(lookup, settings, files, factory)
