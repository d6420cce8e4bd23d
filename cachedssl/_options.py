"""Checks the public options, and joins them with a request's `verify` and `cert`."""

from __future__ import annotations

import os
import ssl
from typing import Any, NamedTuple, Sequence, Union

from . import _compat
from ._client_cert import ClientCert, Path, path_or_data
from ._tls.cache import ContextCache, default_cache
from ._tls.settings import Configure, Configurer, Identity, TLSSettings

ExtraCA = Union[Path, bytes, Sequence[Union[Path, bytes]]]

IDLE_SECONDS = 4.0  # Under the 5 seconds after which Apache and Node.js close their end.
MAX_AGE_SECONDS = 60.0


class Options(NamedTuple):
    cache: ContextCache = default_cache
    extra_ca: tuple[str | bytes, ...] = ()  # Paths are str, and data is bytes.
    configure: Configurer | None = None
    share_connections: bool = False
    idle_timeout: float = IDLE_SECONDS
    share_tunnels: bool = False
    max_age: float = MAX_AGE_SECONDS

    def must_apply(self, cert: object = None) -> str | None:
        """What a request would lose, other than speed, if it were left to stock."""
        if isinstance(cert, ClientCert):
            return "ClientCert"
        return "extra_ca= or configure=" if self.extra_ca or self.configure else None

    def as_arguments(self) -> dict[str, Any]:
        """The form that pickles hold. Later releases must go on reading it."""
        return {
            **self._asdict(),
            "cache": None if self.cache is default_cache else self.cache,
            "configure": self.configure and self.configure.function,
        }

    def settings(self, verify: Any, cert: Any) -> TLSSettings:
        """Read `verify` and `cert` as HTTPAdapter.cert_verify does."""
        environment = _compat.current_environment()
        return TLSSettings(
            environment,
            ssl.CERT_REQUIRED if verify else ssl.CERT_NONE,
            bool(verify) and environment.lets_openssl_check_names,
            (_bundle(verify),) if verify else (),
            self.extra_ca if verify else (),
            identity_of(cert),
            self.configure,
        ).with_system_store()

    def __repr__(self) -> str:  # extra_ca is left out: people paste keys by mistake.
        names = ("cache", "share_connections", "idle_timeout", "share_tunnels", "max_age")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)


def check_options(
    cache: ContextCache | None = None,
    extra_ca: ExtraCA | None = None,
    configure: Configure | None = None,
    share_connections: bool = False,
    idle_timeout: float = IDLE_SECONDS,
    share_tunnels: bool = False,
    max_age: float = MAX_AGE_SECONDS,
) -> Options:
    if cache is not None and not isinstance(cache, ContextCache):
        raise TypeError(f"cache must be a cachedssl.ContextCache, not {type(cache).__name__}")
    if configure is not None and not callable(configure):
        raise TypeError(f"configure must be a function, not {type(configure).__name__}")
    for name, seconds in (("idle_timeout", idle_timeout), ("max_age", max_age)):
        if not isinstance(seconds, (int, float)) or not seconds > 0:
            raise ValueError(f"{name} must be a positive number of seconds, not {seconds!r}")
    if share_tunnels and not share_connections:
        raise ValueError("share_tunnels=True needs share_connections=True")
    sources = extra_ca if isinstance(extra_ca, (list, tuple)) else [extra_ca]
    requirement = "extra_ca must be a path, PEM text, PEM or DER bytes, or a list of those"
    return Options(
        cache or default_cache,
        () if extra_ca is None else tuple(path_or_data(s, requirement) for s in sources),
        None if configure is None else Configurer(configure),
        bool(share_connections),
        idle_timeout,
        bool(share_tunnels),
        max_age,
    )


def _bundle(verify: Any) -> str:
    path = _compat.default_bundle() if verify is True else os.fsdecode(verify)
    # requests looks for the path as it is, and then urllib3 expands it.
    return os.path.expanduser(path) if path[:1] == "~" and os.path.exists(path) else path


def identity_of(cert: Any) -> Identity | None:
    if isinstance(cert, ClientCert):
        return cert._identity
    key = None
    if cert and not isinstance(cert, (str, bytes, os.PathLike)):
        cert, key = cert[0], cert[1]
    return Identity(os.fsdecode(cert), os.fsdecode(key) if key else None) if cert else None
