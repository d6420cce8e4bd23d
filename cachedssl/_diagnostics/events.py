"""One function for each thing that can happen, which counts it and logs it."""

from __future__ import annotations

import _ssl
import functools
import logging
import os
import ssl
from collections import OrderedDict
from contextlib import suppress
from types import FunctionType
from typing import NamedTuple
from weakref import WeakKeyDictionary

from .._errors import Uncacheable
from .._formats import blocks
from .._locking import at_fork, lock, remember
from .._patches import full_name
from .._switch import is_disabled
from . import counts

logger = logging.getLogger("cachedssl")

_RELOADS_BEFORE_WARNING = 3
_REPEATS_BEFORE_LOGGING = 4
_SUFFIXES = (".pem", ".crt", ".cer")


class CALoad:
    """What OpenSSL made of the CAs of one context."""

    def __init__(self) -> None:
        self.is_made = False  # Until it is counted. With no CAs to load, it never is.
        self.seconds = 0.0
        self.repaired: list[str] = []
        # What a person would expect to be trusted, and OpenSSL has passed over.
        self.warnings: list[str] = []

    def note_accepted(self, name: str, text: bytes) -> None:
        line = blocks.first_skipped_line(text)
        if line is not None:
            self.warnings.append(
                f"OpenSSL skipped what starts at line {line} of {name}, so a certificate there is "
                "not used. A certificate must be unindented UTF-8 text, between the lines "
                "-----BEGIN CERTIFICATE----- and -----END CERTIFICATE-----."
            )

    def note_directory(self, path: str, entries: tuple[str, ...]) -> None:
        with suppress(FileNotFoundError, PermissionError):
            if not entries and any(name.lower().endswith(_SUFFIXES) for name in os.listdir(path)):
                import shlex

                self.warnings.append(
                    f"{path} holds certificates but no hash links, so none of them is trusted. "
                    f"Run: openssl rehash {shlex.quote(path)}"
                )


class Variant(NamedTuple):
    """What sets one context apart from others with the same CAs. Hashes keep nothing alive."""

    identity: int
    configure: int
    cache: object
    library: str


_progress = (0, 0)  # Which process logged its progress last, and the digits in its saved loads.
_logged: OrderedDict[str, None] = OrderedDict()
# For the hash of each set of CAs, its last load. None stands for a load into an owner's context.
_last_loads: OrderedDict[int, Variant | None] = OrderedDict()
_repeats: OrderedDict[str, int] = OrderedDict()
_owners: WeakKeyDictionary[object, str] = WeakKeyDictionary()


def context_built(settings: object, cas: CALoad, reason: str) -> None:
    _log_progress()
    if logger.isEnabledFor(logging.DEBUG):  # The record gets a string: settings can hold a key.
        counts.say(logger.debug, f"Loaded {settings!r} in {cas.seconds * 1000:.1f} ms: {reason}")


def cas_loaded(cas: CALoad) -> None:
    counts.add(loads=1)
    cas.is_made = True
    for path in cas.repaired:
        remember(counts.repaired, path, None, counts.MAX_ENTRIES)
        _log_once(
            logging.WARNING,
            f"{path} was repaired in memory, and its certificates are trusted. "
            "Plain requests would refuse it. Save it as plain PEM.",
        )
    warn_of(cas)


def warn_of(cas: CALoad) -> None:
    for warning in cas.warnings:
        _log_once(logging.WARNING, warning)


def reloaded_after_eviction() -> None:
    counts.add(reloads=1)
    if counts.totals["reloads"] >= _RELOADS_BEFORE_WARNING:
        remedy = "Use --cache-size, or cache=cachedssl.ContextCache(maxsize=...), with more room."
        _log_once(logging.WARNING, f"The cache keeps loading what it has evicted. {remedy}")


def first_use(cas: int, variant: Variant, configure: object) -> None:
    """A load that no rotation or eviction explains. If it is a repeat, say what differed."""
    earlier = _last_loads.get(cas)
    remember(_last_loads, cas, variant, limit=64)
    if earlier is None:
        return
    if variant.identity != earlier.identity:
        remedy = (
            "Each one needs a context of its own. A bundle of just the CAs in use loads faster."
        )
        _repeated(logging.INFO, "the client certificate differs", remedy)
    elif variant.library != earlier.library:
        _repeated(
            logging.INFO, "each library builds its own context", "That happens once for each."
        )
    elif configure is not None and variant.configure != earlier.configure:
        difference = f"the configure= function {_name_of(configure)} is a new one each time"
        remedy = "Define it once, at module level, or keep one for each tenant."
        _repeated(logging.WARNING, difference, remedy)
    elif variant.cache != earlier.cache:
        _repeated(logging.WARNING, "each has another ContextCache", "Keep one for all of them.")


def _name_of(function: object) -> str:
    """Never its repr, which can show arguments."""
    while isinstance(function, functools.partial):
        function = function.func
    function = getattr(function, "__func__", function)
    if not isinstance(function, FunctionType):
        return type(function).__name__
    code = function.__code__
    return f"{function.__qualname__} at {os.path.basename(code.co_filename)}:{code.co_firstlineno}"


def context_supplied(context: object, owner: type) -> None:
    """The first owner stands: an adapter is named before its connections are."""
    if isinstance(context, _ssl._SSLContext):
        with lock:
            _owners.setdefault(context, full_name(owner))


def loaded_for_owner(context: ssl.SSLContext, content: object) -> None:
    counts.add(loads=1)
    cas = hash(("owned", content))
    with lock:
        is_repeat = cas in _last_loads
        remember(_last_loads, cas, None, limit=64)
        owner = _owners.get(context, "the program")
    remedy = "Keep one Session or context, or give its settings to configure= instead."
    if owner.startswith("botocore."):
        remedy = "Keep one client, or use install(other_clients=True) or --other-clients."
    if is_repeat:
        _repeated(logging.WARNING, f"{owner} brings a new ssl_context each time", remedy)


def _repeated(level: int, difference: str, remedy: str) -> None:
    """WARNING is for a repeat that the program can avoid."""
    counts.add_repeat(difference, remedy)
    count = _repeats.get(difference, 0) + 1
    remember(_repeats, difference, count, limit=64)
    if count >= _REPEATS_BEFORE_LOGGING:
        _log_once(level, f"The same CAs are loaded again and again: {difference}. {remedy}")


def not_warmed(library: str, error: Exception) -> None:
    _log_once(logging.WARNING, f"warm_up skipped {library}: {type(error).__name__}: {error}")


def loaded_uncached() -> None:
    counts.add(loads=1)


def load_saved(seconds: float) -> None:
    counts.add(loads_saved=1, seconds_saved=seconds)
    _log_progress()


def _log_progress() -> None:
    """A worker that is killed has by then said that it caches, and roughly what it has saved."""
    global _progress
    # While it is off, an adapter with options still uses the cache. That is no failed rollback.
    if not (counts.is_verbose or logger.isEnabledFor(logging.INFO)) or is_disabled():
        return
    lines, process = [], os.getpid()
    with lock:
        totals = counts.totals
        digits = len(str(totals["loads_saved"]))  # One more at the 10th, the 100th and so on.
        logged_in, logged_digits = _progress
        if logged_in != process:
            options = counts.own_installation or counts.launcher_options
            lines.append(f"cachedssl: caching, with {options}")
            logged_digits = 1
        if digits > logged_digits:
            lines.append(counts.headline(totals))
        _progress = process, max(digits, logged_digits)
    for line in lines:
        counts.say(logger.info, "[process %d] %s", process, line)
        if counts.is_verbose:
            counts.print_progress(line)


def client_left_the_cache(owner: type, seconds_saved: float | None) -> None:
    """The client has loaded for itself, so a load that was counted as saved is so no longer."""
    counts.add(loads=1)
    if seconds_saved is not None:
        counts.add(loads_saved=-1, seconds_saved=-seconds_saved)
    remedy = "Make one context with those settings, and pass it to each client."
    not_cached(Uncacheable("a client's context or its files were changed", remedy), owner)


def not_cached(reason: Uncacheable, source: type | str, host: str = "") -> None:
    """`source` is the adapter's class, or else the connection's, or a library's name."""
    level = logging.WARNING if reason.is_process_wide else logging.INFO
    _bypassed(level, f"Not caching: {reason}", reason.remedy, source, host)


def not_shared(reason: str, remedy: str, source: type, host: str) -> None:
    _bypassed(logging.WARNING, f"Not sharing: {reason}", remedy, source, host)


def _bypassed(level: int, reason: str, remedy: str, source: type | str, host: str) -> None:
    name = source if isinstance(source, str) else full_name(source)
    counts.add_bypass(reason, remedy, name, host)
    details = f"{name}, {host}" if host else name
    _log_once(level, f"{reason} ({details}). {remedy}", topic=reason + name)


def _log_once(level: int, message: str, topic: str = "") -> None:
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
    _last_loads.clear()
    _repeats.clear()
    _logged.clear()


at_fork(after_in_child=_last_loads.clear)
