"""Describes and builds one context."""

from __future__ import annotations

import os
import ssl
from collections.abc import Callable, Iterator
from types import CodeType, MethodType
from typing import NamedTuple

from . import _bundle, _compat
from ._errors import MissingFile, Refused
from ._files import Snapshot, snapshot
from ._frozen import frozen_afterwards

Configure = Callable[[ssl.SSLContext], object]


class Configurer:
    """A configure= function, compared by identity whatever its own __eq__ says."""

    def __init__(self, function: Configure) -> None:
        self.function = function
        # `obj.method` is a new object each time. It compares by the identity of its two parts.
        self._identity = function if isinstance(function, MethodType) else id(function)
        inner = getattr(function, "func", function)  # Look inside a functools.partial.
        self.code: CodeType | None = getattr(inner, "__code__", None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Configurer) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


class Spec(NamedTuple):
    """Everything that shapes a context. With digests in place of paths, it is the cache key."""

    trust: tuple[str | bytes, ...]  # Paths and data. Empty means that nothing is verified.
    cert: str | None
    key: str | None
    configure: Configurer | None
    check_hostname: bool
    stack: _compat.Stack

    def paths(self) -> Iterator[tuple[str, str]]:
        """Each path, and what stock requests calls it when it is missing."""
        for source in self.trust:
            if isinstance(source, str):
                yield source, "a suitable TLS CA certificate bundle"
        if self.cert:
            yield self.cert, "the TLS certificate file"
        if self.key:
            yield self.key, "the TLS key file"

    def require_files(self) -> None:
        for path, role in self.paths():
            if not os.path.exists(path):
                raise _missing(path, role)

    def snapshots(self) -> dict[str, Snapshot]:
        self.require_files()
        files = {}
        for path, role in self.paths():
            try:
                files[path] = snapshot(path)
            except OSError:
                raise _missing(path, role) from None
        return files

    def by_content(self, files: dict[str, Snapshot]) -> Spec:
        return self._replace(
            trust=tuple(files[s].digest if isinstance(s, str) else s for s in self.trust),
            cert=self.cert and files[self.cert].digest,
            key=self.key and files[self.key].digest,
        )

    def __repr__(self) -> str:
        sources = [s if isinstance(s, str) else f"{len(s)} bytes of extra_ca" for s in self.trust]
        identity = f", client certificate {self.cert}" if self.cert else ""
        return f"{' + '.join(sources) or 'no CA (verify=False)'}{identity}"


def build(spec: Spec, files: dict[str, Snapshot]) -> tuple[ssl.SSLContext, list[str]]:
    """A frozen context, and warnings about its files."""
    context = _compat.new_context(ssl.CERT_REQUIRED if spec.trust else ssl.CERT_NONE)
    with frozen_afterwards(context, spec.stack.alpn):
        if spec.cert:  # First, because a half-rotated pair is retried and this load is cheap.
            _bundle.load_identity(context, files[spec.cert], files[spec.key or spec.cert])
        sources = [files[s] if isinstance(s, str) else s for s in spec.trust]
        warnings = _bundle.load_trust(context, sources)
        if spec.configure:
            context.check_hostname = bool(spec.trust)  # It sees the same on every urllib3.
            _configure(context, spec.configure.function)
        context.check_hostname = spec.check_hostname
    return context, warnings


def _configure(context: ssl.SSLContext, configure: Configure) -> None:
    before = context.verify_mode, context.check_hostname
    try:
        configure(context)
    except OSError as error:
        raise Refused(f"configure= failed: {error}") from error
    if (context.verify_mode, context.check_hostname) != before:
        raise ValueError(
            "configure= may not change verify_mode or check_hostname. Use the verify argument."
        )


def _missing(path: str, role: str) -> MissingFile:
    return MissingFile(f"Could not find {role}, invalid path: {path}", path)
