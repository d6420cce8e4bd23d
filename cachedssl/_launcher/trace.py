"""--trace-loads: counts every CA load of the ssl module, by the line that asked for it."""

from __future__ import annotations

import os
import sys
from types import FrameType, ModuleType

from .._diagnostics.counts import clock, many, print_progress
from .._imports import ImportWatcher
from .._locking import at_fork, lock
from .._patches import Function, Hook, bind

_LOADERS = ("load_verify_locations", "set_default_verify_paths")  # load_default_certs calls them.
_PASSED_OVER = ("ssl", "contextlib")  # contextlib runs some of cachedssl's code.
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Where the standard library and the installed commands are. Other libraries are in *-packages.
_PYTHONS_OWN = tuple(os.path.dirname(path) + os.sep for path in (os.__file__, sys.executable))

loads: dict[str, tuple[float, int]] = {}  # For each place, the seconds and the count.


def _wrap_loaders(ssl: ModuleType) -> None:
    cls = ssl.SSLContext.__mro__[-3]  # The ssl module's own, from which gevent's derives.
    for name in _LOADERS:
        Hook(cls, name, _counting).add(inherited=getattr(cls, name))


def _counting(loader: Function, context: object, *args: object, **kwargs: object) -> object:
    place, started = _place(sys._getframe()), clock()
    try:
        return bind(loader, context)(*args, **kwargs)
    finally:
        with lock:
            seconds, count = loads.get(place, (0.0, 0))
            count += 1
            loads[place] = seconds + clock() - started, count
        if count == 2 or (count > 1 and str(count).rstrip("0") == "1"):  # 2, 10, 100 and so on.
            print_progress(f"cachedssl: {count:,} CA loads at {place}")


def _place(frame: FrameType | None) -> str:
    """The nearest line of the program's own code, and the libraries between it and the load.

    If no caller is the program's, as in a library's own thread, it is the line that loads.
    """
    lines = []
    libraries: dict[str, bool] = {}
    while frame is not None:
        path, package = frame.f_code.co_filename, str(frame.f_globals.get("__name__")).split(".")[0]
        if package not in _PASSED_OVER and not path.startswith(_OURS):
            lines.append(f"{path}:{frame.f_lineno}")
            is_pythons_own = path.startswith(("<frozen ", *_PYTHONS_OWN))
            if not is_pythons_own and f"-packages{os.sep}" not in path:
                return f"{lines[-1]} ({' > '.join(reversed(libraries)) or 'ssl'})"
            libraries[package] = True
        frame = frame.f_back
    return next(iter(lines), "cachedssl")


def table() -> str:
    rows = sorted(loads.copy().items(), key=lambda row: row[1], reverse=True)
    total = sum(count for _, (_, count) in rows)
    lines = [f"cachedssl: {many(total, 'CA load')} traced in this process"]
    lines.append("   loads     CPU ms  where")
    for place, (seconds, count) in rows:
        lines.append(f"{count:8,} {seconds * 1000:10,.1f}  {place}")
    return "\n".join(lines)


watcher = ImportWatcher(["ssl"], _wrap_loaders)
at_fork(after_in_child=loads.clear)
