"""other_clients=True: hooks each library once the program has imported it.

This file imports neither ssl nor a library, so the launcher can use it above gevent's patch.
"""

from __future__ import annotations

from importlib import import_module
from types import ModuleType

from .. import _errors, _switch  # noqa: F401  Now, so that a host that unloads modules keeps one.
from .._imports import ImportWatcher
from .._patches import Hook

_hooks: dict[str, list[Hook]] = {}


def turn_on(cache: object) -> None:
    """`cache` is a ContextCache, or None for the process-wide one."""
    _switch.other_clients_cache = cache
    _switch.covers_other_clients = True
    _watcher.start()


def turn_off() -> None:
    _switch.covers_other_clients = False
    _switch.other_clients_cache = None
    _watcher.stop()
    for name in list(_hooks):
        for hook in _hooks.pop(name, ()):
            hook.remove()


def warm_up(verify: object) -> None:
    """Warming only saves time, so a library that fails here is left to fail when it is used."""
    from .._diagnostics import events

    for name in list(_hooks):
        if not _hooks.get(name):  # That library was not as expected, and is left alone.
            continue
        try:
            _ours_for(name).warm_up(import_module(name), verify)
        except Exception as error:
            events.warn(f"warm_up skipped {name}: {type(error).__name__}: {error}")


def _ours_for(name: str) -> ModuleType:
    """The module of ours that has `hooks` and `warm_up` for that one of theirs."""
    from . import botocore, http_client, httpx

    if name == "botocore.httpsession":
        return botocore
    if name == "http.client":
        return http_client
    return httpx


def _add_hooks(module: ModuleType) -> None:
    if not _switch.covers_other_clients:
        return
    hooks = _ours_for(module.__name__).hooks(module)
    _hooks[module.__name__] = hooks
    for hook in hooks:
        hook.add()


_watcher = ImportWatcher(("botocore.httpsession", "http.client", "httpx", "httpx2"), _add_hooks)
