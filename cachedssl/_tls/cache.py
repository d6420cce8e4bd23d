"""One context per key: bounded, loaded once, and never stale."""

from __future__ import annotations

import os
from collections import OrderedDict
from itertools import islice
from typing import Callable, NamedTuple, Protocol

from .._diagnostics import counts, events
from .._errors import BadFile, ContextError, MissingFile, SingleUseOnly
from .._imports import PACKAGE
from .._locking import Patience, lock, remember, single_flight
from .._patches import CA_LOADERS, ca_loaders, replaced_members
from . import files as _files
from . import system_store
from .files import MAX_PATHS, Files
from .fill import BuiltContext
from .settings import HashedSettings, TLSSettings

_RETRY_SECONDS = 0.1
FIRST_USE, ROTATED, EVICTED = "first use", "a file changed", "it had been evicted"


class Builder(Protocol):
    """Makes contexts as one library would. It is in the key, so it holds that library's inputs."""

    @property
    def context_class(self) -> type: ...

    def build(self, settings: TLSSettings, files: Files, may_repair: bool) -> BuiltContext:
        """A frozen context."""

    def is_current(self) -> bool:
        """Whether those inputs are still the library's."""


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
        patience = Patience(_RETRY_SECONDS)
        while True:
            try:
                return settings.snapshots()
            except MissingFile as error:
                self._tables.wait_or_raise(error, {}, patience)

    def _build_patiently(self, build: Callable[[], BuiltContext]) -> BuiltContext:
        """For a context that is not kept. It too waits out a rewrite."""
        patience = Patience(_RETRY_SECONDS)
        while True:
            try:
                built = build()
            except BadFile as error:
                self._tables.wait_or_raise(error, {}, patience)
                continue
            self._tables.note_working(built.watch.files)
            return built

    def _get(self, settings: TLSSettings, builder: Builder, may_repair: bool) -> Lookup:
        """The context for what the files hold now. With `may_repair`, it waits out a rewrite."""
        tables = self._tables
        patience = Patience(_RETRY_SECONDS if may_repair else 0)
        while True:
            files: Files = {}
            try:
                files = settings.snapshots()
                lookup = _find_or_build(tables, settings, builder, files, may_repair)
            except BadFile as error:
                tables.wait_or_raise(error, files, patience)
                continue
            if lookup.built.cas.is_repaired and not may_repair:
                raise ContextError("OpenSSL refuses the CA bundle")
            tables.note_working(files)
            tables.note_working(lookup.built.watch.files)
            if lookup.key or not patience.pause():  # If files keep changing, it is not kept.
                return lookup


class Lookup(NamedTuple):
    built: BuiltContext
    key: CacheKey | None  # None if its inputs changed during the load, so that it was not kept.
    is_hit: bool


def require_unpatched(context_class: type) -> None:
    """Raise if other code has replaced a member of the context class.

    A patch may do something else each time that it runs, or write to the context. Its effect would
    stay in a cached context after the patch has gone.
    """
    if replaced := replaced_members(context_class).difference(CA_LOADERS):
        reason = f"other code has replaced SSLContext.{min(replaced)}"
        raise SingleUseOnly(reason, is_process_wide=True)


def _find_or_build(
    tables: CacheTables, settings: TLSSettings, builder: Builder, files: Files, may_repair: bool
) -> Lookup:
    """The context whose key matches, or a new one, which only one thread builds.

    OpenSSL reads the files after we have hashed them. So a new context is kept only if its files
    and all its other inputs are still the same afterwards. Otherwise a swap during the load would
    leave one content's trust under another's key.
    """
    require_readable(settings, files)
    require_unpatched(builder.context_class)
    if settings.system_store:
        system_store.require_known(settings.system_store)
    key = CacheKey(settings.hashed(files), builder, ca_loaders(builder.context_class))
    if built := tables.find(key):
        return Lookup(built, key, is_hit=True)
    user = User(settings.without_secrets(), builder)
    attempt = user, key, may_repair
    earlier_failure = tables.failures.get(attempt)

    def key_still_holds() -> bool:
        require_unpatched(builder.context_class)
        has_same_loaders = key.loaders == ca_loaders(builder.context_class)
        return has_same_loaders and builder.is_current() and not _files.have_changed(files)

    def build_unless_answered() -> tuple[Lookup, str] | None:
        """The thread that this one has waited for may have built it, or failed to."""
        if built := tables.find(key):
            return Lookup(built, key, is_hit=True), ""
        failure = tables.failures.get(attempt)
        if failure is None or failure is earlier_failure:
            return build()
        if isinstance(failure, (BadFile, SingleUseOnly)):
            raise failure.copied()
        return None  # It may have been that thread's alone, such as a deadline.

    def build() -> tuple[Lookup, str]:
        with lock:
            tables.misses += 1
        for file in files.values():
            file.wait_until_settled()
        try:
            built = builder.build(settings, files, may_repair)
        except ContextError as error:
            if key_still_holds():
                remember(tables.failures, attempt, error.copied(), limit=16)
            raise
        if not key_still_holds() or built.watch.has_changed():
            return Lookup(built, None, is_hit=False), ROTATED
        return Lookup(built, key, is_hit=False), tables.add(key, built, user)

    # Trying that again would cost a load of ours before each of the library's.
    if isinstance(earlier_failure, SingleUseOnly) and earlier_failure.are_files_current():
        raise earlier_failure.copied()
    answer = single_flight((tables, key), build_unless_answered)
    if answer is None:  # The waiters try side by side, or each would wait out the others' failures.
        answer = single_flight(object(), build)
    lookup, reason = answer
    if not lookup.is_hit:
        events.context_built(settings, lookup.built.cas, reason)
        if settings.has_cas:
            events.cas_loaded(lookup.built.cas)
            if reason == EVICTED:
                events.reloaded_after_eviction()
            elif reason == FIRST_USE:
                material = CacheKey(
                    key.hashed_settings._replace(configure=None), builder, loaders=()
                )
                events.first_use(_outline_of(material))
    return lookup


def require_readable(settings: TLSSettings, files: Files) -> None:
    """Raise unless every file can be watched. A context is never kept for unknown content."""
    for path, file in files.items():
        if file.problem is not None and path not in settings.system_store:  # It has its own rules.
            raise file.problem


class CacheKey(NamedTuple):
    hashed_settings: HashedSettings
    builder: Builder
    loaders: tuple[object, ...]  # What a wrapper around one does must end with that wrapper.


class User(NamedTuple):
    """Who asks for a context, whatever its files hold."""

    settings: TLSSettings
    builder: Builder


def _outline_of(key: CacheKey) -> object:
    """Enough to tell, for the report, that a key has come back. It keeps nothing large alive."""
    return key.hashed_settings._replace(extra_ca=(), ca_data=None, configure=None), hash(key)


class CacheTables:
    """cache_clear replaces it whole, so that a load under way never meets half-cleared tables."""

    def __init__(self, maxsize: int) -> None:
        self.maxsize = maxsize
        self.hits = 0
        self.misses = 0
        self.generation = object()  # Connections from before a cache_clear are not used again.
        # Each context, and the user that it was loaded for. The least recently used is first.
        self.contexts: OrderedDict[CacheKey, tuple[BuiltContext, User]] = OrderedDict()
        self.failures: OrderedDict[object, ContextError] = OrderedDict()
        self.loaded_paths: OrderedDict[str, None] = OrderedDict()
        self._keys: dict[User, CacheKey] = {}  # Of the context that was loaded for each user.
        self._evicted: OrderedDict[object, str] = OrderedDict()

    def note_working(self, files: Files) -> None:
        for path in files:
            if path not in self.loaded_paths:
                remember(self.loaded_paths, path, None, MAX_PATHS)

    def wait_or_raise(self, error: BadFile, files: Files, patience: Patience) -> None:
        """A fault may pass if its file has worked before, or is being rewritten just now."""
        may_pass = any(path in self.loaded_paths for path in error.paths)
        if not ((may_pass or _files.have_changed(files)) and patience.pause()):
            for path in error.paths:  # The next request need not wait for it again.
                self.loaded_paths.pop(path, None)
            raise error

    def find(self, key: CacheKey) -> BuiltContext | None:
        built, _ = self.contexts.get(key, (None, None))
        if built is None or not built.watch.is_current():
            return None
        with lock:
            self.hits += 1
            if key in self.contexts:
                self.contexts.move_to_end(key)
        return built

    def add(self, key: CacheKey, built: BuiltContext, user: User) -> str:
        """It replaces the context for what this user's files held before. Returns why it loaded."""
        with lock:
            reason = self._evicted.pop(_outline_of(key), FIRST_USE)
            for superseded in (key, self._keys.get(user, key)):
                if superseded in self.contexts:
                    self._remove(superseded)
                    reason = ROTATED
            while len(self.contexts) >= self.maxsize:
                self._evict()
            self.contexts[key] = built, user
            self._keys[user] = key
        return reason

    def _evict(self) -> None:
        """At random, but never from the quarter that was used last.

        A program that uses a few more contexts than fit, in turn, would get no hit at all if the
        least recently used always went. `random` is not used, since programs seed it.
        """
        candidates = max(1, len(self.contexts) * 3 // 4)
        position = int.from_bytes(os.urandom(4), "big") % candidates
        key = next(islice(self.contexts, position, None))
        self._remove(key)
        remember(self._evicted, _outline_of(key), EVICTED, MAX_PATHS)
        counts.add(evictions=1)

    def _remove(self, key: CacheKey) -> None:
        _, user = self.contexts.pop(key, (None, None))
        if user is not None:
            self._keys.pop(user, None)


default_cache = ContextCache()
