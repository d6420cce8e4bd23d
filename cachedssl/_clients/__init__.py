"""other_clients=True: hooks each library once the program has imported it.

This file imports neither ssl nor a library, so the launcher can use it above gevent's patch.
"""

from __future__ import annotations

import importlib
from types import ModuleType

from .. import _errors  # noqa: F401  Now, so that a host which unloads later modules keeps one copy.
from .._diagnostics import counts
from .._imports import ImportWatcher
from . import state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._patches import Hook
    from .._tls.cache import ContextCache

# The module of ours that has `hooks` and `warm_up` for each of theirs.
_LIBRARIES = {
    "botocore.httpsession": "botocore",
    "http.client": "http_client",
    "httpx": "httpx",
    "httpx2": "httpx",
}

_hooks: dict[str, list[Hook]] = {}


def turn_on(cache: ContextCache | None) -> None:
    """None stands for the process-wide cache."""
    state.cache = cache
    state.is_on = counts.covers_other_clients = True
    _watcher.start()


def turn_off() -> None:
    state.is_on = counts.covers_other_clients = False
    state.cache = None
    _watcher.stop()
    for name in list(_hooks):
        for hook in _hooks.pop(name, ()):
            hook.remove()


def warm_up(verify: object) -> None:
    """Warming only saves time, so a library that fails here is left to fail when it is used."""
    from .._diagnostics import events

    for name in filter(_hooks.get, list(_hooks)):
        try:
            _ours_for(name).warm_up(importlib.import_module(name), verify)
        except Exception as error:
            events.not_warmed(name, error)


def _ours_for(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{_LIBRARIES[name]}")


def _add_hooks(module: ModuleType) -> None:
    if not state.is_on:
        return
    hooks = _hooks[module.__name__] = _ours_for(module.__name__).hooks(module)
    for hook in hooks:
        hook.add()


_watcher = ImportWatcher(_LIBRARIES, _add_hooks)
