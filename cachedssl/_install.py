"""Process-wide on and off: the adapter's two hooks, put on HTTPAdapter itself.

`send` is left alone, because mocks and tracers replace it and later restore what they found.
"""

from __future__ import annotations

import functools
from contextlib import AbstractContextManager
from typing import Any

from requests.adapters import HTTPAdapter

from . import _idle, _routing
from ._allowlist import HOOKED_METHODS, hooks, is_hook
from ._cache import ContextCache
from ._locking import lock
from ._options import IDLE_SECONDS, Options, check_options


class _Installation:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.holders = 0


_current: _Installation | None = None  # While this is None, a hook left in place does nothing.


class _Hold(AbstractContextManager[None]):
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
            _unhook()
        _idle.close()


def install(
    *,
    cache: ContextCache | None = None,
    share_connections: bool = False,
    idle_timeout: float = IDLE_SECONDS,
) -> AbstractContextManager[None]:
    """Cache for every HTTPAdapter in the process that leaves TLS alone. Also works in a `with`.

    The options are CachedSSLAdapter's. Calling again with different ones raises RuntimeError.
    """
    global _current
    options = check_options(cache, None, None, share_connections, idle_timeout)
    with lock:
        if _current is None or (_current.options != options and not is_installed()):
            _current = _Installation(options)
        elif _current.options != options:
            raise RuntimeError(
                f"cachedssl is already installed with conflicting options: {_current.options!r}. "
                "Call uninstall() first."
            )
        for name, make_hook in zip(HOOKED_METHODS, (_hook_pool_getter, _hook_cert_verify)):
            original = vars(HTTPAdapter)[name]
            if not is_hook(original):
                hook = functools.wraps(original)(make_hook(original))
                hooks[hook] = original
                setattr(HTTPAdapter, name, hook)
        return _Hold(_current)


def uninstall() -> None:
    """Undo install(), however often it was called, and close idle shared connections."""
    with lock:
        _unhook()
    _idle.close()


def is_installed() -> bool:
    """Whether install() is in force. It is not while another patch has displaced its hooks."""
    return _current is not None and all(is_hook(vars(HTTPAdapter)[n]) for n in HOOKED_METHODS)


def _unhook() -> None:
    global _current
    _current = None
    for name in HOOKED_METHODS:
        if is_hook(function := vars(HTTPAdapter)[name]):  # Otherwise it is someone's later patch.
            setattr(HTTPAdapter, name, hooks[function])


def _hook_pool_getter(original: Any) -> Any:
    def get_pool(self: HTTPAdapter, *args: Any, **kwargs: Any) -> Any:
        pool = _bind(original, self)(*args, **kwargs)
        return _routing.after_pool_getter(self, pool) if _current else pool

    return get_pool


def _hook_cert_verify(original: Any) -> Any:
    def cert_verify(self: HTTPAdapter, conn: Any, url: str, verify: Any, cert: Any) -> None:
        stock, installation = _bind(original, self), _current
        if installation is None:
            stock(conn, url, verify, cert)
        else:
            _routing.instead_of_cert_verify(
                stock, self, installation.options, conn, url, verify, cert
            )

    return cert_verify


def _bind(original: Any, adapter: HTTPAdapter) -> Any:
    """As attribute access would. An earlier patch need not be a function."""
    return original.__get__(adapter, type(adapter)) if hasattr(original, "__get__") else original
