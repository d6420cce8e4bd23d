"""The context that one client holds: a real one of its own, with everything in it but the CAs.

Its handshakes use a shared context, for as long as the two are known to be alike. Before any write
that could make them differ, it loads the CAs itself and becomes a plain SSLContext for good.
"""

from __future__ import annotations

import functools
import os
import ssl
from typing import Any, Callable

from .._errors import ContextError
from .._locking import single_flight
from .._reporting import events
from .._tls.settings import Identity
from .seams import left_alone
from .shared import Shared

# What ssl.create_default_context and the libraries' factories may set, in an order that works.
_ATTRIBUTES = (
    *("options", "verify_flags", "minimum_version", "maximum_version", "post_handshake_auth"),
    *("check_hostname", "verify_mode", "hostname_checks_common_name", "keylog_filename"),
)
_UNSET = object()

FindShared = Callable[[str], Shared]


class Handle:
    """The state behind such a context. It is kept there, as `_cachedssl_handle`."""

    def __init__(self, owner: type, find_shared: FindShared | None = None) -> None:
        self.owner = owner
        self.shared: Shared | None = None
        self.is_private = False
        self._find_shared = find_shared  # Set if the CAs are still to be named.
        self._alpn: tuple[str, ...] = ()
        self._identity: Identity | None = None

    def wrap(self, context: ssl.SSLContext, name: str, *args: Any, **kwargs: Any) -> object:
        shared = self.shared
        if shared is not None and not self.is_private and self._is_like(shared):
            return getattr(shared.context, name)(*args, **kwargs)
        return self.call_privately(context, name, *args, **kwargs)

    def _is_like(self, shared: Shared) -> bool:
        if self._alpn != shared.factory.alpn or self._identity != shared.settings.identity:
            return False
        return shared.has_current_directories()

    def set_alpn_protocols(self, context: ssl.SSLContext, alpn_protocols: Any) -> None:
        protocols = tuple(alpn_protocols)
        if self.shared is not None and protocols != self.shared.factory.alpn:
            self.make_private(context)
        if self.is_private or protocols != self._alpn:
            _plain(context).set_alpn_protocols(context, protocols)
            self._alpn = protocols

    def load_verify_locations(
        self, context: ssl.SSLContext, cafile: Any = None, capath: Any = None, cadata: Any = None
    ) -> None:
        is_one_path = isinstance(cafile, (str, os.PathLike)) and (capath, cadata) == (None, None)
        if is_one_path and self._has_or_shares(os.fsdecode(cafile)):
            return
        self.call_privately(context, "load_verify_locations", cafile, capath, cadata)
        events.loaded_uncached()

    def _has_or_shares(self, path: str) -> bool:
        if self._find_shared is None or self.is_private:
            return False
        shared = self.shared
        if shared is not None:
            if shared.settings.ca_paths != (path,) or not shared.is_current(path):
                return False
            events.load_saved(shared.lookup.cached.seconds)
            return True
        try:
            found = self._find_shared(path)
        except ContextError as error:
            left_alone(error, self.owner)
            return False

        def keep_unless_late() -> bool:
            if self.is_private or self.shared is not None:  # Another thread was first.
                return False
            self.shared = found
            return True

        if not single_flight(self, keep_unless_late):
            return self._has_or_shares(path)
        _count(found)
        return True

    def load_cert_chain(
        self, context: ssl.SSLContext, certfile: Any, keyfile: Any = None, password: Any = None
    ) -> None:
        shared, wanted = self.shared, identity_of(certfile, keyfile, password)
        if shared is None or wanted is None or wanted != shared.settings.identity:
            self.call_privately(context, "load_cert_chain", certfile, keyfile, password)
            return

        def load_unless_held() -> bool:
            """Its own copy is for the day that it stops sharing."""
            if self.is_private or not shared.is_current(wanted.cert, wanted.key):
                return False
            if self._identity is None:
                _plain(context).load_cert_chain(context, certfile, keyfile)
                self._identity = wanted
            return shared.is_current(wanted.cert, wanted.key)

        if not single_flight(self, load_unless_held):
            self.call_privately(context, "load_cert_chain", certfile, keyfile, password)

    def call_privately(
        self, context: ssl.SSLContext, name: str, *args: Any, **kwargs: Any
    ) -> object:
        self.make_private(context)
        return getattr(context, name)(*args, **kwargs)

    def make_private(self, context: ssl.SSLContext) -> None:
        def load() -> Shared | None:
            if self.is_private:
                return None
            shared = self.shared
            if shared is not None:
                load_cas = _plain(context).load_verify_locations
                shared.load_again(functools.partial(load_cas, context))
            object.__setattr__(context, "__class__", _plain(context))
            self.is_private = True
            self.shared = None
            return shared

        shared = single_flight(self, load)
        if shared is not None:
            saved = shared.lookup.cached.seconds if shared.lookup.is_hit else None
            events.client_stopped_sharing(self.owner, saved)


def identity_of(
    certfile: object, keyfile: object = None, password: object = None
) -> Identity | None:
    """None unless it is just one or two paths."""
    if not isinstance(certfile, (str, os.PathLike)) or password is not None:
        return None
    if keyfile is None:
        return Identity(os.fsdecode(certfile))
    if not isinstance(keyfile, (str, os.PathLike)):
        return None
    return Identity(os.fsdecode(certfile), os.fsdecode(keyfile))


def context_like(shared: Shared, owner: type) -> ssl.SSLContext:
    """For a library whose factory loads the CAs, and so cannot be called for each client."""
    context = _plain(shared.context)(shared.context.protocol)
    for name in _ATTRIBUTES:
        value = getattr(shared.context, name, None)
        if getattr(context, name, None) != value:
            setattr(context, name, value)
    handle = Handle(owner)
    handle.shared = shared
    _count(shared)
    attach(context, handle)
    return context


def attach(context: ssl.SSLContext, handle: Handle) -> None:
    base: type = type(context)
    vars(context)["_cachedssl_handle"] = handle
    context.__class__ = _class_with_handle(base)


def _count(shared: Shared) -> None:
    if shared.lookup.is_hit:
        events.load_saved(shared.lookup.cached.seconds)


def _plain(context: ssl.SSLContext) -> type[ssl.SSLContext]:
    cls = type(context)
    return cls.__bases__[0] if cls.__module__.startswith("cachedssl.") else cls


def _handle_of(context: ssl.SSLContext) -> Handle:
    handle: Handle = vars(context)["_cachedssl_handle"]
    return handle


# Derived when a context is made, never at import: gevent replaces the base class.
@functools.lru_cache(maxsize=8)
def _class_with_handle(base: type) -> type[ssl.SSLContext]:
    def set_attribute(self: ssl.SSLContext, name: str, value: object) -> None:
        if name not in _ATTRIBUTES or getattr(self, name, _UNSET) != value:
            _handle_of(self).call_privately(self, "__setattr__", name, value)

    members: dict[str, object] = {"__slots__": (), "__module__": __name__}
    members["__setattr__"] = set_attribute
    for name in dir(base):
        value = getattr(base, name, None)
        if not name.startswith("__") and callable(value) and not isinstance(value, type):
            members[name] = _method(name)
    return type(base.__name__, (base,), members)


def _method(name: str) -> Callable[..., object]:
    """Any method that the handle does not know is called on a private context."""

    def method(self: ssl.SSLContext, *args: Any, **kwargs: Any) -> object:
        handle = _handle_of(self)
        if name in ("wrap_socket", "wrap_bio"):
            return handle.wrap(self, name, *args, **kwargs)
        if name in ("set_alpn_protocols", "load_verify_locations", "load_cert_chain"):
            return getattr(handle, name)(self, *args, **kwargs)
        if name == "_set_alpn_protocols":  # The ssl module's set_alpn_protocols ends here.
            return getattr(_plain(self), name)(self, *args, **kwargs)
        return handle.call_privately(self, name, *args, **kwargs)

    return method
