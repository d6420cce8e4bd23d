"""Makes an SSLContext read-only."""

from __future__ import annotations

import functools
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

_UNSET = object()


@contextmanager
def frozen_afterwards(context: ssl.SSLContext, alpn: tuple[str, ...]) -> Iterator[None]:
    """Allow writes inside the block. After it, a repeated write does nothing and any other raises.

    urllib3 writes on every connect, and even an unchanged ALPN list frees memory that another
    thread's handshake may be reading (cpython 141012). Its `alpn` is accepted whatever the block
    sets, so that the block's settings survive urllib3.
    """
    base: type = type(context)
    context.__class__ = _read_only_class(base)
    calls: dict[str, object] = {}
    vars(context)["_calls"] = calls
    if alpn:
        context.set_alpn_protocols(alpn)
    yield
    vars(context)["_repeats"] = [*calls.items(), ("set_alpn_protocols", _arguments((alpn,), {}))]


# Derived when a context is built, never at import: gevent replaces the base class.
@functools.lru_cache(maxsize=8)
def _read_only_class(base: Any) -> type[ssl.SSLContext]:
    def __setattr__(self: Any, name: str, value: object) -> None:
        if "_repeats" not in vars(self):
            base.__setattr__(self, name, value)
        elif getattr(self, name, _UNSET) != value:
            _refuse(name)

    members = {
        name: _guard(base, name)
        for name in dir(base)
        if name.lstrip("_").startswith(("load_", "set_"))
    }
    members.update(__setattr__=__setattr__, __delattr__=lambda self, name: _refuse(name))
    return type("SharedSSLContext", (base,), {**members, "__slots__": (), "__module__": __name__})


def _guard(base: type, name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        repeats = vars(self).get("_repeats")
        if repeats is None:
            if name.startswith("set_"):  # Never a load, whose arguments may hold a password.
                self._calls[name] = _arguments(args, kwargs)
            return getattr(base, name)(self, *args, **kwargs)
        if (name, _arguments(args, kwargs)) not in repeats:
            _refuse(name)
        return None

    return method


def _arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[object]:
    return [tuple(arg) if isinstance(arg, list) else arg for arg in (*args, *kwargs.values())]


def _refuse(name: str) -> NoReturn:
    raise RuntimeError(
        f"This SSLContext is shared, so {name} may not change it. "
        "Pass cachedssl a configure= function to get a context with other settings."
    )
