"""The figures behind report(). It imports next to nothing, since that can happen at exit."""

from __future__ import annotations

import os
from collections import OrderedDict, defaultdict
from types import SimpleNamespace

from .._locking import lock, remember


class Bypass(SimpleNamespace):
    """One reason for not caching or not sharing."""

    __module__ = "cachedssl._report"  # Where pickles look for it.

    count: int
    source: str  # The class of the first adapter or connection that it applied to.
    host: str
    remedy: str


totals: defaultdict[str, float] = defaultdict(int)
bypasses: OrderedDict[str, Bypass] = OrderedDict()


def add(**amounts: float) -> None:
    with lock:
        for name, amount in amounts.items():
            totals[name] += amount


def add_bypass(reason: str, remedy: str, source: str, host: str) -> None:
    with lock:
        bypass = bypasses.get(reason, Bypass(count=0, source=source, host=host, remedy=remedy))
        bypass.count += 1
        remember(bypasses, reason, bypass, limit=64)


def reset() -> None:
    totals.clear()
    bypasses.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=reset)  # A child reports its own work.
