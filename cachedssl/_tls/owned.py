"""An owner's context stays the owner's. Only a CA load that it has already had is skipped.

Loading CAs only ever adds, so a repeat changes nothing. Loading an identity replaces the last one,
so that is never skipped.
"""

from __future__ import annotations

import os
import time
from typing import Any
from weakref import WeakKeyDictionary

from .. import _events
from .._locking import lock, single_flight
from .files import snapshot
from .frozen import is_frozen

# For each context: what it has loaded, and how many seconds that took.
_held: WeakKeyDictionary[Any, dict[object, float]] = WeakKeyDictionary()


def load_once(context: Any, cafile: Any = None, capath: Any = None, cadata: Any = None) -> None:
    """Stands in for context.load_verify_locations, and raises whatever that raises."""
    file = None if cafile is None else snapshot(os.fsdecode(cafile))
    # OpenSSL keeps only a directory's name, and reads the entries during handshakes.
    content = file and file.digest, capath, bytes(cadata) if type(cadata) is bytearray else cadata
    with lock:
        held = _held.setdefault(context, {})

    def load() -> None:
        if content in held and not (file and file.problem):
            _events.count(loads_saved=1, seconds_saved=held[content])
            return
        is_watched = file is None or not file.problem
        if file:
            file.wait_until_settled()
        _events.count(loads=not is_frozen(context))  # One from get_context loads nothing more.
        started = time.perf_counter()
        context.load_verify_locations(
            file.target() if file and is_watched else cafile, capath, cadata
        )
        if is_watched and not (file and file.has_changed()):
            held[content] = time.perf_counter() - started

    if content in held:
        load()
    else:
        single_flight((id(context), content), load)
