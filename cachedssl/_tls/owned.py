"""An owner's context stays the owner's. Only a CA load that it has already had is skipped.

Loading CAs only ever adds, so a repeat changes nothing. Loading an identity replaces the last one,
so that is never skipped.
"""

from __future__ import annotations

import os
import ssl
from typing import Callable, Iterable
from weakref import WeakKeyDictionary

from .._diagnostics import counts, events
from .._locking import lock, single_flight
from .._patches import ca_loaders
from .files import snapshot

# For each context: what it has loaded, and how many seconds that took.
_held: WeakKeyDictionary[ssl.SSLContext, dict[object, float]] = WeakKeyDictionary()
# For each context, the list of every handshake under way. The last one is in force.
_under_way: WeakKeyDictionary[ssl.SSLContext, list[list[str]]] = WeakKeyDictionary()


def load_once(
    context: ssl.SSLContext,
    cafile: str | None = None,
    capath: str | None = None,
    cadata: str | bytes | None = None,
) -> None:
    """Stands in for context.load_verify_locations, and raises whatever that raises."""
    file = None if cafile is None else snapshot(os.fsdecode(cafile))
    if file and file.problem:
        context.load_verify_locations(cafile, capath, cadata)
        counts.add(loads=1)
        return
    cadata = bytes(cadata) if isinstance(cadata, bytearray) else cadata
    # OpenSSL keeps only a directory's name, and reads the entries during handshakes.
    content = (file and file.digest, capath, cadata, ca_loaders(type(context)))
    with lock:
        held = _held.setdefault(context, {})

    def load_unless_held() -> bool:
        if content in held:  # Another thread has just loaded it.
            return False
        if file is not None:
            file.wait_until_settled()
        started = counts.clock()
        context.load_verify_locations(file.name_to_load() if file else None, capath, cadata)
        seconds = counts.clock() - started
        if file is None or not file.has_changed():
            held[content] = seconds
        return True

    if content not in held and single_flight((id(context), content), load_unless_held):
        counts.add(loads=1)
        events.first_use(hash(content))  # Which keeps no data alive.
    else:
        events.load_saved(held[content])


class AlpnGuard:
    """Keeps urllib3 from rewriting the owner's ALPN list under another thread's handshake.

    The write frees the old list, which that thread may be copying (cpython 141012). Stock has the
    same race, but its slow loads keep the threads apart.
    """

    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context
        self._protocols: list[str] | None = None

    def set_alpn_protocols(self, protocols: Iterable[str]) -> None:
        self._protocols = list(protocols)

    def run(self, wrap: Callable[..., object], *args: object, **kwargs: object) -> object:
        if (protocols := self._protocols) is None:  # urllib3 1.25 sets none.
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
