"""--trace-loads: counts every CA load of the ssl module, by the line that asked for it."""

from __future__ import annotations

import functools
import sys
from types import FrameType, ModuleType

from .._imports import ImportWatcher
from .._locking import at_fork, lock
from .._patches import Function, bind, is_hook
from .._reporting.counts import clock, many

_LOADERS = ("load_verify_locations", "set_default_verify_paths")  # load_default_certs calls them.
_PASSED_OVER = ("ssl", "cachedssl", "contextlib")  # contextlib runs some of cachedssl's code.

loads: dict[str, tuple[float, int]] = {}  # For each file:line, the seconds and the count.


def _wrap_loaders(ssl: ModuleType) -> None:
    cls = ssl.SSLContext.__mro__[-3]  # The ssl module's own, from which gevent's derives.
    for name in _LOADERS:
        loader = getattr(cls, name)
        if not is_hook(loader):
            setattr(cls, name, _counting(loader))


def _counting(loader: Function) -> Function:
    @functools.wraps(loader)
    def hook(self: object, *args: object, **kwargs: object) -> object:
        place, started = _place(sys._getframe()), clock()
        try:
            return bind(loader, self)(*args, **kwargs)
        finally:
            with lock:
                seconds, count = loads.get(place, (0.0, 0))
                loads[place] = seconds + clock() - started, count + 1

    return hook


def _place(frame: FrameType) -> str:
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _PASSED_OVER:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def table() -> str:
    rows = sorted(loads.copy().items(), key=lambda row: row[1], reverse=True)
    total = sum(count for _, (_, count) in rows)
    lines = [f"cachedssl: {many(total, 'CA load')} traced", "   loads     CPU ms  where"]
    for place, (seconds, count) in rows:
        lines.append(f"{count:8,} {seconds * 1000:10,.1f}  {place}")
    return "\n".join(lines)


watcher = ImportWatcher(["ssl"], _wrap_loaders)
at_fork(after_in_child=loads.clear)
