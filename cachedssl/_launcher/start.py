"""Installs cachedssl right after the program has imported urllib3, and then requests.

Importing them first would break a program that patches ssl with gevent.
"""

from __future__ import annotations

import atexit
import os
import sys
from importlib import import_module
from types import ModuleType

from .._imports import ImportWatcher
from .._report import Report, report

# With lazy imports, a program can have requests for a while without its adapters.
_MODULES = ("urllib3", "requests.adapters")

_flags: frozenset[str] | None = None  # None until it has been started.
_has_installed = False


def start(flags: frozenset[str], is_child: bool = False) -> None:
    """`flags` are the command line's. A later call replaces those of an earlier one."""
    global _flags, _has_installed
    _flags = flags
    _has_installed = False
    import_module("cachedssl._reporting.counts")  # From here on, forks are counted.
    atexit.unregister(_print_report)
    if "--report" in flags:  # The first to register is the last to run.
        atexit.register(_print_report, None if is_child else os.getpid())
    if "--other-clients" in flags:
        from .. import _clients

        _clients.turn_on(cache=None)
    _watcher.start()
    urllib3 = sys.modules.get("urllib3")
    if urllib3 is not None and hasattr(urllib3, "__path__"):  # sitecustomize may import it.
        _after_import(urllib3)


def start_unless_started() -> None:
    if _flags is None:
        start(frozenset())


def _after_import(module: ModuleType) -> None:
    global _has_installed
    if _flags is None or "urllib3" not in sys.modules:
        return

    from .._install import install_for_launcher

    is_first_call, _has_installed = not _has_installed, True
    install_for_launcher(
        share_connections="--share-connections" in _flags,
        other_clients="--other-clients" in _flags,
        is_first_call=is_first_call,
    )


_watcher = ImportWatcher(_MODULES, _after_import)


def _print_report(main_process: int | None) -> None:
    result = report()
    text = str(result)
    if os.getpid() != main_process:
        if not _shows_work(result):
            return
        text = f"[process {os.getpid()}] {text}"
    for stream in (sys.stderr, sys.__stderr__):
        if stream and not getattr(stream, "closed", False):
            print(text, file=stream, flush=True)
            return


def _shows_work(result: Report) -> bool:
    return any((result.loads, result.loads_saved, result.connections_reused, result.bypassed))
