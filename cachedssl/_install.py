"""Process-wide on and off: hooks on urllib3's `connect` and on two methods of HTTPAdapter.

`send` is left alone, because mocks and tracers replace it and later restore what they found.
"""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, ContextManager

from . import _compat
from ._compat import HTTPSConnection
from ._connection.choose import choose
from ._connection.connect import connect
from ._locking import lock
from ._options import IDLE_SECONDS, MAX_AGE_SECONDS, Options, check_options
from ._patches import Function, Hook, bind, module_of
from ._request import queues
from ._request.pool import Pool
from ._request.verify import Cert, RequestBinder, Verify
from ._tls.cache import ContextCache

if TYPE_CHECKING:
    from requests.adapters import HTTPAdapter
    from urllib3 import HTTPSConnectionPool


class _Installation:
    def __init__(self, options: Options, other_clients: bool) -> None:
        self.options = options
        self.other_clients = other_clients
        self.binder = binder_for(options, __name__)
        self.choose = functools.partial(choose, options.cache)
        self.holders = 0


_current: _Installation | None = None  # While this is None, a hook left in place does nothing.
_launcher: _Installation | None = None  # `python -m cachedssl`'s, which gives way to install().


class _Hold:
    """One call of install(). Leaving its `with` uninstalls, unless another call still holds."""

    def __init__(self, installation: _Installation) -> None:
        self._installation: _Installation | None = installation
        installation.holders += 1

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exc_info: object) -> None:
        with lock:
            installation, self._installation = self._installation, None
            if installation is None or installation is not _current:
                return
            installation.holders -= 1
            if installation.holders:
                return
            _switch_to(_launcher)
        _switch_other_clients()
        close_shared_connections()


def install(
    *,
    cache: ContextCache | None = None,
    share_connections: bool = False,
    idle_timeout: float = IDLE_SECONDS,
    share_tunnels: bool = False,
    max_age: float = MAX_AGE_SECONDS,
    other_clients: bool = False,
) -> ContextManager[None]:
    """Cache for all of requests and urllib3 in this process. Also works in a `with`.

    `other_clients` also caches the default contexts of botocore, httpx, httpx2 and http.client.
    The rest are CachedSSLAdapter's options. Calling again with different ones raises RuntimeError.
    """
    options = check_options(
        cache=cache,
        share_connections=share_connections,
        idle_timeout=idle_timeout,
        share_tunnels=share_tunnels,
        max_age=max_age,
    )
    installation = _Installation(options, bool(other_clients))
    with lock:
        if _current is not None and _current is not _launcher:
            if (_current.options, _current.other_clients) == (options, bool(other_clients)):
                installation = _current
            elif is_installed():
                raise RuntimeError(
                    f"cachedssl is already installed with conflicting options: "
                    f"{_current.options!r}, other_clients={_current.other_clients}. "
                    "Call uninstall() first."
                )
        _switch_to(installation)
        hold = _Hold(installation)
    _switch_other_clients()
    return hold


def install_for_launcher(share_connections: bool, other_clients: bool, is_first_call: bool) -> None:
    """Called once urllib3 has been imported, and again once requests has."""
    global _launcher
    installation = _Installation(check_options(share_connections=share_connections), other_clients)
    with lock:
        is_programs_own = _current is not None and _current is not _launcher
        if is_first_call:
            _launcher = installation
        _switch_to(_current if is_programs_own else _launcher)


def uninstall() -> None:
    """Undo install(), however often it was called, and close idle shared connections."""
    global _launcher
    with lock:
        _launcher = None
        _switch_to(None)
    _switch_other_clients()
    close_shared_connections()


def is_installed() -> bool:
    """Whether install() is in force. It is not while another patch has displaced its hooks."""
    if _current is None or not _cert_verify_hook().is_outermost:
        return False
    return module_of(_connect_hook().current) != "urllib3.connection"


def _switch_to(installation: _Installation | None) -> None:
    global _current
    _current = installation
    hooks = []
    if not _compat.URLLIB3_FUTURE:
        hooks.append(_connect_hook())
    if _compat.adapter_class() is not None:
        hooks.append(_cert_verify_hook())
        hooks.append(Hook(_compat.adapter_class(), "close", _wrap_close))
    for hook in hooks:
        if installation is None:
            hook.remove()
        else:
            hook.add()


def _switch_other_clients() -> None:
    """Outside the lock, since it imports and logs."""
    installation = _current
    is_wanted = installation is not None and installation.other_clients
    if not is_wanted and "cachedssl._clients" not in sys.modules:
        return

    from . import _clients

    if installation is not None and is_wanted:
        _clients.turn_on(installation.options.cache)
    else:
        _clients.turn_off()


def _connect_hook() -> Hook:
    return Hook(HTTPSConnection, "connect", _wrap_connect)


def _cert_verify_hook() -> Hook:
    return Hook(_compat.adapter_class(), "cert_verify", _wrap_cert_verify)


def _wrap_connect(original: Function) -> Function:
    def hook(self: HTTPSConnection) -> None:
        stock, installation = bind(original, self), _current
        if installation is None:
            stock()
        else:
            connect(self, stock, installation.choose)

    return hook


def _wrap_cert_verify(original: Function) -> Function:
    def hook(
        self: HTTPAdapter, conn: HTTPSConnectionPool, url: str, verify: Verify, cert: Cert
    ) -> None:
        stock, installation = bind(original, self), _current
        if installation is None or hasattr(self, "_cachedssl_binder"):  # It keeps its own.
            stock(conn, url, verify, cert)
        else:
            installation.binder.cert_verify(self, stock, conn, url, verify, cert)

    return hook


def _wrap_close(original: Function) -> Function:
    def hook(self: HTTPAdapter) -> None:
        queues.close_idle_connections(_compat.manager_of(self))
        bind(original, self)()

    return hook


def binder_for(options: Options, module: str) -> RequestBinder:
    if not options.share_connections:
        return RequestBinder(options, Pool, module)

    from ._sharing.pool import SharingPool

    return RequestBinder(options, SharingPool, module)


def close_shared_connections() -> None:
    """Nothing is idle before the module has been imported to its end."""
    close_all = getattr(sys.modules.get("cachedssl._sharing.idle"), "close_all", None)
    if close_all is not None:
        close_all()
