"""One context per key: bounded, loaded once, and never stale."""

from __future__ import annotations

import time
from typing import NamedTuple, Protocol

from .._errors import BadFile, ContextError, MissingFile, Uncacheable
from .._locking import lock, single_flight
from .._reporting import events
from . import files as _files
from .context import BuiltContext
from .files import Files
from .settings import ContentKey, TLSSettings
from .store import CachedContext, ContextKey, Store

_RETRY_SECONDS = 0.1
_RETRY_PAUSE_SECONDS = 0.01


class Builder(Protocol):
    """Makes contexts as one library would. It is in the key, so it holds that library's inputs."""

    @property
    def library(self) -> str:
        """Its name, for the report."""

    def build(self, settings: TLSSettings, files: Files, may_repair: bool) -> BuiltContext:
        """A frozen context."""

    def is_in_force(self) -> bool:
        """Whether those inputs are still the library's."""


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int
    currsize: int


class ContextCache:
    """The `maxsize` most recently used contexts, for adapters that should not use the default."""

    __module__ = "cachedssl"  # Pickles name the public path.

    def __init__(self, maxsize: int = 64) -> None:
        if not isinstance(maxsize, int) or maxsize < 1:
            raise ValueError(f"maxsize must be a positive integer, not {maxsize!r}")
        self._store = Store(maxsize)

    def cache_info(self) -> CacheInfo:
        """Hits, misses, maxsize and currsize, as functools has them."""
        store = self._store
        with lock:
            return CacheInfo(store.hits, store.misses, store.maxsize, len(store.contexts))

    def cache_clear(self) -> None:
        """Forget every context and file, and reset the counts."""
        self._store = Store(self._store.maxsize)
        _files.forget()
        events.cache_cleared()

    def __repr__(self) -> str:
        return f"<cachedssl.ContextCache {self.cache_info()}>"

    def __reduce__(self) -> tuple[type[ContextCache], tuple[int]]:
        return type(self), (self._store.maxsize,)  # An SSLContext cannot be pickled.

    def __deepcopy__(self, memo: object) -> ContextCache:
        return self  # A copied adapter has no reason to load again.

    def _get(self, settings: TLSSettings, builder: Builder, may_repair: bool) -> Lookup:
        """The context for what the files hold now. With `may_repair`, it waits out a rewrite."""
        store = self._store
        deadline = time.monotonic() + (_RETRY_SECONDS if may_repair else 0)
        while True:
            is_last_try = time.monotonic() >= deadline
            files: Files = {}
            try:
                files = settings.snapshots()
                lookup = _find_or_build(store, settings, builder, files, may_repair)
            except BadFile as error:
                if is_last_try:
                    raise
                if not store.has_loaded(error.paths) and not _files.have_changed(files):
                    raise
                time.sleep(_RETRY_PAUSE_SECONDS)
                continue
            if lookup.cached.is_repaired and not may_repair:
                raise ContextError("OpenSSL refuses the CA bundle")
            if lookup.cached.key or is_last_try:  # If the files keep changing, use it uncached.
                return lookup


class Lookup(NamedTuple):
    cached: CachedContext
    is_hit: bool


def snapshots_after_any_rewrite(settings: TLSSettings) -> Files:
    """Gives a file that was there before a moment to come back."""
    deadline = time.monotonic() + _RETRY_SECONDS
    while True:
        try:
            return settings.snapshots()
        except MissingFile as error:
            if time.monotonic() >= deadline or not _files.was_readable(error.paths[0]):
                raise
        time.sleep(_RETRY_PAUSE_SECONDS)


def _find_or_build(
    store: Store, settings: TLSSettings, builder: Builder, files: Files, may_repair: bool
) -> Lookup:
    _require_readable(settings, files)
    key = ContextKey(settings.key(files), builder)
    cached = store.find(key, settings, files)
    if cached is not None:
        return Lookup(cached, is_hit=True)

    def build() -> tuple[CachedContext, events.Load | None]:
        cached = store.find(key, settings, files)  # Another thread may have just built it.
        if cached is not None:
            return cached, None
        store.count_miss()
        for file in files.values():
            file.wait_until_settled()
        built = builder.build(settings, files, may_repair)
        is_sound = builder.is_in_force() and not _files.have_changed(files)
        return store.add(built, key if is_sound else None, settings, files)

    cached, load = single_flight((store, key), build)
    if load is not None:
        events.context_built(load, _variant(store, key.content, builder))
    return Lookup(cached, is_hit=load is None)


def _variant(store: Store, content: ContentKey, builder: Builder) -> events.Variant:
    return events.Variant(
        cas=hash((content.ca_files, content.extra_ca, content.system_store, content.ca_data)),
        identity=hash(content.identity),
        configure=hash(content.configure),
        function=None if content.configure is None else content.configure.function,
        cache=store.generation,
        library=builder.library,
    )


def _require_readable(settings: TLSSettings, files: Files) -> None:
    for path, file in files.items():
        if file.problem is None:
            continue
        if path not in settings.system_store or not isinstance(file.problem, BadFile):
            raise file.problem
        if not isinstance(file.problem, MissingFile):  # OpenSSL passes over what is missing.
            raise Uncacheable("the system store cannot be read", "Check SSL_CERT_FILE.")


default_cache = ContextCache()
