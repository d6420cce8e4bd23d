"""The figures behind report(). This file imports next to nothing: the launcher starts with it."""

from __future__ import annotations

import os
import sys
import time
from collections import OrderedDict, defaultdict, deque
from contextlib import suppress
from types import SimpleNamespace
from typing import Callable

from .._imports import PACKAGE
from .._locking import at_fork, is_holding_a_lock, lock
from .._patches import STANDARD_CONTEXTS

MAX_ENTRIES = 64
ENLARGE_IT = "Give --cache-size or ContextCache(maxsize=...) room for every bundle and certificate."
WHY_REPAIRED = "Plain requests would refuse it. Save it as plain PEM."
WHY_REPEATED = "each load was for a new ssl_context, configure= function or ContextCache"
AVOID_REPEATS = "Keep one, or for boto3 use other_clients=True. --trace-loads finds the line."


class Bypass(SimpleNamespace):
    """One reason for not caching or not sharing."""

    __module__ = f"{PACKAGE}._report"  # Where pickles look for it.

    count: int
    source: str  # The class of the first adapter or connection that it applied to.
    host: str
    remedy: str


totals: defaultdict[str, float] = defaultdict(int)
bypasses: OrderedDict[str, Bypass] = OrderedDict()
repaired: OrderedDict[str, None] = OrderedDict()  # Paths.
not_isolated: OrderedDict[str, None] = OrderedDict()  # Each names a host and a class.
_waiting: deque[tuple[Callable[..., object], tuple[object, ...]]] = deque()


def clock() -> float:
    """CPU time. Elapsed time would also count the turns of other threads."""
    if hasattr(time, "thread_time"):
        return time.thread_time()
    return time.process_time()


def headline(figures: dict[str, float]) -> str:
    loads = many(figures["loads"], "CA load")
    saved = figures["loads_saved"]
    seconds = figures["seconds_saved"]
    return f"cachedssl: {loads}, {saved:,} saved (an estimated {seconds:.2f} s of CPU)"


def foreign_tls() -> str:
    """The module whose SSLContext rules out other_clients, such as eventlet's. Empty if none."""
    context_class = getattr(sys.modules.get("ssl"), "SSLContext", None)
    if context_class is None or context_class.__module__ in STANDARD_CONTEXTS:
        return ""
    return str(context_class.__module__)


def how_to_avoid_repeats() -> str:
    if foreign_tls():
        return "Keep one. --trace-loads finds the line."
    return AVOID_REPEATS


def many(count: float, noun: str) -> str:
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"


def say(write: Callable[..., object], *arguments: object) -> None:
    """Call `write` as soon as this thread holds none of our locks, and ignore its errors.

    Every log line and every line on stderr comes through here. A stream or a log handler may
    block, fail, or make a request of its own, and none of that may harm the request under way.
    """
    _waiting.append((write, arguments))
    _say_what_waits()


def _say_what_waits() -> None:
    while _waiting and not is_holding_a_lock():
        with suppress(Exception):
            write, arguments = _waiting.popleft()
            write(*arguments)


def print_progress(text: str) -> None:
    print_to_stderr(f"[process {os.getpid()}] {text}")


def print_to_stderr(text: str) -> None:
    """To the operator's stream. The program's sys.stderr could wait for the request under way.

    The text goes in one write, since worker processes share the stream.
    """
    if sys.__stderr__ is not None:
        say(sys.__stderr__.write, text + "\n")
        say(sys.__stderr__.flush)


def add(**amounts: float) -> None:
    with lock:
        for name, amount in amounts.items():
            totals[name] += amount
    _say_what_waits()  # A load is counted once it has ended.


def reset() -> None:
    for table in (totals, bypasses, repaired, not_isolated, _waiting):
        table.clear()


# A child reports its own work.
at_fork(after_in_parent=lambda: add(forks=1), after_in_child=reset)
