"""One context for each CacheKey: bounded, loaded once, and always current."""

from __future__ import annotations

import os
from collections import OrderedDict
from itertools import islice
from typing import Callable, NamedTuple, Protocol

from .._diagnostics import counts, events
from .._errors import BadFile, ContextError, SingleUseOnly
from .._imports import PACKAGE
from .._locking import Patience, V, lock, remember, single_flight
from .._patches import CA_LOADERS, ca_loaders, replaced_members
from . import files as _files
from . import system_store
from .files import MAX_PATHS, Files
from .fill import BuiltContext
from .settings import HashedSettings, TLSSettings

_RETRY_SECONDS = 0.1
_MAX_FAILURES = 16

# Why a context was built, for the log and the report.
_FIRST_USE = "first use"
_ROTATED = "a file changed"
_EVICTED = "it had been evicted"


class Builder(Protocol):
    """Makes contexts as one library would. It is in the key, so it holds that library's inputs."""

    @property
    def context_class(self) -> type: ...

    def build(self, settings: TLSSettings, files: Files, may_repair: bool) -> BuiltContext:
        """A frozen context."""

    def is_current(self) -> bool:
        """Whether the library would still make its context from those inputs."""


class CacheInfo(NamedTuple):
    """What cache_info() returns. A hit is a request that needed no load.

    Example::

        hits, misses, maxsize, currsize = cachedssl.cache_info()
    """

    hits: int
    misses: int
    maxsize: int
    currsize: int


class ContextCache:
    """Up to `maxsize` contexts, for adapters that should not use the default.

    Example::

        session = cachedssl.Session(cache=cachedssl.ContextCache(maxsize=500))
    """

    __module__ = PACKAGE  # Pickles name the public path.

    def __init__(self, maxsize: int = 64) -> None:
        if not isinstance(maxsize, int) or maxsize < 1:
            raise ValueError(f"maxsize must be a positive integer, not {maxsize!r}")
        self._tables = CacheTables(maxsize)

    def cache_info(self) -> CacheInfo:
        """Hits, misses, maxsize and currsize, as functools has them."""
        tables = self._tables
        with lock:
            return CacheInfo(tables.hits, tables.misses, tables.maxsize, len(tables.contexts))

    def cache_clear(self) -> None:
        """Forget every context and file, and reset the counts."""
        self._tables = CacheTables(self._tables.maxsize)
        _files.forget()
        events.start_afresh()

    def __repr__(self) -> str:
        return f"<cachedssl.ContextCache {self.cache_info()}>"

    def __reduce__(self) -> tuple[type[ContextCache], tuple[int]]:
        return type(self), (self._tables.maxsize,)  # An SSLContext cannot be pickled.

    def __deepcopy__(self, memo: object) -> ContextCache:
        return self  # A copied adapter has no reason to load again.

    def _snapshots(self, settings: TLSSettings) -> Files:
        """What the files hold now. One that has worked before gets a moment to come back."""
        return self._waiting_out_a_rewrite(settings.snapshots)

    def _build_patiently(self, build: Callable[[], BuiltContext]) -> BuiltContext:
        """For a context that is not kept."""
        built = self._waiting_out_a_rewrite(build)
        self._tables.note_working(built.watch.files)
        return built

    def _waiting_out_a_rewrite(self, attempt: Callable[[], V]) -> V:
        patience = Patience(_RETRY_SECONDS)
        while True:
            try:
                return attempt()
            except BadFile as error:
                self._tables.wait_or_raise(error, {}, patience)

    def _get(
        self, settings: TLSSettings, builder: Builder, *, may_repair: bool, may_wait: bool
    ) -> Lookup:
        """The context for what the files hold now.

        With `may_repair`, a CA file that OpenSSL refuses is converted in memory. With `may_wait`,
        a file that is being rewritten gets a moment to settle.
        """
        tables = self._tables
        patience = Patience(_RETRY_SECONDS if may_wait else 0)
        while True:
            files: Files = {}
            try:
                files = settings.snapshots()
                lookup = _find_or_build(tables, settings, builder, files, may_repair)
            except BadFile as error:
                tables.wait_or_raise(error, files, patience)
                continue
            if lookup.built.cas.is_repaired and not may_repair:  # It was built for another caller.
                raise ContextError("OpenSSL refuses the CA bundle")
            tables.note_working(files)
            tables.note_working(lookup.built.watch.files)
            if lookup.key is not None:
                return lookup
            if not patience.pause():  # The files keep changing. The context serves this call alone.
                return lookup


class CacheKey(NamedTuple):
    """Everything that shapes a context. Callers with equal keys get the same one."""

    hashed_settings: HashedSettings
    builder: Builder
    # The class's methods that load CAs. A wrapper's effect must end when the wrapper is removed.
    loaders: tuple[object, ...]


class Lookup(NamedTuple):
    """What the cache answers."""

    built: BuiltContext
    key: CacheKey | None  # None if its inputs changed during the load, so that it was not kept.
    is_hit: bool


class Recipe(NamedTuple):
    """How a context is made, by path. After its files change, this finds the one to replace."""

    settings: TLSSettings
    builder: Builder


def require_readable(settings: TLSSettings, files: Files) -> None:
    """Raise unless every file can be watched. A context is never kept for unknown content."""
    for path, file in files.items():
        if file.problem is not None and path not in settings.system_store:  # It has its own rules.
            raise file.problem


def require_unpatched(context_class: type) -> None:
    """Raise if other code has replaced a member of the context class.

    A patch may do something else each time that it runs, or write to the context. Its effect would
    stay in a cached context after the patch has gone.
    """
    replaced = replaced_members(context_class).difference(CA_LOADERS)
    if replaced:
        reason = f"other code has replaced SSLContext.{min(replaced)}"
        raise SingleUseOnly(reason, is_process_wide=True)


def _find_or_build(
    tables: CacheTables, settings: TLSSettings, builder: Builder, files: Files, may_repair: bool
) -> Lookup:
    """The context whose key matches, or else a new one."""
    require_readable(settings, files)
    require_unpatched(builder.context_class)
    if settings.system_store:
        system_store.require_known(settings.system_store)
    key = CacheKey(settings.hashed(files), builder, ca_loaders(builder.context_class))
    built = tables.find(key)
    if built is not None:
        return Lookup(built, key, is_hit=True)
    return _Miss(tables, key, settings, files, may_repair).resolve()


class _Miss:
    """One thread's need for a context that the cache lacks.

    Of the threads that miss on one key, one builds the context while the others wait. They then
    take its result: the context, or the fault that it found in the files.
    """

    def __init__(
        self,
        tables: CacheTables,
        key: CacheKey,
        settings: TLSSettings,
        files: Files,
        may_repair: bool,
    ) -> None:
        self._tables = tables
        self._key = key
        self._settings = settings
        self._files = files
        self._may_repair = may_repair
        self._recipe = Recipe(settings.without_secrets(), key.builder)
        self._attempt = (self._recipe, key, may_repair)  # Equal attempts fail alike.
        self._earlier_failure = tables.failures.get(self._attempt)
        self._why_built = _ROTATED  # The reason for a context that could not be kept.

    def resolve(self) -> Lookup:
        earlier = self._earlier_failure
        if isinstance(earlier, SingleUseOnly) and earlier.are_files_current():
            # Finding that out again would cost a load of ours before each of the library's.
            raise earlier.copied()
        lookup = single_flight((self._tables, self._key), self._take_result_or_build)
        if lookup is None:
            # The waiters now build side by side, or each would wait out the others' failures.
            # With a key of its own, a build waits for no other, but a fork still waits for it.
            lookup = single_flight(object(), self._build)
        if not lookup.is_hit:
            self._report(lookup.built)
        return lookup

    def _take_result_or_build(self) -> Lookup | None:
        """Runs when it is this thread's turn. None if the turn before left no result to take."""
        built = self._tables.find(self._key)
        if built is not None:
            return Lookup(built, self._key, is_hit=True)
        failure = self._tables.failures.get(self._attempt)
        if failure is None or failure is self._earlier_failure:  # Nobody failed while we waited.
            return self._build()
        if isinstance(failure, (BadFile, SingleUseOnly)):
            raise failure.copied()
        return None  # The failure may have been that thread's alone, such as a deadline.

    def _build(self) -> Lookup:
        """OpenSSL reads the files after we have hashed them.

        So the new context is kept only if all that its key names is still the same afterwards.
        Otherwise a swap during the load would leave one content's trust under another's key.
        """
        with lock:
            self._tables.misses += 1
        for file in self._files.values():
            file.wait_until_settled()
        try:
            built = self._key.builder.build(self._settings, self._files, self._may_repair)
        except ContextError as error:
            if self._key_stayed_current():
                remember(self._tables.failures, self._attempt, error.copied(), _MAX_FAILURES)
            raise
        if self._key_stayed_current() and built.watch.stayed_current():
            self._why_built = self._tables.add(self._key, built, self._recipe)
            return Lookup(built, self._key, is_hit=False)
        return Lookup(built, key=None, is_hit=False)

    def _key_stayed_current(self) -> bool:
        builder = self._key.builder
        require_unpatched(builder.context_class)
        if self._key.loaders != ca_loaders(builder.context_class):
            return False
        return builder.is_current() and _files.stayed_current(self._files)

    def _report(self, built: BuiltContext) -> None:
        events.context_built(self._settings, built.cas, self._why_built)
        if not self._settings.has_cas:
            return
        events.cas_loaded(built.cas)
        if self._why_built == _EVICTED:
            events.reloaded_after_eviction()
        elif self._why_built == _FIRST_USE:
            # A new configure= function or wrapper does not make these other CAs.
            without_configure = self._key.hashed_settings._replace(configure=None)
            same_cas = CacheKey(without_configure, self._key.builder, loaders=())
            events.first_use(_outline_of(same_cas))


def _outline_of(key: CacheKey) -> object:
    """Enough to tell, for the report, that a key has come back. It keeps nothing large alive."""
    small_part = key.hashed_settings._replace(extra_ca=(), ca_data=None, configure=None)
    return small_part, hash(key)


class _Entry(NamedTuple):
    built: BuiltContext
    recipe: Recipe


class CacheTables:
    """All that one ContextCache holds.

    cache_clear replaces it whole, so that a load under way never meets half-cleared tables.
    """

    def __init__(self, maxsize: int) -> None:
        self.maxsize = maxsize
        self.hits = 0
        self.misses = 0
        self.generation = object()  # Connections from before a cache_clear are not used again.
        self.contexts: OrderedDict[CacheKey, _Entry] = OrderedDict()  # Least recently used first.
        self.failures: OrderedDict[object, ContextError] = OrderedDict()
        self._working_paths: OrderedDict[str, None] = OrderedDict()
        self._keys: dict[Recipe, CacheKey] = {}  # Of the context that each recipe last gave.
        self._evicted: OrderedDict[object, str] = OrderedDict()

    def note_working(self, files: Files) -> None:
        for path in files:
            if path not in self._working_paths:
                remember(self._working_paths, path, None, MAX_PATHS)

    def wait_or_raise(self, error: BadFile, files: Files, patience: Patience) -> None:
        """Pause if the fault may pass: its file has worked before, or is being written just now."""
        has_worked = any(path in self._working_paths for path in error.paths)
        may_pass = has_worked or not _files.stayed_current(files)
        if may_pass and patience.pause():
            return
        for path in error.paths:  # The next request need not wait for it again.
            self._working_paths.pop(path, None)
        raise error

    def find(self, key: CacheKey) -> BuiltContext | None:
        entry = self.contexts.get(key)
        if entry is None or not entry.built.watch.is_current():
            return None
        with lock:
            self.hits += 1
            if key in self.contexts:  # Another thread may have evicted it.
                self.contexts.move_to_end(key)
        return entry.built

    def add(self, key: CacheKey, built: BuiltContext, recipe: Recipe) -> str:
        """It replaces the context for what the same files held before. Returns why it loaded."""
        with lock:
            why_built = self._evicted.pop(_outline_of(key), _FIRST_USE)
            earlier_key = self._keys.get(recipe, key)
            for old_key in (key, earlier_key):
                if old_key in self.contexts:
                    self._remove(old_key)
                    why_built = _ROTATED
            while len(self.contexts) >= self.maxsize:
                self._evict()
            self.contexts[key] = _Entry(built, recipe)
            self._keys[recipe] = key
        return why_built

    def _evict(self) -> None:
        """Drop a context at random, but never one of the quarter that was used last.

        A program that uses a few more contexts than fit, in turn, would get no hit at all if the
        least recently used always went. `random` is not used, since programs seed it.
        """
        candidates = max(1, len(self.contexts) * 3 // 4)
        position = int.from_bytes(os.urandom(4), "big") % candidates
        key = next(islice(self.contexts, position, None))
        self._remove(key)
        remember(self._evicted, _outline_of(key), _EVICTED, MAX_PATHS)
        counts.add(evictions=1)

    def _remove(self, key: CacheKey) -> None:
        entry = self.contexts.pop(key, None)
        if entry is not None:  # A signal handler may have been first.
            self._keys.pop(entry.recipe, None)


default_cache = ContextCache()
