"""Checks the public options, and joins them with a request's `verify` and `cert`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NamedTuple, Union

from . import _compat
from ._cache import ContextCache, default_cache
from ._context import Configure, Configurer, Spec

Path = Union[str, "os.PathLike[str]"]
ExtraCA = Union[Path, bytes, Sequence[Union[Path, bytes]]]

IDLE_SECONDS = 4.0  # Under the 5 seconds after which Apache and Node.js close their end.


class Options(NamedTuple):
    cache: ContextCache = default_cache
    extra_ca: tuple[str | bytes, ...] = ()  # Paths are str, and data is bytes.
    configure: Configurer | None = None
    share_connections: bool = False
    idle_timeout: float = IDLE_SECONDS

    @property
    def changes_tls(self) -> bool:
        """Whether leaving a request to stock would lose something other than speed."""
        return bool(self.extra_ca or self.configure)

    def as_arguments(self) -> dict[str, Any]:
        """The form that pickles hold. Later releases must go on reading it."""
        return {
            **self._asdict(),
            "cache": None if self.cache is default_cache else self.cache,
            "configure": self.configure and self.configure.function,
        }

    def spec(self, verify: Any, cert: Any) -> Spec:
        """Read `verify` and `cert` as HTTPAdapter.cert_verify does."""
        trust: tuple[str | bytes, ...] = ()
        if verify:
            bundle = _compat.default_bundle() if verify is True else os.fsdecode(verify)
            trust = (bundle, *self.extra_ca)
        key = None
        if cert and not isinstance(cert, (str, bytes, os.PathLike)):
            cert, key = cert[0], cert[1]
        return Spec(
            trust,
            os.fsdecode(cert) if cert else None,
            os.fsdecode(key) if key else None,
            self.configure,
            bool(trust) and _compat.OPENSSL_CHECKS_NAMES,
            _compat.current_stack(),
        )

    def __repr__(self) -> str:  # extra_ca is left out: people paste keys by mistake.
        return (
            f"cache={self.cache!r}, share_connections={self.share_connections}, "
            f"idle_timeout={self.idle_timeout}"
        )


def check_options(
    cache: ContextCache | None = None,
    extra_ca: ExtraCA | None = None,
    configure: Configure | None = None,
    share_connections: bool = False,
    idle_timeout: float = IDLE_SECONDS,
) -> Options:
    if cache is not None and not isinstance(cache, ContextCache):
        raise TypeError(f"cache must be a cachedssl.ContextCache, not {type(cache).__name__}")
    if configure is not None and not callable(configure):
        raise TypeError(f"configure must be a function, not {type(configure).__name__}")
    if not isinstance(idle_timeout, (int, float)) or not idle_timeout > 0:
        raise ValueError(f"idle_timeout must be a positive number of seconds, not {idle_timeout!r}")
    sources = extra_ca if isinstance(extra_ca, (list, tuple)) else [extra_ca]
    return Options(
        cache or default_cache,
        () if extra_ca is None else tuple(map(_ca_source, sources)),
        None if configure is None else Configurer(configure),
        bool(share_connections),
        idle_timeout,
    )


def _ca_source(source: object) -> str | bytes:
    if isinstance(source, str):
        is_text = "-----" in source and "BEGIN " in source
        return source.encode(errors="replace") if is_text or "\n" in source else source
    if isinstance(source, (bytes, bytearray, memoryview)):
        return bytes(source)
    if isinstance(source, os.PathLike):
        return os.fsdecode(source)
    raise TypeError(
        "extra_ca must be a path, PEM text, PEM or DER bytes, or a list of those, "
        f"not {type(source).__name__}"
    )
