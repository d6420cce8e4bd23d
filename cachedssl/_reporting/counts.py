"""The figures behind report(). It imports next to nothing, since that can happen at exit."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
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
covers_other_clients = False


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
