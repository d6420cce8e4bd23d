"""Process-wide on and off: hooks on urllib3's `connect` and on two methods of HTTPAdapter.

`send` is left alone, because mocks and tracers replace it and later restore what they found.
"""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable, ContextManager, Iterator

from . import _compat, _connect, _queues, _verify
from ._locking import lock
from ._options import IDLE_SECONDS, MAX_AGE_SECONDS, Options, check_options
from ._tls.cache import ContextCache


class _Installation:
    def __init__(self, options: Options) -> None:
        self.options = options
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
        close_shared_connections()


def install(
    *,
    cache: ContextCache | None = None,
    share_connections: bool = False,
    idle_timeout: float = IDLE_SECONDS,
    share_tunnels: bool = False,
    max_age: float = MAX_AGE_SECONDS,
) -> ContextManager[None]:
    """Cache for all of requests and urllib3 in this process. Also works in a `with`.

    The options are CachedSSLAdapter's. Calling again with different ones raises RuntimeError.
    """
    options = check_options(
        cache, None, None, share_connections, idle_timeout, share_tunnels, max_age
    )
    with lock:
        installation = None if _current is _launcher else _current
        if installation is None or (installation.options != options and not is_installed()):
            installation = _Installation(options)
        elif installation.options != options:
            raise RuntimeError(
                f"cachedssl is already installed with conflicting options: "
                f"{installation.options!r}. Call uninstall() first."
            )
        _switch_to(installation)
        return _Hold(installation)


def install_for_launcher(share_connections: bool, is_first_call: bool) -> None:
    """Called once urllib3 has been imported, and again once requests has."""
    global _launcher
    with lock:
        if is_first_call:
            _launcher = _Installation(check_options(share_connections=share_connections))
        _switch_to(_current or _launcher)


def uninstall() -> None:
    """Undo install(), however often it was called, and close idle shared connections."""
    global _launcher
    with lock:
        _launcher = None
        _switch_to(None)
    close_shared_connections()


def is_installed() -> bool:
    """Whether install() is in force. It is not while another patch has displaced its hooks."""
    adapter = sys.modules["requests.adapters"].HTTPAdapter
    is_removed = _compat.module_of(vars(_compat.CONNECTION).get("connect")) == "urllib3.connection"
    return _current is not None and _is_hook(vars(adapter).get("cert_verify")) and not is_removed


def close_shared_connections() -> None:
    if idle := sys.modules.get("cachedssl._sharing.idle"):
        idle.close()


def _switch_to(installation: _Installation | None) -> None:
    global _current
    _current = installation
    for owner, name, make_hook in _hooks():
        method = vars(owner).get(name)
        if installation and method and not _is_hook(method):
            setattr(owner, name, functools.wraps(method)(make_hook(method)))
        elif not installation and _is_hook(method):  # Otherwise it is someone's later patch.
            setattr(owner, name, method.__wrapped__)


def _hooks() -> Iterator[tuple[Any, str, Callable[[Any], Any]]]:
    if not _compat.URLLIB3_FUTURE:
        yield _compat.CONNECTION, "connect", _hook_connect
    if adapter := getattr(sys.modules.get("requests.adapters"), "HTTPAdapter", None):
        yield adapter, "cert_verify", _hook_cert_verify
        yield adapter, "close", _hook_close


def _hook_connect(original: Any) -> Any:
    def connect(self: Any) -> None:
        stock, installation = _bind(original, self), _current
        if installation is None:
            return stock()
        _connect.connect(self, stock, installation.options.cache)

    return connect


def _hook_cert_verify(original: Any) -> Any:
    def cert_verify(self: Any, conn: Any, url: str, verify: Any, cert: Any) -> None:
        stock, installation = _bind(original, self), _current
        if installation is None or hasattr(self, "_cachedssl_options"):  # It keeps its own.
            return stock(conn, url, verify, cert)
        _verify.cert_verify(self, installation.options, __name__, stock, conn, url, verify, cert)

    return cert_verify


def _hook_close(original: Any) -> Any:
    def close(self: Any) -> None:
        _queues.close_idle_connections(self)
        _bind(original, self)()

    return close


def _is_hook(method: object) -> bool:
    return _compat.module_of(method) == __name__


def _bind(original: Any, instance: object) -> Callable[..., None]:
    """As attribute access would. An earlier patch need not be a function."""
    is_descriptor = hasattr(original, "__get__")
    bound: Callable[..., None] = (
        original.__get__(instance, type(instance)) if is_descriptor else original
    )
    return bound
