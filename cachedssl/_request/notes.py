"""Carries a request's settings from cert_verify to its pool, which other threads use too."""

from __future__ import annotations

import weakref
from contextvars import ContextVar

from .._connection.info import RequestTLS

_MAX_NOTES = 8  # A request that never reaches urlopen leaves its note behind.


class Note(weakref.ref):  # type: ignore[type-arg]  # Python 3.8 cannot subscript it.
    """A request between cert_verify and the end of urlopen. Calling it gives the pool."""

    __slots__ = ("in_urlopen", "request")

    request: RequestTLS
    in_urlopen: bool


# The newest is first. A hook or a retry can make a request inside another.
notes: ContextVar[tuple[Note, ...]] = ContextVar("cachedssl", default=())


def add(pool: object, request: RequestTLS) -> None:
    note = Note(pool, _drop_request)
    note.request = request
    note.in_urlopen = False
    notes.set((note, *notes.get()[: _MAX_NOTES - 1]))


def find(pool: object) -> Note | None:
    for note in notes.get():
        if note() is pool:
            return note
    return None


def remove_all(pool: object) -> None:
    notes.set(tuple(note for note in notes.get() if note() is not pool))


def _drop_request(note: Note) -> None:
    """A note that was left behind must not keep a key alive for longer than its pool does."""
    del note.request
