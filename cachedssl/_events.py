"""What the process has done: the counts behind report(), and the `cachedssl` logger."""

from __future__ import annotations

import logging
import os
from collections import OrderedDict, defaultdict

from ._errors import Uncacheable
from ._locking import lock, remember

logger = logging.getLogger("cachedssl")

totals: defaultdict[str, float] = defaultdict(int)
# For each reason: how often, the first class and host that it applied to, and the remedy.
bypasses: OrderedDict[str, tuple[int, str, str, str]] = OrderedDict()
_logged: OrderedDict[str, None] = OrderedDict()


def count(**amounts: float) -> None:
    with lock:
        for name, amount in amounts.items():
            totals[name] += amount


def count_uncached(reason: Uncacheable, source: type, host: str) -> None:
    """`source` is the adapter's class, or else the connection's."""
    level = logging.WARNING if reason.is_process_wide else logging.INFO
    _count_bypass(f"Not caching: {reason}", reason.remedy, source, host, level)


def count_unshared(reason: str, remedy: str, source: type, host: str) -> None:
    _count_bypass(f"Not sharing: {reason}", remedy, source, host, logging.WARNING)


def _count_bypass(reason: str, remedy: str, source: type, host: str, level: int) -> None:
    name = f"{source.__module__}.{source.__name__}"
    with lock:
        times, first_name, first_host, _ = bypasses.get(reason, (0, name, host, remedy))
        remember(bypasses, reason, (times + 1, first_name, first_host, remedy), limit=64)
    log_once(level, f"{reason} ({name}, {host}). {remedy}", topic=reason + name)


def log_once(level: int, message: str, topic: str = "") -> None:
    if logger.isEnabledFor(level):
        with lock:
            is_new = (topic or message) not in _logged
            remember(_logged, topic or message, None, limit=256)
        if is_new:
            logger.log(level, "%s", message)


def forget_logged() -> None:
    with lock:
        _logged.clear()


if hasattr(os, "register_at_fork"):  # A child reports its own work.
    os.register_at_fork(after_in_child=totals.clear)
    os.register_at_fork(after_in_child=bypasses.clear)
