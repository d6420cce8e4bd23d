"""Makes a context read-only: a write that changes nothing is ignored, and any other raises.

urllib3 writes on every connect. Even an unchanged ALPN list frees memory that another thread's
handshake may be reading (cpython 141012), and pyOpenSSL raises on any write to a used context.
"""

from __future__ import annotations

import functools
import os
import ssl
from typing import Any, Callable, NoReturn

from .files import AnyPath, snapshot
from .settings import HashedSettings


class SharedContextError(RuntimeError):
    def __str__(self) -> str:
        fix = "Pass cachedssl a configure= function to get a context with other settings."
        return f"This SSLContext is shared, so {self.args[0]} may not change it. {fix}"


class _Record:
    """What was written to a context. The context holds it, as `_cachedssl`."""

    def __init__(self, alpn: tuple[str, ...]) -> None:
        self.is_frozen = False
        self.alpn = alpn
        self.calls: dict[str, list[object]] = {}  # The last arguments of each set_ method.
        self.cas: set[object] = set()  # The digests of files, and data, that add nothing.
        self.unasked_file: str | None = None  # See `pass_over`.

    def is_repeat(self, method: str, arguments: list[object]) -> bool:
        # urllib3's own list stays accepted, so that one which configure= has set survives it.
        if method == "set_alpn_protocols" and arguments == [self.alpn]:
            return True
        return self.calls.get(method) == arguments

    def holds(
        self,
        cafile: AnyPath | None = None,
        capath: AnyPath | None = None,
        cadata: str | bytes | None = None,
    ) -> bool:
        """Whether the context was filled from this very content, so that a load adds nothing."""
        if cafile is None and capath is None and cadata is None:  # The ssl module refuses that.
            return False
        offered: set[object] = set()
        # By identity: a caller who names the same path does ask for it, and must get an error.
        if cafile is not None and cafile is not self.unasked_file:
            offered.add(snapshot(os.fsdecode(cafile)).digest)
        if capath is not None:
            offered.add(snapshot(os.fsdecode(capath)).digest)
        if isinstance(cadata, str):
            offered.add(cadata.encode())
        elif cadata is not None:
            offered.add(bytes(cadata))
        return offered.issubset(self.cas)


def _record_of(context: ssl.SSLContext) -> _Record:
    record: _Record = vars(context)["_cachedssl"]
    return record


def record_writes(context: ssl.SSLContext, alpn: tuple[str, ...]) -> None:
    """From here on, remember each write, so that repeating it is harmless after `freeze`."""
    base: type = type(context)
    vars(context)["_cachedssl"] = _Record(alpn)
    context.__class__ = _read_only_class(base)
    if alpn:
        context.set_alpn_protocols(alpn)


def freeze(context: ssl.SSLContext, filled_from: HashedSettings) -> None:
    record = _record_of(context)
    record.cas = {*filled_from.ca_paths, *filled_from.extra_ca}
    record.is_frozen = True


def pass_over(context: ssl.SSLContext, unasked_file: str | None) -> None:
    """Have a frozen context ignore the load of a library's default file, and not raise.

    Debian's urllib3 loads the system's file into any context, unless it is given other `ca_certs`.
    """
    _record_of(context).unasked_file = unasked_file


def is_from_cachedssl(context: object) -> bool:
    """Whether a context that a program supplies is a cached one, or a client's in `_clients`.

    Its methods skip a repeated load by themselves.
    """
    return hasattr(context, "_cachedssl")


# Derived when a context is built, never at import: gevent replaces the base class.
@functools.lru_cache(maxsize=8)
def _read_only_class(base: type[ssl.SSLContext]) -> type[ssl.SSLContext]:
    def set_attribute(self: ssl.SSLContext, name: str, value: object) -> None:
        if not _record_of(self).is_frozen:
            base.__setattr__(self, name, value)
        elif not hasattr(self, name) or getattr(self, name) != value:
            raise SharedContextError(name)

    def delete_attribute(self: ssl.SSLContext, name: str) -> NoReturn:
        raise SharedContextError(name)

    members: dict[str, object] = {
        "__slots__": (),
        "__module__": __name__,
        "__setattr__": set_attribute,
        "__delattr__": delete_attribute,
    }
    for name in dir(base):
        is_named_like_a_write = name.lstrip("_").startswith(("load_", "set_"))
        if is_named_like_a_write and callable(getattr(base, name)):
            members[name] = _guard(base, name)
    if not ssl.HAS_NEVER_CHECK_COMMON_NAME:
        # Here it is always true. urllib3 2 obeys that in a supplied context, but not in its own.
        members["hostname_checks_common_name"] = property(lambda self: self.check_hostname)
    return type("SharedSSLContext", (base,), members)


def _guard(base: type, name: str) -> Callable[..., object]:
    """A `load_` or `set_` method that, once the context is frozen, never reaches OpenSSL.

    A call that would change nothing returns, and any other raises. Without this, one caller's
    client certificate or CA would reach every other user of the context.
    """

    def method(self: ssl.SSLContext, *args: Any, **kwargs: Any) -> object:
        record = _record_of(self)
        arguments = [_immutable(value) for value in (*args, *kwargs.values())]
        if not record.is_frozen:
            if name.startswith("set_"):  # Never a load, whose arguments may hold a password.
                record.calls[name] = arguments
            return getattr(base, name)(self, *args, **kwargs)
        if record.is_repeat(name, arguments):
            return None
        if name == "load_verify_locations" and record.holds(*args, **kwargs):
            return None
        raise SharedContextError(name)

    return method


def _immutable(argument: object) -> object:
    """The caller may change a list after the call."""
    if isinstance(argument, list):
        return tuple(argument)
    return argument
