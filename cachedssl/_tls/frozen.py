"""Makes a context read-only: a write that changes nothing is ignored, and any other raises.

urllib3 writes on every connect. Even an unchanged ALPN list frees memory that another thread's
handshake may be reading (cpython 141012), and pyOpenSSL raises on any write to a used context.
"""

from __future__ import annotations

import functools
import os
import ssl
from typing import Any, Callable, NoReturn

from .files import digest_of, snapshot

_UNSET = object()


class SharedContextError(RuntimeError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"This SSLContext is shared, so {name} may not change it. "
            "Pass cachedssl a configure= function to get a context with other settings."
        )


def record_writes(context: ssl.SSLContext, alpn: tuple[str, ...]) -> None:
    """urllib3's `alpn` stays accepted whatever is set later, so that later settings survive it."""
    base: type = type(context)
    context.__class__ = _read_only_class(base)
    vars(context).update(_calls={}, _alpn=("set_alpn_protocols", [alpn]))
    if alpn:
        context.set_alpn_protocols(alpn)


def freeze(context: ssl.SSLContext, held: set[str]) -> None:
    """`held` has the digest of each piece of CA content that was loaded."""
    state = vars(context)
    state.update(_held=held, _repeats=[*state["_calls"].items(), state["_alpn"]])


def is_frozen(context: object) -> bool:
    return type(context).__module__ == __name__


# Derived when a context is built, never at import: gevent replaces the base class.
@functools.lru_cache(maxsize=8)
def _read_only_class(base: Any) -> type[ssl.SSLContext]:
    def __setattr__(self: Any, name: str, value: object) -> None:
        if "_repeats" not in vars(self):
            base.__setattr__(self, name, value)
        elif getattr(self, name, _UNSET) != value:
            raise SharedContextError(name)

    def __delattr__(self: Any, name: str) -> NoReturn:
        raise SharedContextError(name)

    members: dict[str, object] = {
        name: _guard(base, name)
        for name in dir(base)
        if name.lstrip("_").startswith(("load_", "set_"))
    }
    members.update(__setattr__=__setattr__, __delattr__=__delattr__)
    if not ssl.HAS_NEVER_CHECK_COMMON_NAME:
        # Here it is always true. urllib3 2 obeys that in a supplied context, but not in its own.
        members["hostname_checks_common_name"] = property(lambda self: self.check_hostname)
    return type("SharedSSLContext", (base,), {**members, "__slots__": (), "__module__": __name__})


def _guard(base: type, name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        arguments = [tuple(a) if isinstance(a, list) else a for a in (*args, *kwargs.values())]
        if "_repeats" not in vars(self):
            if name.startswith("set_"):  # Never a load, whose arguments may hold a password.
                self._calls[name] = arguments
            return getattr(base, name)(self, *args, **kwargs)
        is_held = name == "load_verify_locations" and _holds(self, base, *args, **kwargs)
        if not is_held and (name, arguments) not in self._repeats:
            raise SharedContextError(name)
        return None

    return method


def _holds(
    context: Any, base: type, cafile: Any = None, capath: Any = None, cadata: Any = None
) -> bool:
    """Whether this load would add nothing."""
    if capath is not None and snapshot(os.fsdecode(capath)).digest not in context._held:
        return False
    digests = {}
    if cafile is not None:
        digests[snapshot(os.fsdecode(cafile)).digest] = {"cafile": cafile}
    if cadata is not None:
        data = cadata.encode() if isinstance(cadata, str) else bytes(cadata)
        digests[digest_of(data)] = {"cadata": cadata}
    for digest in digests.keys() - context._held:
        from .._formats.subset import holds_every_certificate

        if not holds_every_certificate(context, base, **digests[digest]):
            return False
        context._held.add(digest)
    return bool(digests) or capath is not None
