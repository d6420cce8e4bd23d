"""One function for each thing that can happen. A log handler may make a request of its own, so
none of them may be called under the package's lock or during a load.
"""

from __future__ import annotations

import logging
import ssl
import time

from .._errors import Uncacheable
from . import advice, counts, log, repeats
from .repeats import Variant as Variant

_cpu_time = time.thread_time if hasattr(time, "thread_time") else time.process_time


class CALoad:
    """What OpenSSL made of the CAs of one context."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.accepted: list[tuple[str, bytes]] = []  # The name and content of what it took as is.
        self.repaired: list[str] = []
        self.directories: list[str] = []
        self.certificate_count: int | None = None  # None if the context does not say.


class Load:
    """A context that a cache has built."""

    is_rotation = False  # Its files held something else before.
    was_evicted = False
    evictions = 0  # How many contexts made room for it.

    def __init__(self, context: ssl.SSLContext, settings: object, cas: CALoad | None) -> None:
        self.context = context
        self.settings = settings  # Only their repr may be logged: they can hold a key.
        self.cas = cas  # None if it needs no CAs.


def clock() -> float:
    """CPU time. Elapsed time would also count the turns of other threads."""
    return _cpu_time()


def context_built(load: Load, variant: Variant) -> None:
    counts.add(evictions=load.evictions, reloads=load.was_evicted)
    if log.logger.isEnabledFor(logging.DEBUG):
        _describe(load)
    if load.cas is None:
        return
    counts.add(loads=1)
    repeats.cached_load(variant, is_explained=load.is_rotation or load.was_evicted)
    files_repaired(load.cas.repaired)
    warnings = advice.about_directories(load.cas.directories)
    warnings += advice.about_skipped(load.context, load.cas.accepted, load.cas.certificate_count)
    if load.was_evicted:
        warnings += advice.about_reloads(counts.totals["reloads"])
    for warning in warnings:
        log.once(logging.WARNING, warning)


def _describe(load: Load) -> None:
    if load.was_evicted:
        reason = "it had been evicted"
    elif load.is_rotation:
        reason = "a file changed"
    else:
        reason = "first use"
    seconds = load.cas.seconds if load.cas else 0.0
    log.logger.debug("Loaded %s in %.1f ms: %s", repr(load.settings), seconds * 1000, reason)


def files_repaired(paths: list[str]) -> None:
    for path in paths:
        counts.add_repaired(path)
        log.once(logging.WARNING, advice.about_repair(path))


def loaded_uncached() -> None:
    counts.add(loads=1)


def context_supplied(context: object, owner: type) -> None:
    repeats.set_owner(context, owner)


def loaded_for_owner(context: ssl.SSLContext, content: object) -> None:
    counts.add(loads=1)
    repeats.owned_load(hash(content), context)


def cache_cleared() -> None:
    """The loads that follow were asked for."""
    repeats.forget()


def load_saved(seconds: float) -> None:
    counts.add(loads_saved=1, seconds_saved=seconds)


def client_stopped_sharing(owner: type, seconds_saved: float | None) -> None:
    """It has loaded for itself, so a load that was counted as saved is so no longer."""
    counts.add(loads=1)
    if seconds_saved is not None:
        counts.add(loads_saved=-1, seconds_saved=-seconds_saved)
    repeats.client_stopped_sharing(owner)


def connection_borrowed() -> None:
    counts.add(connections_reused=1)


def not_cached(reason: Uncacheable, source: type | str, host: str) -> None:
    """`source` is the adapter's class, or else the connection's, or a library's name."""
    level = logging.WARNING if reason.is_process_wide else logging.INFO
    _bypassed(level, f"Not caching: {reason}", reason.remedy, source, host)


def not_shared(reason: str, remedy: str, source: type, host: str) -> None:
    _bypassed(logging.WARNING, f"Not sharing: {reason}", remedy, source, host)


def _bypassed(level: int, reason: str, remedy: str, source: type | str, host: str) -> None:
    name = source if isinstance(source, str) else f"{source.__module__}.{source.__name__}"
    counts.add_bypass(reason, remedy, name, host)
    details = f"{name}, {host}" if host else name
    log.once(level, f"{reason} ({details}). {remedy}", topic=reason + name)
