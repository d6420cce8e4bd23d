"""The tables of one ContextCache. They decide what is kept, and a look-up is by key alone."""

from __future__ import annotations

import ssl
from collections import OrderedDict
from typing import NamedTuple

from .._locking import lock, remember
from .._reporting import counts
from . import files as _files
from .files import Files
from .settings import ContentKey, TLSSettings

FIRST_USE, ROTATED, EVICTED = "first use", "a file changed", "it had been evicted"


class ContextKey(NamedTuple):
    content: ContentKey
    builder: object
    loaders: tuple[object, ...]  # What a wrapper around one does must end with that wrapper.


class CachedContext(NamedTuple):
    context: ssl.SSLContext
    key: ContextKey | None  # None if its inputs changed during the load, so that it was not kept.
    client_chain: list[bytes]
    has_cas: bool
    is_repaired: bool
    seconds: float  # What loading its CAs took.


class Store:
    """cache_clear replaces it whole, so that a load under way never meets half-cleared tables."""

    def __init__(self, maxsize: int) -> None:
        self.maxsize = maxsize
        self.hits = 0
        self.misses = 0
        self.generation = object()  # Connections from before a cache_clear are not used again.
        self.contexts: OrderedDict[ContextKey, CachedContext] = OrderedDict()
        # Trying these again would cost a load of ours before each of the library's.
        self.unshareable: OrderedDict[ContextKey, tuple[str, str]] = OrderedDict()
        # What the files of the latest settings held when they last loaded.
        self._files: OrderedDict[TLSSettings, tuple[Files, ContentKey]] = OrderedDict()
        self._evicted: OrderedDict[int, str] = OrderedDict()  # By the hash of the key.
        self._rotations = _files.rotations

    def count_hit(self) -> None:
        with lock:
            self.hits += 1

    def find(self, key: ContextKey, settings: TLSSettings, files: Files) -> CachedContext | None:
        with lock:
            cached = self.contexts.get(key)
            if cached is not None:
                self.contexts.move_to_end(key)
                self.hits += 1
                self._record_files(settings, files, key.content)
            return cached

    def add(
        self, key: ContextKey, cached: CachedContext, settings: TLSSettings, files: Files
    ) -> str:
        """Returns why it had to be loaded."""
        with lock:
            _, earlier = self._files.get(settings, (files, key.content))
            reason = FIRST_USE if earlier == key.content else ROTATED
            reason = self._evicted.pop(hash(key), reason)
            self._record_files(settings, files, key.content)
            for old_key in remember(self.contexts, key, cached, self.maxsize):
                remember(self._evicted, hash(old_key), EVICTED, limit=4096)
                counts.add(evictions=1)
        return reason

    def has_loaded(self, paths: tuple[str, ...]) -> bool:
        with lock:
            records = list(self._files.values())
        return any(not files.keys().isdisjoint(paths) for files, _ in records)

    def _record_files(self, settings: TLSSettings, files: Files, content: ContentKey) -> None:
        # The count alone is not enough: a look-up of the old content may have been first to see it.
        _, earlier = self._files.get(settings, (files, content))
        if earlier != content or self._rotations != _files.rotations:
            self._rotations = _files.rotations
            self._drop_superseded(keep=content)
        remember(self._files, settings, (files, content), limit=max(4 * self.maxsize, 64))

    def _drop_superseded(self, keep: ContentKey) -> None:
        """Drop the contexts whose content no known path holds any more."""
        superseded, held = set(), {keep}
        for files, content in list(self._files.values()):
            if _files.are_superseded(files):
                superseded.add(content)
            else:
                held.add(content)
        unused = superseded - held
        for key in list(self.contexts):
            if key.content in unused:
                self.contexts.pop(key, None)
