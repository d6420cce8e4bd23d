"""Process-wide on and off: hooks on urllib3's `connect` and on two methods of HTTPAdapter.

`send` is left alone, because mocks and tracers replace it and later restore what they found.
"""

from __future__ import annotations

import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, ContextManager

from . import _compat, _switch
from ._compat import HTTPSConnection
from ._connection.connect import connect
from ._imports import PACKAGE
from ._locking import lock
from ._options import IDLE_SECONDS, MAX_AGE_SECONDS, Options, check_options
from ._patches import Function, Hook, bind, module_of
from ._request import queues
from ._request.pool import Pool
from ._request.verify import RequestBinder
from ._tls.cache import ContextCache

if TYPE_CHECKING:
    from requests.adapters import HTTPAdapter


class _Installation:
    def __init__(self, options: Options, other_clients: bool) -> None:
        self.options = options
        self.other_clients = other_clients
        self.binder = binder_for(options, Hook.__module__)
        self.holders = 0

    def __repr__(self) -> str:
        return f"install({self.options!r}, other_clients={self.other_clients})"


def binder_for(options: Options, module: str) -> RequestBinder:
    if not options.share_connections or _switch.is_disabled():
        return RequestBinder(options, Pool, module)

    from ._sharing.pool import SharingPool

    return RequestBinder(options, SharingPool, module)


_own: _Installation | None = None  # The program's own, from install().
_launcher: _Installation | None = None  # `python -m cachedssl`'s, which gives way to that one.
_current: _Installation | None = None  # While this is None, a hook left in place does nothing.
_DEFAULTS = _Installation(Options(), False)
_operator = _DEFAULTS  # What the launcher was asked for, even if uninstalled.


def install(
    *,
    cache: ContextCache | None = None,
    share_connections: bool | None = None,
    idle_timeout: float = IDLE_SECONDS,
    share_tunnels: bool = False,
    max_age: float = MAX_AGE_SECONDS,
    other_clients: bool | None = None,
) -> ContextManager[object]:
    """Cache for all of requests and urllib3 in this process. Also works in a `with`.

    `other_clients` also caches the default contexts of botocore, httpx, httpx2 and http.client.
    The rest are CachedSSLAdapter's options. `share_connections` and `other_clients` are off unless
    they are named here, or the launcher has turned them on.

    While it is in force, calling again with other options raises RuntimeError.

    Example::

        cachedssl.install()
        requests.get("https://api.example.com")
    """
    if share_connections is None:
        share_connections = _operator.options.share_connections
    if other_clients is None:
        other_clients = _operator.other_clients
    sharing = share_connections, idle_timeout, share_tunnels, max_age
    options = check_options(cache, None, None, *sharing)
    hold = ExitStack()
    if _switch.is_disabled():
        return hold
    installation = _Installation(options, bool(other_clients))
    with lock:
        if _own is not None:
            if (_own.options, _own.other_clients) == (options, installation.other_clients):
                installation = _own
            elif is_installed():
                conflict = f"cachedssl is already installed with conflicting options: {_own!r}"
                raise RuntimeError(f"{conflict}. Call uninstall() first.")
        installation.holders += 1
        _switch_to(installation, _launcher)
    _switch_other_clients()
    hold.callback(_release, installation)
    return hold


def _release(installation: _Installation) -> None:
    """Leaving the `with` of a call of install() uninstalls, unless another call still holds."""
    with lock:
        installation.holders -= 1
        if installation.holders or installation is not _own:
            return
        _switch_to(None, _launcher)
    _switch_other_clients()
    close_shared_connections()


def install_for_launcher(share_connections: bool, other_clients: bool) -> None:
    """Called once urllib3 has been imported, and again once requests has."""
    global _operator, _launcher
    with lock:
        if _operator is _DEFAULTS:
            options = Options(share_connections=share_connections)
            _operator = _launcher = _Installation(options, other_clients)
        _switch_to(_own, _launcher)


def uninstall() -> None:
    """Undo install(), however often it was called, and close idle shared connections.

    Example::

        cachedssl.uninstall()
    """
    with lock:
        _switch_to(None, None)
    _switch_other_clients()
    close_shared_connections()


def is_installed() -> bool:
    """Whether install() is in force. It is not once other code has taken its hooks away.

    Example::

        assert cachedssl.is_installed()
    """
    cert_verify = getattr(_compat.adapter_class(), "cert_verify", None)
    if _current is None or cert_verify is None:
        return False
    # A wrapper around a hook still calls it. The library's own method is back only if a patch
    # from before install() has ended, and has restored what it found.
    if module_of(cert_verify) == "requests.adapters":
        return False
    return module_of(getattr(HTTPSConnection, "connect", None)) != "urllib3.connection"


def _switch_to(own: _Installation | None, launcher: _Installation | None) -> None:
    global _own, _launcher, _current
    _own, _launcher, _current = own, launcher, own or launcher
    _switch.own_installation = own
    hooks = [] if _compat.URLLIB3_FUTURE else [Hook(HTTPSConnection, "connect", _on_connect)]
    if adapter := _compat.adapter_class():
        hooks += [Hook(adapter, "cert_verify", _on_cert_verify), Hook(adapter, "close", _on_close)]
    for hook in hooks:
        if _current is None:
            hook.remove()
        else:
            hook.add()


def _switch_other_clients() -> None:
    """Call this outside the lock, since it imports and logs."""
    installation = _current
    if installation is not None and installation.other_clients:
        from . import _clients

        _clients.turn_on(installation.options.cache)
    elif _switch.covers_other_clients:
        from . import _clients

        _clients.turn_off()


def _on_connect(original: Function, self: HTTPSConnection) -> None:
    stock, installation = bind(original, self), _current
    if installation is None:
        stock()
    else:
        connect(self, stock, installation.options.cache)


def _on_cert_verify(original: Function, self: HTTPAdapter, *args: Any, **kwargs: Any) -> None:
    stock, installation = bind(original, self), _current
    if installation is None or hasattr(self, "_cachedssl_binder"):  # A CachedSSLAdapter.
        stock(*args, **kwargs)
    else:
        installation.binder.cert_verify(self, stock, *args, **kwargs)


def _on_close(original: Function, self: HTTPAdapter) -> None:
    queues.close_all_idle(_compat.manager_of(self))
    bind(original, self)()


def cache_in_force() -> ContextCache:
    return (_current or _DEFAULTS).options.cache


def close_shared_connections(generation: object = None) -> None:
    """All that are idle, or those of one generation of a cache.

    Nothing is idle before the module has been imported to its end.
    """
    close_all = getattr(sys.modules.get(f"{PACKAGE}._sharing.idle"), "close_all", None)
    if close_all is not None:
        close_all(generation)
