"""One context per key: bounded, loaded once, and never stale."""

from __future__ import annotations

import os
import ssl
from collections import OrderedDict
from typing import Any, NamedTuple, Protocol

from .._diagnostics import counts, events
from .._errors import REMOVE_THE_PATCH, BadFile, ContextError, MissingFile, Uncacheable, Unshareable
from .._locking import Patience, lock, remember, single_flight
from .._patches import CA_LOADERS, ca_loaders, replaced_members
from . import files as _files
from .files import Files
from .fill import BuiltContext
from .settings import ContentKey, TLSSettings

_RETRY_SECONDS = 0.1
FIRST_USE, ROTATED, EVICTED = "first use", "a file changed", "it had been evicted"


class Builder(Protocol):
    """Makes contexts as one library would. It is in the key, so it holds that library's inputs."""

    @property
    def library(self) -> str:
        """For the report."""

    @property
    def context_class(self) -> type: ...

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
        events.start_afresh()

    def __repr__(self) -> str:
        return f"<cachedssl.ContextCache {self.cache_info()}>"

    def __reduce__(self) -> tuple[type[ContextCache], tuple[int]]:
        return type(self), (self._store.maxsize,)  # An SSLContext cannot be pickled.

    def __deepcopy__(self, memo: object) -> ContextCache:
        return self  # A copied adapter has no reason to load again.

    def _get(self, settings: TLSSettings, builder: Builder, may_repair: bool) -> Lookup:
        """The context for what the files hold now. With `may_repair`, it waits out a rewrite."""
        store = self._store
        patience = Patience(_RETRY_SECONDS if may_repair else 0)
        while True:
            files: Files = {}
            try:
                files = settings.snapshots()
                lookup = _find_or_build(store, settings, builder, files, may_repair)
            except BadFile as error:
                may_pass = store.has_loaded(error.paths) or _files.have_changed(files)
                if may_pass and patience.pause():
                    continue
                raise
            if lookup.cached.is_repaired and not may_repair:
                raise ContextError("OpenSSL refuses the CA bundle")
            if lookup.cached.key or not patience.pause():  # If files keep changing, it is not kept.
                return lookup


class Lookup(NamedTuple):
    cached: CachedContext
    is_hit: bool


def snapshots_after_any_rewrite(settings: TLSSettings) -> Files:
    """Gives a file that was there before a moment to come back."""
    patience = Patience(_RETRY_SECONDS)
    while True:
        try:
            return settings.snapshots()
        except MissingFile as error:
            if not _files.was_readable(error.paths[0]) or not patience.pause():
                raise


def require_unpatched(context_class: type) -> None:
    """Raise if other code has replaced a member of the context class.

    A patch may do something else each time that it runs, or write to the context. Its effect would
    stay in a cached context after the patch has gone.
    """
    replaced = replaced_members(context_class).difference(CA_LOADERS)
    if replaced:
        reason = f"other code has replaced SSLContext.{min(replaced)}"
        raise Unshareable(reason, REMOVE_THE_PATCH, is_process_wide=True)


def _find_or_build(
    store: Store, settings: TLSSettings, builder: Builder, files: Files, may_repair: bool
) -> Lookup:
    """The context whose key matches, or a new one, which only one thread builds.

    OpenSSL reads the files after we have hashed them. So a new context is kept only if its files
    and all its other inputs are still the same afterwards. Otherwise a swap during the load would
    leave one content's trust under another's key.
    """
    _require_readable(settings, files)
    require_unpatched(builder.context_class)
    key = ContextKey(settings.key(files), builder, ca_loaders(builder.context_class))
    cached = store.find(key, settings, files)
    if cached is not None:
        return Lookup(cached, is_hit=True)

    def key_still_holds() -> bool:
        require_unpatched(builder.context_class)
        if key.loaders != ca_loaders(builder.context_class):
            return False
        return builder.is_in_force() and not _files.have_changed(files)

    def build() -> tuple[CachedContext, events.CALoad | None, str]:
        cached = store.find(key, settings, files)  # Another thread may have just built it.
        if cached is not None:
            return cached, None, ""
        with lock:
            store.misses += 1
        for file in files.values():
            file.wait_until_settled()
        try:
            context, chain, cas, ingredients = builder.build(settings, files, may_repair)
        except Unshareable as reason:
            if key_still_holds():
                remember(store.unshareable, key, (str(reason), reason.remedy), limit=16)
            raise
        cached = CachedContext(
            context, key, chain, settings.has_cas, bool(cas.repaired), cas.seconds, ingredients
        )
        if not key_still_holds():
            return cached._replace(key=None), cas, ROTATED
        return cached, cas, store.add(key, cached, settings, files)

    refusal = store.unshareable.get(key)
    if refusal is not None:
        raise Unshareable(*refusal)
    cached, cas, reason = single_flight((store, hash(key)), build)
    if cas is None:
        return Lookup(cached, is_hit=True)
    events.context_built(settings, cas, reason)
    if cached.has_cas:
        events.cas_loaded(cas)
        _report_repeat(reason, store, key)
    return Lookup(cached, is_hit=False)


def _report_repeat(reason: str, store: Store, key: ContextKey) -> None:
    content = key.content
    if reason == EVICTED:
        events.reloaded_after_eviction()
    elif reason == FIRST_USE:
        cas = hash((content.ca_files, content.extra_ca, content.system_store, content.ca_data))
        hashes = hash(content.identity), hash(content.configure)
        variant = events.Variant(*hashes, store.generation, key.builder.library)
        events.first_use(cas, variant, content.configure and content.configure.function)


def _require_readable(settings: TLSSettings, files: Files) -> None:
    """Raise unless every file can be watched. A context is never kept for unknown content."""
    for path, file in files.items():
        if file.problem is None or isinstance(file.problem, MissingFile):
            continue  # Only a part of the system store may be missing, and OpenSSL passes over it.
        if path in settings.system_store and isinstance(file.problem, BadFile):
            raise Uncacheable("the system store cannot be read", "Check SSL_CERT_FILE.")
        raise file.problem
    # OpenSSL also takes a file or a URI there, which it reads during handshakes.
    for path in filter(None, settings.system_store[1:]):
        is_absent = files[path].problem is not None and os.path.isabs(path)
        if not (files[path].is_directory or is_absent):
            raise Unshareable("SSL_CERT_DIR names what is not a directory", "Correct it.")


class ContextKey(NamedTuple):
    content: ContentKey
    builder: Builder
    loaders: tuple[object, ...]  # What a wrapper around one does must end with that wrapper.


class CachedContext(NamedTuple):
    context: ssl.SSLContext
    key: ContextKey | None  # None if its inputs changed during the load, so that it was not kept.
    client_chain: list[bytes]
    has_cas: bool
    is_repaired: bool
    seconds: float  # What loading its CAs took.
    ingredients: Any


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
        _, earlier = self._files.get(settings, (files, content))
        if earlier != content:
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


default_cache = ContextCache()
