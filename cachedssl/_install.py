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
from ._tls.cache import ContextCache, default_cache

if TYPE_CHECKING:
    from requests.adapters import HTTPAdapter


class _Installation:
    """One set of options for the whole process."""

    def __init__(self, options: Options, other_clients: bool) -> None:
        self.options = options
        self.other_clients = other_clients
        self.binder = binder_for(options, Hook.__module__)
        self.holders = 0  # The calls of install() that gave it, less the `with` blocks that ended.

    def is_like(self, other: _Installation) -> bool:
        return self.options == other.options and self.other_clients == other.other_clients

    def __repr__(self) -> str:
        return f"install({self.options!r}, other_clients={self.other_clients})"


def binder_for(options: Options, module: str) -> RequestBinder:
    if not options.share_connections or _switch.is_disabled():
        return RequestBinder(options, Pool, module)

    from ._sharing.pool import SharingPool

    return RequestBinder(options, SharingPool, module)


class _State:
    """What is installed in this process. It is changed only under the package's lock.

    The program and the launcher can each have an installation. The program's wins, and when its
    `with` block ends, the launcher's applies again. uninstall() removes both.
    """

    from_program: _Installation | None = None
    from_launcher: _Installation | None = None

    # The launcher's flags are the defaults of install(), even after uninstall().
    has_launcher_started = False
    default_share_connections = False
    default_other_clients = False

    def active(self) -> _Installation | None:
        """While this is None, a hook that had to stay in place does nothing."""
        return self.from_program or self.from_launcher


_state = _State()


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
        share_connections = _state.default_share_connections
    if other_clients is None:
        other_clients = _state.default_other_clients
    options = check_options(
        cache=cache,
        share_connections=share_connections,
        idle_timeout=idle_timeout,
        share_tunnels=share_tunnels,
        max_age=max_age,
    )
    undo = ExitStack()
    if _switch.is_disabled():
        return undo
    installation = _hold(_Installation(options, bool(other_clients)))
    _update_other_clients()
    undo.callback(_release, installation)
    return undo


def _hold(wanted: _Installation) -> _Installation:
    """Make `wanted` the program's installation, or join the equal one that it already has."""
    with lock:
        existing = _state.from_program
        if existing is not None:
            if existing.is_like(wanted):
                wanted = existing
            elif is_installed():  # If other code has taken its hooks away, it may be replaced.
                conflict = f"cachedssl is already installed with conflicting options: {existing!r}"
                raise RuntimeError(f"{conflict}. Call uninstall() first.")
        wanted.holders += 1
        _state.from_program = wanted
        _update_hooks()
    return wanted


def _release(installation: _Installation) -> None:
    """Leaving the `with` of a call of install() uninstalls, unless another call still holds."""
    with lock:
        installation.holders -= 1
        if installation.holders or installation is not _state.from_program:
            return
        _state.from_program = None
        _update_hooks()
    _update_other_clients()
    close_shared_connections()


def install_for_launcher(share_connections: bool, other_clients: bool) -> None:
    """Called once urllib3 has been imported, and again once requests has, to hook that too."""
    with lock:
        if not _state.has_launcher_started:
            options = Options(share_connections=share_connections)
            _state.from_launcher = _Installation(options, other_clients)
            _state.default_share_connections = share_connections
            _state.default_other_clients = other_clients
            _state.has_launcher_started = True
        _update_hooks()


def uninstall() -> None:
    """Undo install(), however often it was called, and close idle shared connections.

    Example::

        cachedssl.uninstall()
    """
    with lock:
        _state.from_launcher = None
        _state.from_program = None
        _update_hooks()
    _update_other_clients()
    close_shared_connections()


def is_installed() -> bool:
    """Whether install() is in force. It is not once other code has taken its hooks away.

    Example::

        assert cachedssl.is_installed()
    """
    cert_verify = getattr(_compat.adapter_class(), "cert_verify", None)
    if _state.active() is None or cert_verify is None:
        return False
    # A wrapper around a hook still calls it. The library's own method is back only if a patch
    # from before install() has ended, and has restored what it found.
    if module_of(cert_verify) == "requests.adapters":
        return False
    return module_of(getattr(HTTPSConnection, "connect", None)) != "urllib3.connection"


def _update_hooks() -> None:
    """Add the hooks, or remove them, to match `_state`."""
    _switch.own_installation = _state.from_program
    for hook in _hooks():
        if _state.active() is None:
            hook.remove()
        else:
            hook.add()


def _hooks() -> list[Hook]:
    hooks = []
    if not _compat.URLLIB3_FUTURE:
        hooks.append(Hook(HTTPSConnection, "connect", _on_connect))
    adapter_class = _compat.adapter_class()
    if adapter_class is not None:  # The program has imported requests.
        hooks.append(Hook(adapter_class, "cert_verify", _on_cert_verify))
        hooks.append(Hook(adapter_class, "close", _on_close))
    return hooks


def _update_other_clients() -> None:
    """Call this outside the lock, since it imports and logs."""
    installation = _state.active()
    if installation is not None and installation.other_clients:
        from . import _clients

        _clients.turn_on(installation.options.cache)
    elif _switch.covers_other_clients:
        from . import _clients

        _clients.turn_off()


def _on_connect(original: Function, self: HTTPSConnection) -> None:
    stock = bind(original, self)
    installation = _state.active()
    if installation is None:
        stock()
    else:
        connect(self, stock, installation.options.cache)


def _on_cert_verify(original: Function, self: HTTPAdapter, *args: Any, **kwargs: Any) -> None:
    stock = bind(original, self)
    installation = _state.active()
    if installation is None or hasattr(self, "_cachedssl_binder"):  # A CachedSSLAdapter.
        stock(*args, **kwargs)
    else:
        installation.binder.cert_verify(self, stock, *args, **kwargs)


def _on_close(original: Function, self: HTTPAdapter) -> None:
    queues.close_all_idle(_compat.manager_of(self))
    bind(original, self)()


def cache_in_force() -> ContextCache:
    installation = _state.active()
    if installation is None:
        return default_cache
    return installation.options.cache


def close_shared_connections(generation: object = None) -> None:
    """All that are idle, or those of one generation of a cache.

    Nothing is idle before the module has been imported to its end.
    """
    idle = sys.modules.get(f"{PACKAGE}._sharing.idle")
    close_all = getattr(idle, "close_all", None)
    if close_all is not None:
        close_all(generation)
