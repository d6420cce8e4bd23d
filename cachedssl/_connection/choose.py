"""Which context does this connection get?

When `connect` starts, every TLS argument is an attribute of the connection, whoever set it.
"""

from __future__ import annotations

import _ssl
import os
import ssl
from typing import NamedTuple

from urllib3.exceptions import SSLError

from .. import _compat
from .._compat import HTTPSConnection, TLSEnvironment
from .._errors import (
    REMOVE_THE_PATCH,
    USE_CONFIGURE,
    ContextError,
    Uncacheable,
    Unshareable,
    cannot_apply,
    replaced_by,
)
from .._options import ClientCert
from .._patches import original_class
from .._reporting import events
from .._tls import frozen
from .._tls.cache import ContextCache, Lookup
from .._tls.context import BuiltContext, fill
from .._tls.files import Files, raise_unless_about_a_file, snapshot
from .._tls.settings import Identity, TLSSettings
from . import stand_ins
from .info import ConnectionInfo, RequestTLS
from .stand_ins import StandIn


class ConnectOverrides:
    """What a connection gets while it connects."""

    context: ssl.SSLContext | None = None  # Behind `origin`, unless that is its owner's.
    lookup: Lookup | None = None  # Set if that came from the cache.
    proxy: StandIn | None = None  # For the TLS to an HTTPS proxy.

    def __init__(self, environment: TLSEnvironment, origin: StandIn) -> None:
        self.environment = environment
        self.origin = origin


def choose(cache: ContextCache, conn: HTTPSConnection, info: ConnectionInfo) -> ConnectOverrides:
    """Raises ContextError if the connection has to be left to stock, or cannot be made."""
    environment = _compat.current_environment()
    require_stock_urllib3(environment)
    _require_known(conn)
    chooser = _Chooser(conn, info.cache or cache, environment)
    request = info.request_as_asked(conn)
    if request is not None:
        return chooser.for_request(request)
    if info.required_option:
        raise Uncacheable("other code changes the connection's TLS", REMOVE_THE_PATCH)
    return chooser.for_arguments()


class _Chooser:
    def __init__(
        self, conn: HTTPSConnection, cache: ContextCache, environment: TLSEnvironment
    ) -> None:
        self._conn = conn
        self._cache = cache
        self._environment = environment
        self._may_repair = False
        self._must_apply_to: RequestTLS | None = None

    def for_request(self, request: RequestTLS) -> ConnectOverrides:
        """The connection has just what a request's `verify` and `cert` gave it."""
        settings = request.settings
        if request.required_option:
            # The options use methods and attributes that pyOpenSSL's context lacks, or ignores.
            if not issubclass(self._environment.context_class, _ssl._SSLContext):
                raise replaced_by(self._environment.context_class)
            self._may_repair = True
            self._must_apply_to = request
        elif _compat.is_stock_connection(original_class(self._conn)):
            self._may_repair = self._environment.is_standard
        if not (self._conn.ca_certs or self._conn.ca_cert_dir):
            settings = settings._replace(ca_paths=())  # Stock would not load the bundle either.
        overrides = self._load(settings, self._conn)
        if _compat.has_tls_to_proxy(self._conn):
            overrides.proxy = self._for_proxy(settings)
        return overrides

    def for_arguments(self) -> ConnectOverrides:
        """An adapter that manages TLS has set the connection up, or urllib3 is used directly."""
        conn = self._conn
        require_shareable(self._environment)
        if conn.ssl_context is None:
            overrides = self._load(_read_settings(conn, self._environment), conn)
        else:
            overrides = ConnectOverrides(self._environment, stand_ins.for_owner(conn.ssl_context))
            events.context_supplied(conn.ssl_context, original_class(conn))
        if _compat.has_tls_to_proxy(conn) and _compat.has_known_proxy_check(conn):
            overrides.proxy = self._for_proxy(_read_settings(conn, self._environment))
        return overrides

    def _for_proxy(self, origin: TLSSettings) -> StandIn:
        """An HTTPS proxy is checked against the same CAs, and gets no identity or configure=."""
        config = self._conn.proxy_config
        if config is not None and config.ssl_context is not None:
            return stand_ins.for_owner(config.ssl_context)
        stand_in = self._load(origin._replace(identity=None, configure=None), config).origin
        if _compat.URLLIB3_1 and origin.verify_mode != ssl.CERT_NONE:
            return stand_ins.checking_name(stand_in, self._conn.host)
        return stand_in

    def _load(self, settings: TLSSettings, owner: object) -> ConnectOverrides:
        builder = builder_for(self._environment, settings.verify_mode, owner)
        lookup = None
        try:
            require_shareable(self._environment)
            settings = with_system_store(settings, self._environment)
            lookup = self._cache._get(settings, builder, self._may_repair)
            context = lookup.cached.context
        except Unshareable as reason:
            if self._must_apply_to is None:
                raise
            context = builder.build_uncached(settings)
            host = _compat.origin_host(self._conn)
            events.not_cached(reason, self._must_apply_to.adapter_class, host)
        overrides = ConnectOverrides(self._environment, stand_ins.for_loaded(context, self._conn))
        overrides.context = context
        overrides.lookup = lookup
        return overrides


def _require_known(conn: HTTPSConnection) -> None:
    """Raise unless cachedssl knows everything that shapes this connection's TLS."""
    if _compat.is_forwarded(conn):
        raise Uncacheable("the proxy forwards requests", "Only a tunnel's TLS is cached.")
    missing = _compat.missing_argument(conn)
    if missing is not None:
        raise Uncacheable(f"the connection has no {missing}", USE_CONFIGURE)
    unknown = _compat.unknown_setting(conn)
    if unknown is not None:
        raise Uncacheable(f"the connection has an unknown setting, {unknown}", USE_CONFIGURE)
    if isinstance(conn.cert_file, ClientCert):  # requests 2.32 and later put it on the pool.
        raise SSLError(cannot_apply("ClientCert", "the adapter manages TLS"))


def _read_settings(conn: HTTPSConnection, environment: TLSEnvironment) -> TLSSettings:
    arguments = _compat.tls_arguments(conn)
    del arguments["ssl_context"]
    for name, value in arguments.items():
        if name in _compat.PATH_ARGUMENTS and isinstance(value, (bytes, os.PathLike)):
            arguments[name] = os.fsdecode(value)
        elif not isinstance(value, (str, bytes, int, type(None))):
            raise Uncacheable(f"{name} is a {type(value).__name__}", "Pass text or bytes instead.")
    versions = tuple(map(arguments.get, _compat.VERSION_ARGUMENTS))
    settings = TLSSettings(_compat.verify_mode_of(arguments["cert_reqs"]), versions=versions)
    if arguments["cert_file"]:
        password = arguments["key_password"]
        password = password.encode() if isinstance(password, str) else password
        identity = Identity(arguments["cert_file"], arguments["key_file"], password)
        settings = settings._replace(identity=identity)
    file, directory = arguments["ca_certs"], arguments["ca_cert_dir"]
    data = arguments["ca_cert_data"]
    if not any((file, directory, data)):
        return with_system_store(settings, environment)
    if data is not None and not environment.is_standard:
        raise Uncacheable("only the ssl module's ca_cert_data is cached", "Name a CA file.")
    return settings._replace(ca_paths=_ca_paths(file, directory), ca_data=data)


def with_system_store(settings: TLSSettings, environment: TLSEnvironment) -> TLSSettings:
    """urllib3 loads it only if the context can, which pyOpenSSL's cannot."""
    settings = settings._replace(system_store=())
    return settings.with_system_store() if environment.has_system_store else settings


def _ca_paths(file: str | None, directory: str | None) -> tuple[str, ...]:
    paths = []
    for path, is_directory in ((file, False), (directory, True)):
        if path is None:
            continue
        if snapshot(path).is_directory != is_directory:
            raise ContextError("a CA file is named as a directory, or the other way round")
        paths.append(path)
    return tuple(paths)


class Urllib3Builder(NamedTuple):
    environment: TLSEnvironment
    check_hostname: bool
    library: str = "urllib3"

    @property
    def context_class(self) -> type:
        return self.environment.context_class

    def build(self, settings: TLSSettings, files: Files, may_repair: bool) -> BuiltContext:
        context = _new_context(settings)
        frozen.record_writes(context, self.environment.alpn)
        built = fill(context, settings, files, may_repair)
        context.check_hostname = self.check_hostname
        frozen.freeze(context, settings.key(files))
        return built

    def is_in_force(self) -> bool:
        """The ALPN list aside, which `build` sets itself."""
        now = _compat.current_environment()
        return self.environment == now._replace(alpn=self.environment.alpn)

    def build_uncached(self, settings: TLSSettings) -> ssl.SSLContext:
        """A context for one user alone."""
        files = settings.snapshots()
        for file in files.values():
            is_passed_over = (
                isinstance(file.problem, Unshareable) or file.path in settings.system_store
            )
            if file.problem is not None and not is_passed_over:
                raise file.problem
        context = _new_context(settings)
        if self.environment.alpn:
            context.set_alpn_protocols(self.environment.alpn)
        built = fill(context, settings, files, may_repair=True)
        context.check_hostname = self.check_hostname
        events.cas_loaded(context, built.cas)
        return built.context


def builder_for(environment: TLSEnvironment, verify_mode: int, owner: object) -> Urllib3Builder:
    """`owner` is the connection or the ProxyConfig, which may want the name checked otherwise."""
    if verify_mode != ssl.CERT_REQUIRED or _compat.checks_name_itself(owner):
        return Urllib3Builder(environment, check_hostname=False)
    return Urllib3Builder(environment, check_hostname=environment.lets_openssl_check_names)


def require_stock_urllib3(environment: TLSEnvironment) -> None:
    unsupported = _compat.why_unsupported()
    if unsupported is not None:
        raise unsupported
    if not environment.has_stock_functions:
        reason = "another library has replaced urllib3's TLS functions"
        raise Uncacheable(reason, REMOVE_THE_PATCH, is_process_wide=True)


def require_shareable(environment: TLSEnvironment) -> None:
    if not _compat.is_shareable(environment.context_class):
        module = environment.context_class.__module__
        reason = f"{module} has replaced SSLContext with a class that is unsafe to share"
        raise Unshareable(reason, REMOVE_THE_PATCH, is_process_wide=True)


def _new_context(settings: TLSSettings) -> ssl.SSLContext:
    try:
        return _compat.create_context(settings.verify_mode, settings.versions)
    except (ssl.SSLError, TypeError) as error:
        reason = f"urllib3 did not make a context: {error}"
        raise Uncacheable(reason, "Check the TLS versions and ciphers.") from error
    except OSError as error:
        raise_unless_about_a_file(error)
        raise Uncacheable("SSLKEYLOGFILE cannot be written", "Correct or unset it.") from error
