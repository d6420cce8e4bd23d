"""When the same CAs are loaded again and again: what differed, and what can be done about it?"""

from __future__ import annotations

import _ssl
import functools
import logging
import os
from collections import OrderedDict
from types import FunctionType, MethodType
from typing import NamedTuple
from weakref import WeakKeyDictionary

from .._locking import lock, remember
from . import counts, log

_REPEATS_BEFORE_WARNING = 4


class Cause(NamedTuple):
    difference: str
    remedy: str


class Variant(NamedTuple):
    """What sets one context apart from others with the same CAs."""

    cas: int  # A hash, like the next two.
    identity: int
    configure: int
    function: object  # The configure= function. It is not kept alive for the report's sake.
    cache: object
    library: str


# For each CA content, the last load of it. None stands for a load into an owner's context.
_last: OrderedDict[int, Variant | None] = OrderedDict()
_recent: OrderedDict[Cause, int] = OrderedDict()
_owners: WeakKeyDictionary[object, str] = WeakKeyDictionary()


def cached_load(variant: Variant, is_explained: bool) -> None:
    """`is_explained` is set after a rotation or an eviction."""
    with lock:
        earlier = _last.get(variant.cas)
        remember(_last, variant.cas, variant._replace(function=None), limit=64)
    if earlier is not None and not is_explained:
        _count(_what_differs(earlier, variant))


def _what_differs(earlier: Variant, now: Variant) -> Cause:
    if now.function is not None and now.configure != earlier.configure:
        return Cause(
            f"the configure= function {_name_of(now.function)} is made anew each time",
            "Define it once, at module level, or keep one for each tenant.",
        )
    if now.identity != earlier.identity:
        return Cause(
            "the client certificate differs",
            "Each one needs a context of its own. A bundle of just the CAs in use loads faster.",
        )
    if now.cache != earlier.cache:
        return Cause("each has another ContextCache", "Keep one for all of them.")
    if now.library != earlier.library:
        return Cause("each library builds its own context", "That happens once for each.")
    return Cause("other settings differ", "Use the same settings where you can.")


def set_owner(context: object, owner: type) -> None:
    """The first one stands: an adapter is named before its connections are."""
    if isinstance(context, _ssl._SSLContext):
        with lock:
            _owners.setdefault(context, f"{owner.__module__}.{owner.__name__}")


def owned_load(cas: int, context: object) -> None:
    key = hash(("owned", cas))
    with lock:
        is_repeat = key in _last
        remember(_last, key, None, limit=64)
        owner = _owners.get(context, "the program")
    if not is_repeat:
        return
    if owner.startswith("botocore.") and not counts.covers_other_clients:
        remedy = "Keep one client, or use install(other_clients=True) or --other-clients."
    else:
        remedy = "Keep one Session or context, or give its settings to configure= instead."
    _count(Cause(f"{owner} brings a new ssl_context each time", remedy))


def client_stopped_sharing(owner: type) -> None:
    difference = f"the context of a {owner.__module__}.{owner.__name__} or its files were changed"
    _count(Cause(difference, "Make one context with those settings, and pass it to each client."))


def _count(cause: Cause) -> None:
    counts.add_repeat(*cause)
    with lock:
        recent = _recent.get(cause, 0) + 1
        remember(_recent, cause, recent, limit=64)
    if recent >= _REPEATS_BEFORE_WARNING:
        message = f"The same CAs are loaded again and again: {cause.difference}. {cause.remedy}"
        log.once(logging.WARNING, message)


def _name_of(function: object) -> str:
    """Never its repr, which can show arguments."""
    while isinstance(function, functools.partial):
        function = function.func
    if isinstance(function, MethodType):
        function = function.__func__
    if not isinstance(function, FunctionType):
        return type(function).__name__
    code = function.__code__
    return f"{function.__qualname__} at {os.path.basename(code.co_filename)}:{code.co_firstlineno}"


def forget() -> None:
    with lock:
        _last.clear()
        _recent.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget)
