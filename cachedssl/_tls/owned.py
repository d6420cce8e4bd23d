"""An owner's context stays the owner's. Only a CA load that it has already had is skipped.

Loading CAs only ever adds, so a repeat changes nothing. Loading an identity replaces the last one,
so that is never skipped.
"""

from __future__ import annotations

import os
import ssl
from typing import Callable, Iterable, NamedTuple
from weakref import WeakKeyDictionary

from .._diagnostics import counts, events
from .._locking import lock, single_flight
from .._patches import ca_loaders
from .files import snapshot


class _Load(NamedTuple):
    """What one call of load_verify_locations adds to a context."""

    file_digest: str | None
    directory: str | None  # OpenSSL keeps only its name, and reads the entries during handshakes.
    data: str | bytes | None
    loaders: tuple[object, ...]  # A wrapper around the method may load something else.


# For each context: what it has loaded, and how many seconds that took.
_held: WeakKeyDictionary[ssl.SSLContext, dict[_Load, float]] = WeakKeyDictionary()
# For each context, the ALPN list of every handshake under way. The context has the last of them.
_under_way: WeakKeyDictionary[ssl.SSLContext, list[list[str]]] = WeakKeyDictionary()


def load_once(
    context: ssl.SSLContext,
    cafile: str | None = None,
    capath: str | None = None,
    cadata: str | bytes | None = None,
) -> None:
    """Stands in for context.load_verify_locations, and raises whatever that raises."""
    file = None
    digest = None
    if cafile is not None:
        file = snapshot(os.fsdecode(cafile))
        digest = file.digest
        if file.problem is not None:  # Its content is unknown, so no load of it is a repeat.
            context.load_verify_locations(cafile, capath, cadata)
            counts.add(loads=1)
            return
    if isinstance(cadata, bytearray):
        cadata = bytes(cadata)
    load = _Load(digest, capath, cadata, ca_loaders(type(context)))
    with lock:
        held = _held.setdefault(context, {})

    def load_unless_held() -> bool:
        if load in held:  # Another thread has just loaded it.
            return False
        name = None
        if file is not None:
            file.wait_until_settled()
            name = file.name_to_load()
        started = counts.clock()
        context.load_verify_locations(name, capath, cadata)
        seconds = counts.clock() - started
        if file is None or file.stayed_current():
            held[load] = seconds
        return True

    has_loaded = load not in held and single_flight((id(context), load), load_unless_held)
    if has_loaded:
        counts.add(loads=1)
        events.first_use(hash(load))  # The hash keeps no data alive.
    else:
        events.load_saved(held[load])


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
        """Call `wrap`, the context's wrap_socket or wrap_bio, with the list in place."""
        protocols = self._protocols
        if protocols is None:  # urllib3 1.25 sets none.
            return wrap(*args, **kwargs)
        with lock:
            under_way = _under_way.setdefault(self._context, [])
            is_in_place = under_way[-1:] == [protocols]
            if not is_in_place:
                self._context.set_alpn_protocols(protocols)
            under_way.append(protocols)
        try:
            return wrap(*args, **kwargs)
        finally:
            with lock:
                under_way.remove(protocols)
