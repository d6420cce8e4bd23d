"""The context that one client holds: a real one of its own, with everything in it but the CAs.

Its class is the library's own, because anyio sends any other to a worker thread. Its methods are
replaced on the instance. Handshakes use a cached context for as long as the two are known to be
alike. Otherwise the client loads the CAs itself, and has a plain SSLContext for good.
"""

from __future__ import annotations

import functools
import os
import ssl
import weakref
from typing import Any, Callable

from .._diagnostics import counts, events
from .._errors import ContextError, Uncacheable
from .._locking import lock, single_flight
from .._patches import CA_LOADERS, Function, bind, replaced_members
from .._tls.settings import Identity
from .cached import CachedTrust, attributes_of, names_in
from .seams import left_alone

Find = Callable[[str], CachedTrust]

_PATH = (str, os.PathLike)
_HANDSHAKES = ("wrap_socket", "wrap_bio")
# ClientContext has a method for each of these, which says whether it has dealt with the call.
_REPEATED_WRITES = ("set_alpn_protocols", "load_verify_locations", "load_cert_chain")


class ClientContext:
    """The state behind such a context. `find` is for a library that names its CAs later."""

    _trust: CachedTrust | None = None
    _alpn: tuple[str, ...] = ()
    _identity: Identity | None = None
    _is_loading = False

    def __init__(self, context: ssl.SSLContext, owner: type, find: Find | None = None) -> None:
        self._context = weakref.ref(context)  # A cycle would keep a dropped client's memory.
        self._owner = owner
        self._find = find
        cls: type = type(context)
        self._class = cls
        methods = {name: _Method(self.call, name) for name in _method_names(cls)}
        vars(context).update(methods, _cachedssl=self)

    def call(self, name: str, *args: Any, **kwargs: Any) -> object:
        """Every method of the context comes here."""
        context = self._context()
        trust = self._trust
        if context is None:  # As in new_client().context.get_ca_certs().
            if trust is None or name in _HANDSHAKES:  # The context took its attributes with it.
                raise ReferenceError(f"Keep a reference to the SSLContext while calling {name}.")
            context = trust.new_context()
        if type(context) is self._class:  # A class that was put on it may override any method.
            if name in _HANDSHAKES and trust is not None and self._is_like(context, trust):
                return getattr(trust.lookup.built.context, name)(*args, **kwargs)
            if name in _REPEATED_WRITES and getattr(self, name)(context, *args, **kwargs):
                return None
        self._stop_using_the_cache(context)
        result = _plain(context, name)(*args, **kwargs)
        if name == "load_verify_locations":
            counts.add(loads=1)
        return result

    def _is_like(self, context: ssl.SSLContext, trust: CachedTrust) -> bool:
        """Whether the cached context would make just the handshake that the client's own would."""
        if self._alpn != trust.factory.alpn or self._identity != trust.settings.identity:
            return False
        if _is_patched(context):
            return False
        if attributes_of(context) != trust.ingredients.attributes:
            return False
        if _was_changed_through_its_class(context, trust.lookup.built.context):
            return False
        # The client's own context would read its directories only now.
        is_listed_alike = trust.are_current(*trust.ingredients.directories)
        return is_listed_alike and trust.lookup.built.watch.is_current()

    def set_alpn_protocols(self, context: ssl.SSLContext, alpn_protocols: object) -> bool:
        trust = self._trust
        if trust is None:
            return False
        expected = trust.factory.alpn
        if alpn_protocols not in (expected, list(expected)):
            return False
        if self._alpn != expected:
            _plain(context, "set_alpn_protocols")(alpn_protocols)
            self._alpn = expected
        return True

    def load_verify_locations(
        self,
        context: ssl.SSLContext,
        cafile: object = None,
        capath: object = None,
        cadata: object = None,
    ) -> bool:
        find = self._find
        trust = self._trust
        if find is None or not isinstance(cafile, _PATH):
            return False
        if capath is not None or cadata is not None:
            return False
        path = os.fsdecode(cafile)
        if trust is not None:
            return _skip_if_repeated(context, trust, path)
        try:
            found = find(path)
        except ContextError as error:
            left_alone(error, self._owner)
            return False
        with lock:
            is_first = self._find is not None and self._trust is None
            if is_first:
                self._trust = found
        if not is_first:  # Another thread has loaded other CAs, or written to the context.
            return self.load_verify_locations(context, cafile)
        _count(found)
        return True

    def load_cert_chain(
        self,
        context: ssl.SSLContext,
        certfile: object,
        keyfile: object = None,
        password: object = None,
    ) -> bool:
        trust = self._trust
        wanted = identity_of(certfile, keyfile, password)
        if trust is None or wanted is None or wanted != trust.settings.identity:
            return False

        def load_unless_held() -> bool:
            """The client's own copy is for the day that it stops using the cache."""
            if self._trust is None or not trust.are_current(wanted.cert, wanted.key):
                return False
            if self._identity is None:
                _plain(context, "load_cert_chain")(certfile, keyfile)
                self._identity = wanted
            return trust.are_current(wanted.cert, wanted.key)

        if "load_cert_chain" in replaced_members(type(context)):
            return False
        return single_flight(self, load_unless_held)

    def _stop_using_the_cache(self, context: ssl.SSLContext) -> None:
        trust = single_flight(self, functools.partial(self._become_plain, context))
        if trust is None:
            return
        counts.add(loads=1)
        if trust.lookup.is_hit:  # That load was counted as saved, and is so no longer.
            counts.add(loads_saved=-1, seconds_saved=-trust.lookup.built.cas.seconds)
        remedy = "Make one context with those settings, and pass it to each client."
        left_alone(Uncacheable("a client's context or files changed", remedy), self._owner)

    def _become_plain(self, context: ssl.SSLContext) -> CachedTrust | None:
        """Give the context its CAs and its own methods. Returns what it has loaded, if anything."""
        with lock:
            self._find = None
            trust = self._trust
        if self._is_loading:  # A wrapper around the loader has called another method.
            return None
        self._is_loading = True
        try:
            if trust is not None:
                trust.load_into(context)
        except ContextError as error:
            raise error.__cause__ or OSError(str(error)) from None  # As the ssl module would.
        finally:
            self._is_loading = False
        self._trust = None
        for name, value in vars(context).copy().items():
            if type(value) in (_Method, ClientContext):
                vars(context).pop(name, None)
        return trust


def _is_patched(context: ssl.SSLContext) -> bool:
    """Whether other code has replaced a member, on its class or on the context itself."""
    if replaced_members(type(context)).difference(CA_LOADERS):
        return True
    for name, value in vars(context).copy().items():
        if type(value) is not _Method and hasattr(type(context), name):
            return True
    return False


def _was_changed_through_its_class(context: ssl.SSLContext, cached: ssl.SSLContext) -> bool:
    """A call such as SSLContext.set_ciphers(context, ...) passes our methods by."""
    held = _plain(context, "cert_store_stats")()
    if held["x509"] or held["crl"]:
        return True
    return bool(_plain(context, "get_ciphers")() != cached.get_ciphers())


def _skip_if_repeated(context: ssl.SSLContext, trust: CachedTrust, path: str) -> bool:
    """urllib3 loads botocore's bundle again for every connection."""
    if trust.settings.ca_paths != (path,):
        return False
    if trust.loader != type(context).load_verify_locations:  # Other code has wrapped it since.
        return False
    if not trust.are_current(path):
        return False
    events.load_saved(trust.lookup.built.cas.seconds)
    return True


class _Method(functools.partial):  # type: ignore[type-arg]
    """One of a context's methods, on its way to ClientContext.call."""


@functools.lru_cache(maxsize=8)
def _method_names(cls: type) -> list[str]:
    """All but the one in which the ssl module's set_alpn_protocols ends."""
    names = names_in(cls, lambda member: callable(member) and not isinstance(member, type))
    return [name for name in names if name != "_set_alpn_protocols"]


def _plain(context: ssl.SSLContext, name: str) -> Function:
    """The class's own method, past the one that ClientContext has put on the instance."""
    return bind(getattr(type(context), name), context)


def context_like(trust: CachedTrust, owner: type) -> ssl.SSLContext:
    """For a library whose factory loads the CAs, and so cannot be called for each client."""
    context = trust.new_context()
    ClientContext(context, owner)._trust = trust
    _count(trust)
    return context


def _count(trust: CachedTrust) -> None:
    if trust.lookup.is_hit:
        events.load_saved(trust.lookup.built.cas.seconds)


def identity_of(cert: object, key: object = None, password: object = None) -> Identity | None:
    """None unless it is just one or two paths."""
    if not isinstance(cert, _PATH) or password is not None:
        return None
    if key is None:
        return Identity(os.fsdecode(cert))
    if isinstance(key, _PATH):
        return Identity(os.fsdecode(cert), os.fsdecode(key))
    return None
