"""The figures behind report(). This file imports next to nothing: the launcher starts with it."""

from __future__ import annotations

import os
import sys
import time
from collections import OrderedDict, defaultdict, deque
from contextlib import suppress
from types import SimpleNamespace

from .._locking import at_fork, is_holding_a_lock, lock, remember

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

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
_waiting: deque[tuple[Callable[..., object], tuple[object, ...]]] = deque()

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
    for table in (totals, bypasses, repeats, repaired, _waiting):
        table.clear()


# A child reports its own work.
at_fork(after_in_parent=lambda: add(forks=1), after_in_child=reset)
