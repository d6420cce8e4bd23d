"""Makes a context read-only: a write that changes nothing is ignored, and any other raises.

urllib3 writes on every connect. Even an unchanged ALPN list frees memory that another thread's
handshake may be reading (cpython 141012), and pyOpenSSL raises on any write to a used context.
"""

from __future__ import annotations

import functools
import os
import ssl
from typing import Any, Callable, NoReturn

from .files import snapshot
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

    def holds(self, cafile: Any = None, capath: Any = None, cadata: Any = None) -> bool:
        """Whether the context was filled from this very content, so that a load adds nothing."""
        # By identity: a caller who names the same path does ask for it, and must get an error.
        if cafile is not None and cafile is self.unasked_file:
            return (capath is None and cadata is None) or self.holds(None, capath, cadata)
        paths = [os.fsdecode(path) for path in (cafile, capath) if path is not None]
        offered: set[object] = {snapshot(path).digest for path in paths}
        if cadata is not None:
            offered.add(cadata.encode() if isinstance(cadata, str) else bytes(cadata))
        return bool(offered) and offered <= self.cas


def record_writes(context: ssl.SSLContext, alpn: tuple[str, ...]) -> None:
    """From here on, remember each write, so that repeating it is harmless after `freeze`."""
    base: type = type(context)
    vars(context)["_cachedssl"] = _Record(alpn)
    context.__class__ = _read_only_class(base)
    if alpn:
        context.set_alpn_protocols(alpn)


def freeze(context: ssl.SSLContext, content: HashedSettings) -> None:
    record = vars(context)["_cachedssl"]
    record.cas = {*content.ca_paths, *content.extra_ca}
    record.is_frozen = True


def pass_over(context: ssl.SSLContext, unasked_file: str | None) -> None:
    """Have a frozen context ignore the load of a library's default file, and not raise.

    Debian's urllib3 loads the system's file into any context, unless it is given other `ca_certs`.
    """
    vars(context)["_cachedssl"].unasked_file = unasked_file


def is_ours(context: object) -> bool:
    """Whether cachedssl stands behind its methods, which then account for their own loads."""
    return hasattr(context, "_cachedssl")


# Derived when a context is built, never at import: gevent replaces the base class.
@functools.lru_cache(maxsize=8)
def _read_only_class(base: Any) -> type[ssl.SSLContext]:
    def set_attribute(self: Any, name: str, value: object) -> None:
        if not self._cachedssl.is_frozen:
            base.__setattr__(self, name, value)
        elif not hasattr(self, name) or getattr(self, name) != value:
            raise SharedContextError(name)

    def delete_attribute(self: ssl.SSLContext, name: str) -> NoReturn:
        raise SharedContextError(name)

    members: dict[str, object] = {"__slots__": (), "__module__": __name__}
    members.update(__setattr__=set_attribute, __delattr__=delete_attribute)
    for name in dir(base):
        if name.lstrip("_").startswith(("load_", "set_")) and callable(getattr(base, name)):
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

    def method(self: Any, *args: Any, **kwargs: Any) -> object:
        record = self._cachedssl
        given = (*args, *kwargs.values())
        arguments = [tuple(each) if isinstance(each, list) else each for each in given]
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
