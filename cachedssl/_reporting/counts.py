"""The figures behind report(). This file imports next to nothing: the launcher starts with it."""

from __future__ import annotations

import sys
import time
from collections import OrderedDict, defaultdict
from contextlib import suppress
from types import SimpleNamespace

from .._locking import at_fork, lock, remember

MAX_ENTRIES = 64


class Bypass(SimpleNamespace):
    """One reason for not caching or not sharing."""

    __module__ = "cachedssl._report"  # Where pickles look for it.

    count: int
    source: str  # The class of the first adapter or connection that it applied to.
    host: str
    remedy: str


class Repeat(SimpleNamespace):
    """One reason for loading the same CAs again."""

    __module__ = "cachedssl._report"

    count: int
    remedy: str


totals: defaultdict[str, float] = defaultdict(int)
bypasses: OrderedDict[str, Bypass] = OrderedDict()
repeats: OrderedDict[str, Repeat] = OrderedDict()
repaired: OrderedDict[str, None] = OrderedDict()  # Paths.

# What is in force, as install() and the launcher have said.
covers_other_clients = False
own_installation: object = None
launcher_options = "no install()"
is_verbose = False


def clock() -> float:
    """CPU time. Elapsed time would also count the turns of other threads."""
    return time.thread_time() if hasattr(time, "thread_time") else time.process_time()


def headline(figures: dict[str, float]) -> str:
    loads, saved, seconds = figures["loads"], figures["loads_saved"], figures["seconds_saved"]
    estimate = f"an estimated {seconds:.2f} s of CPU"
    return f"cachedssl: {many(loads, 'CA load')}, {saved:,} saved ({estimate})"


def many(count: float, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def print_to_stderr(text: str) -> None:
    """In one write, since worker processes share the stream. A program may have closed its own."""
    for stream in filter(None, (sys.stderr, sys.__stderr__)):
        with suppress(OSError, ValueError):
            stream.write(text + "\n")
            stream.flush()
            return


def add(**amounts: float) -> None:
    with lock:
        for name, amount in amounts.items():
            totals[name] += amount


def add_bypass(reason: str, remedy: str, source: str, host: str) -> None:
    with lock:
        bypass = bypasses.get(reason, Bypass(count=0, source=source, host=host, remedy=remedy))
        bypass.count += 1
        remember(bypasses, reason, bypass, MAX_ENTRIES)


def add_repeat(difference: str, remedy: str) -> None:
    with lock:
        repeat = repeats.get(difference, Repeat(count=0, remedy=remedy))
        repeat.count += 1
        remember(repeats, difference, repeat, MAX_ENTRIES)


def reset() -> None:
    for table in (totals, bypasses, repeats, repaired):
        table.clear()


# A child reports its own work.
at_fork(after_in_parent=lambda: add(forks=1), after_in_child=reset)
