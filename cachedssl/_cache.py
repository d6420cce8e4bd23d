"""One context per content: bounded, loaded once, and never stale."""

from __future__ import annotations

import logging
import ssl
import time
from collections import OrderedDict
from typing import NamedTuple

from ._context import Spec, build
from ._errors import BadFile
from ._files import Snapshot
from ._locking import lock, only_loader, remember
from ._log import log_once, logger

_RETRY_SECONDS = 0.1
_RETRY_PAUSE_SECONDS = 0.01
_LOOKALIKES_BEFORE_WARNING = 3


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int
    currsize: int


class _Seen(NamedTuple):
    """What a spec's files held when they last loaded."""

    files: dict[str, Snapshot]
    key: Spec


class ContextCache:
    """The `maxsize` most recently used contexts, for adapters that should not use the default."""

    __module__ = "cachedssl"  # Pickles name the public path.

    def __init__(self, maxsize: int = 64) -> None:
        if not isinstance(maxsize, int) or maxsize < 1:
            raise ValueError(f"maxsize must be a positive integer, not {maxsize!r}")
        self._maxsize = maxsize
        self._contexts: OrderedDict[Spec, ssl.SSLContext] = OrderedDict()
        self._seen: OrderedDict[Spec, _Seen] = OrderedDict()
        self._hits = self._misses = 0

    def cache_info(self) -> CacheInfo:
        """Hits, misses, maxsize and currsize, as functools has them."""
        with lock:
            return CacheInfo(self._hits, self._misses, self._maxsize, len(self._contexts))

    def cache_clear(self) -> None:
        """Forget every context and file, and reset the counts."""
        with lock:
            self._contexts.clear()
            self._seen.clear()
            self._hits = self._misses = 0

    def __repr__(self) -> str:
        return f"<cachedssl.ContextCache {self.cache_info()}>"

    def __reduce__(self) -> tuple[type[ContextCache], tuple[int]]:
        return type(self), (self._maxsize,)  # An SSLContext cannot be pickled.

    def __deepcopy__(self, memo: object) -> ContextCache:
        return self  # A copied adapter has no reason to load again.

    def _get(self, spec: Spec) -> ssl.SSLContext:
        seen = self._seen.get(spec)
        if seen and all(map(Snapshot.looks_current, seen.files.values())):
            context = self._hit(seen.key)
            if context:
                return context
        return self._get_from_files(spec)

    def _hit(self, key: Spec) -> ssl.SSLContext | None:
        with lock:
            context = self._contexts.get(key)
            if context:
                self._contexts.move_to_end(key)
                self._hits += 1
            return context

    def _get_from_files(self, spec: Spec) -> ssl.SSLContext:
        deadline = time.monotonic() + _RETRY_SECONDS
        while True:
            is_last_try = time.monotonic() >= deadline
            files: dict[str, Snapshot] = {}
            try:
                files = spec.snapshots()
                context, is_cached = self._find_or_load(spec, files)
                # Files that never hold still get what stock gives: a load that is used once.
                if is_cached or is_last_try:
                    return context
            except BadFile as error:
                if is_last_try or not (self._was_good(error.paths) or _moved(files)):
                    raise
                time.sleep(_RETRY_PAUSE_SECONDS)

    def _find_or_load(self, spec: Spec, files: dict[str, Snapshot]) -> tuple[ssl.SSLContext, bool]:
        key = spec.by_content(files)
        with only_loader((self, key)):
            if context := self._hit(key):
                self._see(spec, files, key)
                return context, True
            reason = self._count_miss(spec, key)
            for file in files.values():
                file.wait_until_settled()
            started = time.perf_counter()
            context, warnings = build(spec, files)
            milliseconds = (time.perf_counter() - started) * 1000
            if _moved(files):
                return context, False
            remember(self._contexts, key, context, self._maxsize)
            self._see(spec, files, key)
        # Only now, because a log handler may make a request of its own.
        logger.debug("Loaded %r in %.1f ms: %s", spec, milliseconds, reason)
        for warning in warnings + self._lookalike_warnings(key):
            log_once(logging.WARNING, warning)
        return context, True

    def _see(self, spec: Spec, files: dict[str, Snapshot], key: Spec) -> None:
        remember(self._seen, spec, _Seen(files, key), max(4 * self._maxsize, 64))

    def _count_miss(self, spec: Spec, key: Spec) -> str:
        with lock:
            self._misses += 1
            seen = self._seen.get(spec)
        if not seen:
            return "first use"
        return "it had been evicted" if seen.key == key else "a file changed"

    def _was_good(self, paths: tuple[str, ...]) -> bool:
        with lock:
            return any(path in seen.files for seen in self._seen.values() for path in paths)

    def _lookalike_warnings(self, key: Spec) -> list[str]:
        """Notice keys that differ only in which copy of one function they hold."""
        if not (key.configure and (code := key.configure.code)):
            return []
        with lock:
            keys = {seen.key for seen in self._seen.values()}
        copies = [
            other
            for other in keys
            if other.configure
            and other.configure.code is code
            and other._replace(configure=key.configure) == key
        ]
        if len(copies) < _LOOKALIKES_BEFORE_WARNING:
            return []
        return [
            f"The configure= function at {code.co_filename}:{code.co_firstlineno} is made anew "
            "each time, and each copy loads the CA bundle again. Define it once and reuse it."
        ]


def _moved(files: dict[str, Snapshot]) -> bool:
    return any(file.has_moved() for file in files.values())


default_cache = ContextCache()
