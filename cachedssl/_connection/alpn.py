"""Keeps urllib3 from rewriting an owner's ALPN list under another thread's handshake.

The write frees the old list, which that thread may be copying (cpython 141012). Its ClientHello is
then garbled. Stock has the same race, but its slow loads keep the threads apart.
"""

from __future__ import annotations

import ssl
from typing import Callable, Iterable
from weakref import WeakKeyDictionary

from .._locking import lock

# For each context, the list of every handshake under way. The last one is in force.
_under_way: WeakKeyDictionary[ssl.SSLContext, list[list[str]]] = WeakKeyDictionary()


class Handshake:
    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context
        self._protocols: list[str] | None = None

    def set_alpn_protocols(self, protocols: Iterable[str]) -> None:
        self._protocols = list(protocols)

    def run(self, wrap: Callable[..., object], *args: object, **kwargs: object) -> object:
        protocols = self._protocols
        if protocols is None:  # urllib3 1.25 sets none.
            return wrap(*args, **kwargs)
        with lock:
            under_way = _under_way.setdefault(self._context, [])
            if under_way[-1:] != [protocols]:
                self._context.set_alpn_protocols(protocols)
            under_way.append(protocols)
        try:
            return wrap(*args, **kwargs)
        finally:
            with lock:
                under_way.remove(protocols)
