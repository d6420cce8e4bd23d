"""Per connection: a cached context, the owner's context, or neither.

When `connect` starts, every TLS argument is an attribute of the connection, whoever set it. The
answer is a stand-in for `ssl_context` that skips the loads already done. The file attributes stay
as they are, so code that ignores the stand-in still gets stock's trust.
"""

from __future__ import annotations

import functools
import os
import ssl
from typing import Any, Callable

from urllib3.exceptions import SSLError

from . import _compat
from ._client_cert import ClientCert
from ._errors import REMOVE_THE_PATCH, Refused, Uncacheable
from ._request import RequestTLS
from ._tls import frozen, owned
from ._tls.cache import ContextCache
from ._tls.context import Loaded
from ._tls.files import snapshot
from ._tls.settings import Identity, TLSSettings

_USE_CONFIGURE = "Use a CachedSSLAdapter with configure= instead."


class StandIn:
    """Passes everything on to `context`, except for the methods that it is given."""

    def __init__(self, context: Any, **methods: Callable[..., Any]) -> None:
        vars(self).update(methods, _context=context)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._context, name, value)


class Choice:
    """The attributes that a connection gets while it connects."""

    def __init__(self, stand_in: StandIn, loaded: Loaded | None = None, is_hit: bool = False):
        self.attributes: dict[str, Any] = {"ssl_context": stand_in}
        self.loaded, self.is_hit = loaded, is_hit


def choose(conn: Any, request: RequestTLS | None, cache: ContextCache) -> Choice:
    """Raises Refused if the connection has to be left to stock, or cannot be made."""
    environment = _compat.current_environment()
    _compat.require_shareable(environment)
    if getattr(conn, "proxy", None) and not getattr(conn, "_tunnel_host", None):
        raise Uncacheable("the proxy forwards requests", "Only a tunnel's TLS is cached.")
    for name, value in vars(conn).items():
        if name[0] != "_" and name not in _compat.CONNECTION_ATTRIBUTES and value is not None:
            raise Uncacheable(f"the connection has an unknown setting, {name}", _USE_CONFIGURE)
    try:
        if request and request.describes(conn):
            return choose_as_requested(conn, request)
        if request and request.must_apply:
            raise Uncacheable("other code changes the connection's TLS", REMOVE_THE_PATCH)
        if isinstance(getattr(conn, "cert_file", None), ClientCert):
            raise SSLError("cachedssl cannot apply ClientCert here: the adapter manages TLS.")
        if getattr(conn, "ssl_context", None) is None:
            choice = _cached(conn, _read_settings(conn, environment), cache, may_repair=False)
        else:
            choice = Choice(_owners(conn.ssl_context))
        # The releases of urllib3 1.26 differ in how they check a proxy, so it stays with them.
        is_stock = _compat.is_stock(getattr(conn, "_connect_tls_proxy", None), "urllib3.connection")
        if _has_tls_to_proxy(conn) and is_stock and not _compat.URLLIB3_1:
            _add_proxy_leg(choice, conn, _read_settings(conn, environment), cache, False)
        return choice
    except OSError as error:  # Such as a signal handler's. urllib3 does the same around its load.
        raise SSLError(error) from error


def choose_as_requested(conn: Any, request: RequestTLS) -> Choice:
    settings, cache = request.settings, request.options.cache
    if request.must_apply:
        _compat.require_standard(settings.environment)
    is_stock = _compat.is_stock_connection(_compat.original_class(conn))
    may_repair = bool(request.must_apply) or (is_stock and settings.environment.is_standard)
    choice = _cached(conn, settings, cache, may_repair)
    if _has_tls_to_proxy(conn):
        _add_proxy_leg(choice, conn, settings, cache, may_repair)
    return choice


def _read_settings(conn: Any, environment: _compat.TLSEnvironment) -> TLSSettings:
    """The context that urllib3 would make for `conn`."""
    get = functools.partial(_get_argument, conn)
    file, directory, data = get("ca_certs"), get("ca_cert_dir"), get("ca_cert_data")
    if not (file or directory or data):
        file = directory = data = None
    if any(p and snapshot(p).is_directory != (p is directory) for p in (file, directory)):
        raise Refused("a CA file is named as a directory, or the other way round")
    if data is not None and not environment.is_standard:
        raise Uncacheable("only the ssl module's ca_cert_data is cached", "Name a CA file.")
    cert, key, password = get("cert_file"), get("key_file"), get("key_password")
    password = password.encode() if isinstance(password, str) else password
    verify_mode = _compat.ssl_util.resolve_cert_reqs(get("cert_reqs"))
    return TLSSettings(
        environment,
        verify_mode,
        _lets_openssl_check_name(environment, verify_mode, conn),
        ca_paths=tuple(path for path in (file, directory) if path is not None),
        identity=Identity(cert, key, password) if cert else None,
        ca_data=data,
        versions=(get("ssl_version"), get("ssl_minimum_version"), get("ssl_maximum_version")),
    ).with_system_store()


def _get_argument(conn: Any, name: str) -> Any:
    if name in _compat.REQUEST_ARGUMENTS and not hasattr(conn, name):
        raise Uncacheable(f"the connection has no {name}", _USE_CONFIGURE)
    value = getattr(conn, name, None)
    if name in _compat.PATH_ARGUMENTS and isinstance(value, (bytes, os.PathLike)):
        return os.fsdecode(value)
    if not isinstance(value, (str, bytes, int, type(None))):
        raise Uncacheable(f"{name} is a {type(value).__name__}", "Pass text or bytes instead.")
    return value


def _lets_openssl_check_name(environment: _compat.TLSEnvironment, mode: int, owner: Any) -> bool:
    name = getattr(owner, "assert_hostname", None)
    is_overridden = name or name is False or getattr(owner, "assert_fingerprint", None)
    return environment.lets_openssl_check_names and mode == ssl.CERT_REQUIRED and not is_overridden


def _owners(context: Any) -> StandIn:
    is_known = _compat.is_shareable(type(context)) or frozen.is_frozen(context)
    if not is_known or "load_verify_locations" in vars(context):
        name = f"{type(context).__module__}.{type(context).__name__}"
        raise Uncacheable(f"its ssl_context is a {name} with its own behaviour", _USE_CONFIGURE)
    return StandIn(context, load_verify_locations=functools.partial(owned.load_once, context))


def _cached(conn: Any, settings: TLSSettings, cache: ContextCache, may_repair: bool) -> Choice:
    """The stand-in ignores the very loads that urllib3 makes from the attributes of `conn`."""
    loaded, is_hit = cache._get(settings, may_repair)

    def skipping(method: str, *names: str) -> Callable[..., None]:
        done = [getattr(conn, name, None) for name in names]

        def load(*args: object, **kwargs: object) -> None:
            if kwargs or [*args, None, None][:3] != done:
                getattr(loaded.context, method)(*args, **kwargs)  # It is frozen, so this raises.

        return load

    stand_in = StandIn(
        loaded.context,
        load_verify_locations=skipping(
            "load_verify_locations", "ca_certs", "ca_cert_dir", "ca_cert_data"
        ),
        load_cert_chain=skipping("load_cert_chain", "cert_file", "key_file", "key_password"),
    )
    return Choice(stand_in, loaded, is_hit)


def _has_tls_to_proxy(conn: Any) -> bool:
    return bool(getattr(conn, "proxy_config", None) and conn.proxy.scheme == "https")


def _add_proxy_leg(
    choice: Choice, conn: Any, origin: TLSSettings, cache: ContextCache, may_repair: bool
) -> None:
    """An HTTPS proxy is checked against the same CAs, and gets no identity and no configure=."""
    config = conn.proxy_config
    if config.ssl_context is not None:
        leg = _owners(config.ssl_context)
    else:
        checks_name = _lets_openssl_check_name(origin.environment, origin.verify_mode, config)
        settings = origin._replace(
            check_hostname=checks_name, identity=None, configure=None, system_store=()
        )
        leg = _cached(conn, settings.with_system_store(), cache, may_repair).attributes[
            "ssl_context"
        ]
        if _compat.URLLIB3_1 and settings.verify_mode != ssl.CERT_NONE:
            leg = StandIn(leg, wrap_socket=functools.partial(_wrap_and_check, leg, conn.host))
    choice.attributes["proxy_config"] = config._replace(ssl_context=leg)


def _wrap_and_check(context: Any, host: str, sock: Any, server_hostname: str | None = None) -> Any:
    """urllib3 1.26 checks a proxy's name only if it made the context itself."""
    wrapped = context.wrap_socket(sock, server_hostname=server_hostname)
    try:
        _compat.connection._match_hostname(wrapped.getpeercert(), host.strip("[]"))
    except BaseException:
        wrapped.close()
        raise
    return wrapped
