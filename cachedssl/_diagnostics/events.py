"""One function for each thing that can happen, which counts it and logs it."""

from __future__ import annotations

import logging
import os
import shlex
from collections import OrderedDict

from .. import _switch
from .._errors import NotShared, Uncacheable
from .._formats import blocks
from .._locking import at_fork, lock, remember
from .._patches import full_name
from . import counts
from .counts import Bypass

logger = logging.getLogger("cachedssl")

_TIMES_BEFORE_WARNING = 3
_SUFFIXES = (".pem", ".crt", ".cer")


class CALoad:
    """What OpenSSL made of the CAs of one context."""

    def __init__(self) -> None:
        self.is_made = False  # Until it is counted. With no CAs to load, it never is.
        self.seconds = 0.0
        self.is_repaired = False
        # What a person would expect to be trusted, and OpenSSL has passed over.
        self.warnings: list[str] = []

    def note_loaded(self, name: str, text: bytes, is_repaired: bool) -> None:
        if is_repaired:
            self.is_repaired = True
            remember(counts.repaired, name, None, counts.MAX_ENTRIES)
            self.warnings.append(f"{name} was repaired in memory. {counts.WHY_REPAIRED}")
        line = blocks.first_skipped_line(text)
        if line:
            skipped = f"OpenSSL skipped what starts at line {line} of {name}"
            fix = "A certificate must be unindented UTF-8, between its BEGIN and END lines."
            self.warnings.append(f"{skipped}, so a certificate there is not used. {fix}")

    def note_directory(self, path: str, entries: tuple[str, ...]) -> None:
        if entries:
            return
        try:
            names = os.listdir(path)
        except (FileNotFoundError, PermissionError):
            return
        if any(name.lower().endswith(_SUFFIXES) for name in names):
            cause = f"{path} holds certificates but no hash links, so none of them is trusted"
            self.warnings.append(f"{cause}. Run: openssl rehash {shlex.quote(path)}")


_logged: OrderedDict[str, None] = OrderedDict()
_loaded: OrderedDict[object, None] = OrderedDict()


def context_built(settings: object, cas: CALoad, reason: str) -> None:
    _log_progress()
    if logger.isEnabledFor(logging.DEBUG):  # The record gets a string: settings can hold a key.
        counts.say(logger.debug, f"Loaded {settings!r} in {cas.seconds * 1000:.1f} ms: {reason}")


def cas_loaded(cas: CALoad, is_made: bool = True) -> None:
    counts.add(loads=is_made)
    cas.is_made = is_made
    for warning in cas.warnings:
        warn(warning)


def reloaded_after_eviction() -> None:
    counts.add(reloads=1)
    if counts.totals["reloads"] >= _TIMES_BEFORE_WARNING:
        warn(f"The cache keeps loading what it has evicted. {counts.ENLARGE_IT}")


def first_use(material: object) -> None:
    """A load that no rotation or eviction explains. A second one of `material` is waste."""
    with lock:
        is_repeat = material in _loaded
        remember(_loaded, material, None, counts.MAX_ENTRIES)
    counts.add(repeats=is_repeat)
    if is_repeat and counts.totals["repeats"] >= _TIMES_BEFORE_WARNING:
        advice = f"{counts.WHY_REPEATED}. {counts.how_to_avoid_repeats()}"
        warn(f"The same CAs are loaded again and again: {advice}")


def not_isolated(source: type, host: str) -> None:
    remember(counts.not_isolated, f"{host} ({full_name(source)})", None, counts.MAX_ENTRIES)


def nothing_to_save() -> None:
    """A client was left alone, since its CAs are in a directory. The report has still seen it."""
    counts.add(connections=1)


def load_saved(seconds: float) -> None:
    counts.add(loads_saved=1, seconds_saved=seconds)
    _log_progress()


def _log_progress() -> None:
    """A worker that is killed has by then said that it caches, and roughly what it has saved."""
    is_verbose = "--verbose" in _switch.launcher_options
    # While it is off, an adapter with options still uses the cache. That is no failed rollback.
    if not (is_verbose or logger.isEnabledFor(logging.INFO)) or _switch.is_disabled():
        return
    for line in _progress_to_tell():
        counts.say(logger.info, "[process %d] %s", os.getpid(), line)
        if is_verbose:
            counts.print_progress(line)


def _progress_to_tell() -> list[str]:
    """The options at first, and the headline at the 10th saved load, the 100th and so on."""
    lines = []
    with lock:
        totals = counts.totals  # A forked child's start again from zero.
        digits = len(str(totals["loads_saved"]))
        if not totals["digits_logged"]:
            lines.append(f"cachedssl: {_what_is_cached()}")
        if digits > max(1, totals["digits_logged"]):
            lines.append(counts.headline(totals))
        totals["digits_logged"] = max(digits, totals["digits_logged"])
    return lines


def _what_is_cached() -> str:
    options = _switch.own_installation or _switch.launcher_options
    if options:
        return f"caching, with {options}"
    return "caching for cachedssl's own adapters and contexts only, since install() is not in force"


def not_cached(reason: Uncacheable, source: type | str, host: str = "") -> None:
    """`source` is the adapter's class, or else the connection's, or a library's name."""
    level = logging.WARNING if reason.is_process_wide else logging.INFO
    _bypassed(level, f"Not caching: {reason}", reason.remedy, source, host)


def not_shared(why: NotShared, source: type, host: str) -> None:
    _bypassed(logging.WARNING, f"Not sharing: {why.reason}", why.remedy, source, host)


def _bypassed(level: int, reason: str, remedy: str, source: type | str, host: str) -> None:
    name = source if isinstance(source, str) else full_name(source)
    with lock:
        bypass = counts.bypasses.get(reason, Bypass(count=0, source=name, host=host, remedy=remedy))
        bypass.count += 1
        remember(counts.bypasses, reason, bypass, counts.MAX_ENTRIES)
    details = f"{name}, {host}" if host else name
    warn(f"{reason} ({details}). {remedy}", level, topic=reason + name)


def warn(message: str, level: int = logging.WARNING, topic: str = "") -> None:
    """Each message, or each `topic` if one is given, is logged once."""
    if not logger.isEnabledFor(level):
        return
    topic = topic or message
    with lock:
        is_new = topic not in _logged
        remember(_logged, topic, None, limit=256)
    if is_new:
        counts.say(logger.log, level, "%s", message)


def start_afresh() -> None:
    """The loads that follow a cache_clear were asked for, and are no repeats."""
    _loaded.clear()
    _logged.clear()


at_fork(after_in_child=_loaded.clear)
