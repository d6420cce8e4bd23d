"""One context per key: bounded, loaded once, and never stale."""

from __future__ import annotations

import logging
import time
from collections import OrderedDict
from typing import Callable, NamedTuple, TypeVar

from .. import _events
from .._errors import BadFile, MissingFile, Refused, Uncacheable
from .._locking import lock, remember, single_flight
from . import advice
from . import files as _files
from .context import Loaded
from .files import Files
from .settings import ContextKey, TLSSettings

T = TypeVar("T")

_RETRY_SECONDS = 0.1
_RETRY_PAUSE_SECONDS = 0.01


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
        self._maxsize = maxsize
        self._contexts: OrderedDict[ContextKey, Loaded] = OrderedDict()
        # What each request's files held when they last loaded.
        self._seen: OrderedDict[TLSSettings, tuple[Files, ContextKey]] = OrderedDict()
        self._evicted: OrderedDict[int, None] = OrderedDict()  # Hashes of keys.
        self._generation = object()  # Connections from before a cache_clear are not used again.
        self._hits = self._misses = self._reloads = 0

    def cache_info(self) -> CacheInfo:
        """Hits, misses, maxsize and currsize, as functools has them."""
        with lock:
            return CacheInfo(self._hits, self._misses, self._maxsize, len(self._contexts))

    def cache_clear(self) -> None:
        """Forget every context and file, and reset the counts."""
        with lock:
            ContextCache.__init__(self, self._maxsize)
            _files.forget()

    def __repr__(self) -> str:
        return f"<cachedssl.ContextCache {self.cache_info()}>"

    def __reduce__(self) -> tuple[type[ContextCache], tuple[int]]:
        return type(self), (self._maxsize,)  # An SSLContext cannot be pickled.

    def __deepcopy__(self, memo: object) -> ContextCache:
        return self  # A copied adapter has no reason to load again.

    def _get(self, settings: TLSSettings, may_repair: bool) -> tuple[Loaded, bool]:
        """The context for what the files hold now, and whether it was there already."""
        deadline = time.monotonic() + (_RETRY_SECONDS if may_repair else 0)
        while True:
            is_last_try = time.monotonic() >= deadline
            files: Files = {}
            try:
                files = settings.snapshots()
                loaded, is_hit = self._find_or_load(settings, files, may_repair)
            except BadFile as error:
                if is_last_try or not (self._was_good(error.paths) or _have_changed(files)):
                    raise
                time.sleep(_RETRY_PAUSE_SECONDS)
                continue
            if loaded.is_repaired and not may_repair:
                raise Refused("OpenSSL refuses the CA bundle")
            if loaded.key or is_last_try:  # If the files keep changing, use it once, uncached.
                return loaded, is_hit

    def _count_hit(self) -> None:
        with lock:
            self._hits += 1

    def _find_or_load(
        self, settings: TLSSettings, files: Files, may_repair: bool
    ) -> tuple[Loaded, bool]:
        for path, file in files.items():
            if isinstance(file.problem, BadFile) and path in settings.system_store:
                if not isinstance(file.problem, MissingFile):
                    raise Uncacheable("the system store cannot be read", "Check SSL_CERT_FILE.")
            elif file.problem:
                raise file.problem
        key = settings.key(files)
        if loaded := self._find(settings, files, key):
            return loaded, True
        loaded, reason = single_flight(
            (self, key), lambda: self._load(settings, files, key, may_repair)
        )
        if reason and loaded.key:  # Only now, because a log handler may make a request of its own.
            self._log_load(settings, key, loaded, reason)
        return loaded, not reason

    def _find(self, settings: TLSSettings, files: Files, key: ContextKey) -> Loaded | None:
        with lock:
            if loaded := self._contexts.get(key):
                self._contexts.move_to_end(key)
                self._hits += 1
                self._see(settings, files, key)
            return loaded

    def _load(
        self, settings: TLSSettings, files: Files, key: ContextKey, may_repair: bool
    ) -> tuple[Loaded, str]:
        """Returns the reason for the load too, or nothing if another thread has just done it."""
        with lock:
            if loaded := self._find(settings, files, key):
                return loaded, ""
            self._misses += 1
            reason = "a file changed" if settings in self._seen else "first use"
            if hash(key) in self._evicted:
                reason, self._reloads = "it had been evicted", self._reloads + 1
                _events.count(reloads=1)
        for file in files.values():
            file.wait_until_settled()
        loaded = Loaded(settings, files, may_repair)
        if settings.environment.is_in_force() and not _have_changed(files):
            with lock:
                loaded.key = key
                self._see(settings, files, key)
                self._evicted.pop(hash(key), None)
                for evicted in remember(self._contexts, key, loaded, self._maxsize):
                    remember(self._evicted, hash(evicted), None, limit=4096)
                    _events.count(evictions=1)
        return loaded, reason

    def _see(self, settings: TLSSettings, files: Files, key: ContextKey) -> None:
        """Note what `settings` names now. After a rotation, drop what no path holds any more."""
        if settings not in self._seen or self._seen[settings][1] != key:
            seen = self._seen.values()
            stale = {k for f, k in seen if _files.are_superseded(f) and k in self._contexts} - {key}
            if stale:
                for unused in stale - {k for f, k in seen if not _files.are_superseded(f)}:
                    del self._contexts[unused]
        remember(self._seen, settings, (files, key), max(4 * self._maxsize, 64))

    def _was_good(self, paths: tuple[str, ...]) -> bool:
        with lock:
            return any(path in files for files, _ in self._seen.values() for path in paths)

    def _log_load(self, settings: TLSSettings, key: ContextKey, new: Loaded, reason: str) -> None:
        _events.logger.debug("Loaded %r in %.1f ms: %s", settings, new.seconds * 1000, reason)
        with lock:
            keys = {k for _, k in self._seen.values()} if settings.configure else set()
        warnings = new.warnings + advice.about_reloads(self._reloads, self._maxsize)
        warnings += advice.about_lookalikes(key, keys)
        for warning in warnings:
            _events.log_once(logging.WARNING, warning)


def wait_out_a_rewrite(read: Callable[[], T]) -> T:
    """Call `read`, and give a file that was there before a moment to come back."""
    deadline = time.monotonic() + _RETRY_SECONDS
    while True:
        try:
            return read()
        except MissingFile as error:
            if time.monotonic() >= deadline or not _files.was_readable(error.paths[0]):
                raise
        time.sleep(_RETRY_PAUSE_SECONDS)


def _have_changed(files: Files) -> bool:
    return any(file.has_changed() for file in files.values())


default_cache = ContextCache()
