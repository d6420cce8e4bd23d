"""What callers pass: ClientCert and the options, checked, and the form that pickles hold."""

from __future__ import annotations

import copyreg
import os
from typing import TYPE_CHECKING, Any, Generator, NamedTuple, NoReturn, Sequence, Tuple, Union

from ._errors import cannot_apply, requests_ssl_error
from ._imports import PACKAGE
from ._switch import is_disabled
from ._tls.cache import ContextCache, default_cache
from ._tls.settings import Configure, Configurer, Identity, Source, may_be_shown

Path = Union[str, "os.PathLike[str]"]

_SHORTEST_BASE64 = 60  # No key takes fewer characters.

if TYPE_CHECKING:
    from typing_extensions import Self

    # requests declares `cert` as a path or a pair, so a ClientCert has to pass for one of them.
    class _AcceptedAsCert(Tuple[str, str]):
        def __new__(cls, *args: Any, **kwargs: Any) -> Self: ...
else:
    _AcceptedAsCert = object

ExtraCA = Union[Path, bytes, Sequence[Union[Path, bytes]]]

IDLE_SECONDS = 4.0  # Under the 5 seconds after which Apache and Node.js close their end.
MAX_AGE_SECONDS = 60.0


class ClientCert(_AcceptedAsCert):
    """A client certificate and its key, for use as `cert=`.

    :param cert: A path or the data itself: PEM, DER, PKCS#7 or PKCS#12, or base64 of one of
        them, with its chain in any order.
    :param key: The private key in any of those forms, unless `cert` holds it.
    :param password: Text or bytes, for an encrypted key or a PKCS#12 file.

    Example::

        cert = cachedssl.ClientCert("client.p12", password=os.environ["KEY_PASSWORD"])
        cachedssl.Session().get("https://api.example.com", cert=cert)
    """

    __module__ = PACKAGE  # Pickles name the public path.

    def __init__(
        self,
        cert: Path | bytes,
        key: Path | bytes | None = None,
        *,
        password: str | bytes | None = None,
    ) -> None:
        original = _identity_being_copied(cert)
        if original is not None:
            cert = original.cert
            key = original.key
            password = original.password
        if not isinstance(password, (str, bytes, bytearray, type(None))):
            raise TypeError(f"password must be text or bytes, not {type(password).__name__}")
        if isinstance(password, str):
            password = password.encode(errors="surrogateescape")
        forms = "a path, or PEM, DER or PKCS#12 data"
        identity = Identity(path_or_data(cert, f"cert must be {forms}"), is_any_format=True)
        if key is not None:
            identity = identity._replace(key=path_or_data(key, f"key must be {forms}"))
        if password:
            identity = identity._replace(password=bytes(password))
        self._identity = identity

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClientCert) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        return f"<cachedssl.ClientCert {self._identity!r}>"

    def __getstate__(self) -> dict[str, Any]:
        """The form that pickles hold. Later releases must go on reading it."""
        identity = self._identity
        return {"cert": identity.cert, "key": identity.key, "password": identity.password}

    def __setstate__(self, state: dict[str, Any]) -> None:
        ClientCert.__init__(self, **state)  # An earlier release may have taken data for a path.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """It passes for a tuple, so that a library tries to unpack it, and that fails.

        botocore ignores a `client_cert` that is neither a string nor a tuple, and connects without
        an identity. A real subclass of tuple could not open pickles of protocols 0 and 1.
        """
        return tuple

    def __len__(self) -> int:
        """httpx 0.27 ignores a tuple unless it has two or three items, and then asks for the first.

        That raises. Two will not do: requests 2.32 and later would take them for a pair of paths.
        """
        return 3

    def __reduce__(self) -> tuple[object, ...]:
        return copyreg._reconstructor, (type(self), object, None), self.__getstate__()  # type: ignore[attr-defined]

    def __getitem__(self, index: object) -> NoReturn:
        """Stock's cert_verify takes any `cert` but a string for a pair, and so ends up here."""
        reason = (
            "the request does not go through cachedssl, or its adapter has its own cert_verify. "
            "Use cachedssl.Session() or install(), or mount a CachedSSLAdapter for this scheme. "
            "A client other than requests needs cachedssl.get_context(cert=...)"
        )
        if is_disabled():
            reason = "CACHEDSSL_DISABLE has turned install() off. Use cachedssl.Session() for it"
        raise requests_ssl_error(cannot_apply("ClientCert", reason))

    def __iter__(self) -> Generator[Any, None, None]:
        """One item, which is no pair and no path.

        A loop over it must not raise: celery, Dask and json look into every tuple that they carry.
        """
        yield _Item(self._identity)


class _Item:
    """What a loop finds in a ClientCert. It shows no secret, and is enough to make a copy."""

    def __init__(self, identity: Identity) -> None:
        self.identity = identity

    def __repr__(self) -> str:
        return f"<cachedssl.ClientCert {self.identity!r}>"

    def __fspath__(self) -> NoReturn:
        """httpx calls `load_cert_chain(*cert)`, and so ends up here."""
        reason = "only requests takes one. Give this client cachedssl.get_context(cert=...) instead"
        raise requests_ssl_error(cannot_apply("ClientCert", reason))


def _identity_being_copied(cert: object) -> Identity | None:
    """Code that takes a ClientCert for a tuple copies it as `type(old)(items)`. See __iter__."""
    if isinstance(cert, ClientCert) or not isinstance(cert, (Generator, list, map, tuple)):
        return None
    first = next(iter(cert), None)
    if isinstance(first, _Item):
        return first.identity
    return None


def path_or_data(source: object, requirement: str) -> str | bytes:
    """A path as str, or data as bytes. A key that passes for a path is still never quoted."""
    if isinstance(source, str):
        if _is_data(source):
            return source.encode(errors="replace")
        return source
    if isinstance(source, (bytes, bytearray, memoryview)):
        return bytes(source)
    if isinstance(source, os.PathLike):
        return os.fsdecode(source)
    raise TypeError(f"{requirement}, not {type(source).__name__}")


def _is_data(text: str) -> bool:
    if "-----" in text and "BEGIN " in text:
        return True
    if "\n" in text:
        return not may_be_shown(text)
    if len(text) < _SHORTEST_BASE64 or os.path.exists(text):
        return False

    from ._formats.convert import unwrapped_base64

    without_byte_order_mark = text.lstrip("\ufeff")
    return bool(unwrapped_base64(without_byte_order_mark.encode(errors="replace")))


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
        shown = ("cache", "share_connections", "idle_timeout", "share_tunnels", "max_age")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)


def check_options(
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
    if cache is None:
        cache = default_cache
    if not isinstance(cache, ContextCache):
        raise TypeError(f"cache must be a cachedssl.ContextCache, not {type(cache).__name__}")
    return Options(
        cache=cache,
        extra_ca=() if extra_ca is None else _check_extra_ca(extra_ca),
        configure=None if configure is None else Configurer(configure),
        share_connections=bool(share_connections),
        idle_timeout=_check_seconds("idle_timeout", idle_timeout),
        share_tunnels=bool(share_tunnels),
        max_age=_check_seconds("max_age", max_age),
    )


def _check_extra_ca(extra_ca: object) -> tuple[Source, ...]:
    requirement = "extra_ca must be a path, PEM text, PEM or DER bytes, or a list of those"
    if isinstance(extra_ca, (list, tuple)) and not isinstance(extra_ca, ClientCert):
        return tuple(path_or_data(source, requirement) for source in extra_ca)
    return (path_or_data(extra_ca, requirement),)


def _check_seconds(name: str, seconds: object) -> float:
    if isinstance(seconds, (int, float)) and seconds > 0:
        return seconds
    raise ValueError(f"{name} must be a positive number of seconds, not {seconds!r}")
