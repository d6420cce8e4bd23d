"""other_clients=True: hooks each library once the program has imported it.

This file imports neither ssl nor a library, so the launcher can use it above gevent's patch.
"""

from __future__ import annotations

import importlib
import sys
from types import ModuleType

from .. import _errors  # noqa: F401  Now, so that a host which unloads later modules keeps one copy.
from .._imports import ImportWatcher
from .._reporting import counts
from . import state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._patches import Hook
    from .._tls.cache import ContextCache

# The module of ours that has `hooks` for each of theirs.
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
    for name in _LIBRARIES:
        if sys.modules.get(name) is not None:
            _add_hooks(importlib.import_module(name))  # Another thread may still be importing it.


def turn_off() -> None:
    state.is_on = counts.covers_other_clients = False
    state.cache = None
    _watcher.stop()
    for name in list(_hooks):
        for hook in _hooks.pop(name, ()):
            hook.remove()


def _add_hooks(module: ModuleType) -> None:
    if not state.is_on:
        return
    ours = importlib.import_module(f"{__name__}.{_LIBRARIES[module.__name__]}")
    hooks = _hooks[module.__name__] = ours.hooks(module)
    for hook in hooks:
        hook.add()


_watcher = ImportWatcher(_LIBRARIES, _add_hooks)
