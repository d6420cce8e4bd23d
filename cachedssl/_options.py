"""The public options, checked, and the form in which pickles hold them."""

from __future__ import annotations

from typing import NamedTuple, Sequence, Union

from ._client_cert import ClientCert, Path, path_or_data
from ._tls.cache import ContextCache, default_cache
from ._tls.settings import Configure, Configurer, Source

ExtraCA = Union[Path, bytes, Sequence[Union[Path, bytes]]]

IDLE_SECONDS = 4.0  # Under the 5 seconds after which Apache and Node.js close their end.
MAX_AGE_SECONDS = 60.0


class Options(NamedTuple):
    cache: ContextCache = default_cache
    extra_ca: tuple[Source, ...] = ()
    configure: Configurer | None = None
    share_connections: bool = False
    idle_timeout: float = IDLE_SECONDS
    share_tunnels: bool = False
    max_age: float = MAX_AGE_SECONDS

    def required_option(self, cert: object = None) -> str | None:
        """What a request would lose, other than speed, if it were left to stock."""
        if isinstance(cert, ClientCert):
            return "ClientCert"
        if self.extra_ca or self.configure:
            return "extra_ca= or configure="
        return None

    def as_arguments(self) -> dict[str, object]:
        """The form that pickles hold. Later releases must go on reading it."""
        arguments = self._asdict()
        if self.cache is default_cache:
            arguments["cache"] = None
        if self.configure is not None:
            arguments["configure"] = self.configure.function
        return arguments

    def __repr__(self) -> str:  # extra_ca is left out: people paste keys by mistake.
        return (
            f"cache={self.cache!r}, share_connections={self.share_connections}, "
            f"idle_timeout={self.idle_timeout}, share_tunnels={self.share_tunnels}, "
            f"max_age={self.max_age}"
        )


def check_options(
    *,
    cache: ContextCache | None = None,
    extra_ca: ExtraCA | None = None,
    configure: Configure | None = None,
    share_connections: bool = False,
    idle_timeout: float = IDLE_SECONDS,
    share_tunnels: bool = False,
    max_age: float = MAX_AGE_SECONDS,
) -> Options:
    if share_tunnels and not share_connections:
        raise ValueError("share_tunnels=True needs share_connections=True")
    return Options(
        cache=_check_cache(cache),
        extra_ca=_check_extra_ca(extra_ca),
        configure=_check_configure(configure),
        share_connections=bool(share_connections),
        idle_timeout=_check_seconds("idle_timeout", idle_timeout),
        share_tunnels=bool(share_tunnels),
        max_age=_check_seconds("max_age", max_age),
    )


def _check_cache(cache: object) -> ContextCache:
    if cache is None:
        return default_cache
    if not isinstance(cache, ContextCache):
        raise TypeError(f"cache must be a cachedssl.ContextCache, not {type(cache).__name__}")
    return cache


def _check_extra_ca(extra_ca: object) -> tuple[Source, ...]:
    if extra_ca is None:
        return ()
    sources = extra_ca if isinstance(extra_ca, (list, tuple)) else [extra_ca]
    requirement = "extra_ca must be a path, PEM text, PEM or DER bytes, or a list of those"
    return tuple(path_or_data(source, requirement) for source in sources)


def _check_configure(configure: Configure | None) -> Configurer | None:
    if configure is None:
        return None
    if not callable(configure):
        raise TypeError(f"configure must be a function, not {type(configure).__name__}")
    return Configurer(configure)


def _check_seconds(name: str, seconds: object) -> float:
    if isinstance(seconds, (int, float)) and seconds > 0:
        return seconds
    raise ValueError(f"{name} must be a positive number of seconds, not {seconds!r}")
