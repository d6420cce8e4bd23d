"""--trace-loads: counts every CA load of the ssl module, by the line that asked for it."""

from __future__ import annotations

import os
import sys
from types import FrameType, ModuleType
from typing import Iterator, NamedTuple

from .._diagnostics.counts import clock, many, print_progress
from .._imports import ImportWatcher
from .._locking import at_fork, lock
from .._patches import Function, Hook, bind

_LOADERS = ("load_verify_locations", "set_default_verify_paths")  # load_default_certs calls them.
_PASSED_OVER = ("ssl", "contextlib")  # contextlib runs some of cachedssl's code.
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
# How the paths of Python's own files start.
_PYTHONS_OWN = (
    "<frozen ",
    os.path.dirname(os.__file__) + os.sep,  # The standard library.
    os.path.dirname(sys.executable) + os.sep,  # The installed commands.
)


class _Total(NamedTuple):
    seconds: float
    loads: int


class _Caller(NamedTuple):
    package: str
    path: str
    line: int | None

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}"

    @property
    def is_a_library(self) -> bool:
        is_installed = f"-packages{os.sep}" in self.path  # In site-packages or dist-packages.
        return is_installed or self.path.startswith(_PYTHONS_OWN)


totals: dict[str, _Total] = {}  # By the place that caused the loads.


def _wrap_loaders(ssl: ModuleType) -> None:
    # gevent replaces ssl.SSLContext with a subclass. The ssl module's own class is always the third
    # from the end, before _ssl._SSLContext and object.
    cls = ssl.SSLContext.__mro__[-3]
    for name in _LOADERS:
        Hook(cls, name, _load_and_count).add(inherited=getattr(cls, name))


def _load_and_count(loader: Function, context: object, *args: object, **kwargs: object) -> object:
    place = _place_to_blame(sys._getframe())
    started = clock()
    try:
        return bind(loader, context)(*args, **kwargs)
    finally:
        _count_load(place, clock() - started)


def _count_load(place: str, seconds: float) -> None:
    with lock:
        before = totals.get(place, _Total(seconds=0.0, loads=0))
        loads = before.loads + 1
        totals[place] = _Total(before.seconds + seconds, loads)
    if _is_a_milestone(loads):
        print_progress(f"cachedssl: {loads:,} CA loads at {place}")


def _is_a_milestone(loads: int) -> bool:
    """True for 2, and for 10, 100, 1,000 and so on."""
    if loads < 10:
        return loads == 2
    return str(loads).rstrip("0") == "1"


def _place_to_blame(frame: FrameType) -> str:
    """The nearest line of the program's own code, and the libraries between it and the load.

    If no caller is the program's, as in a library's own thread, it is the line that loads.
    """
    library_callers: list[_Caller] = []
    for caller in _callers(frame):
        if not caller.is_a_library:
            return f"{caller.place} ({_route_through(library_callers)})"
        library_callers.append(caller)
    if library_callers:
        return library_callers[0].place
    return "cachedssl"


def _callers(frame: FrameType | None) -> Iterator[_Caller]:
    """The stack, from the load outwards, without ssl's frames and our own."""
    while frame is not None:
        path = frame.f_code.co_filename
        module = str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        if package not in _PASSED_OVER and not path.startswith(_OUR_FOLDER):
            yield _Caller(package, path, frame.f_lineno)
        frame = frame.f_back


def _route_through(library_callers: list[_Caller]) -> str:
    """Such as "requests > urllib3", or "ssl" if the program called that module itself."""
    packages = dict.fromkeys(caller.package for caller in library_callers)  # Each of them once.
    return " > ".join(reversed(packages)) or "ssl"


def table() -> str:
    """The places that have loaded CAs, with the most costly first."""
    snapshot = totals.copy()  # Another thread may still be loading.
    all_loads = sum(total.loads for total in snapshot.values())
    lines = [
        f"cachedssl: {many(all_loads, 'CA load')} traced in this process",
        "   loads     CPU ms  where",
    ]
    for place in sorted(snapshot, key=lambda place: snapshot[place], reverse=True):
        total = snapshot[place]
        lines.append(f"{total.loads:8,} {total.seconds * 1000:10,.1f}  {place}")
    return "\n".join(lines)


watcher = ImportWatcher(["ssl"], _wrap_loaders)
at_fork(after_in_child=totals.clear)
