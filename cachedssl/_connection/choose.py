"""Which context does this connection get?

When `connect` starts, every TLS argument is an attribute of the connection, whoever set it. The
connection gets one of three contexts: a cached one, one that is built for it alone, or the one that
its owner supplied. Where none of them is known to be right, ContextError leaves it to stock.
"""

from __future__ import annotations

import _ssl
import functools
import os
import ssl
from typing import TYPE_CHECKING, Any, NamedTuple

import urllib3

from .. import _compat, _errors
from .._compat import HTTPSConnection, TLSEnvironment
from .._diagnostics import events
from .._errors import ContextError, SingleUseOnly, Uncacheable, cannot_apply, replaced_by
from .._options import ClientCert
from .._patches import original_class
from .._tls import frozen
from .._tls.cache import ContextCache, Lookup, require_readable, require_unpatched
from .._tls.files import Files, raise_unless_about_a_file, snapshot
from .._tls.fill import BuiltContext, fill
from .._tls.settings import Identity, TLSSettings
from .._tls.trust_store import TrustStore, needs_repair
from . import stand_ins
from .info import ConnectionInfo, RequestTLS
from .stand_ins import StandIn

if TYPE_CHECKING:
    from .global_copy import Copy, Template


class ConnectOverrides(NamedTuple):
    """What a connection gets while it connects."""

    environment: TLSEnvironment | None  # None if other code may have had a hand in the context.
    origin: StandIn
    built: BuiltContext | None = None  # What is behind `origin`, unless that is its owner's.
    lookup: Lookup | None = None  # Set if that came from the cache.
    proxy: StandIn | None = None  # For the TLS to an HTTPS proxy.


def choose(conn: HTTPSConnection, info: ConnectionInfo) -> ConnectOverrides:
    """A cached context, one built for this connection alone, or the one that its owner supplied.

    Raises ContextError if the connection has to be left to stock, or cannot be made.
    """
    chooser = _Chooser(conn, info.cache or info.fallback_cache)
    _require_known(conn)
    request = info.request_as_asked(conn)
    if request is None and info.required_option:
        raise Uncacheable("other code changes the connection's TLS")
    context: object = conn.ssl_context
    if info.global_copy is not None and context is info.global_copy:
        overrides = chooser.for_global_copy(info.global_copy, request)
    elif request is not None:
        overrides = chooser.for_request(request)
    else:
        overrides = chooser.for_arguments()
    if request is None:
        _report_missing_isolation(conn, overrides)
    return overrides


def _report_missing_isolation(conn: HTTPSConnection, overrides: ConnectOverrides) -> None:
    """With no request there is no tag, so the connection stays in use after its files change."""
    has_nothing_to_save = overrides.built is not None and overrides.lookup is None
    if not has_nothing_to_save and not frozen.is_from_cachedssl(conn.ssl_context):
        events.not_isolated(original_class(conn), _compat.origin_host(conn))


class _Chooser:
    def __init__(self, conn: HTTPSConnection, cache: ContextCache) -> None:
        self._conn = conn
        self._cache = cache
        self._environment = stock_environment()
        self._request: RequestTLS | None = None
        # If so, we repair a file or wait for it. If not, a bad file is left to stock.
        self._answers_for_files = False

    def for_request(self, request: RequestTLS) -> ConnectOverrides:
        """The connection has just what a request's `verify` and `cert` gave it."""
        if self._conn.ssl_context is not None:  # It is the global one of requests 2.32.0 to 2.32.4.
            require_unpatched(type(self._conn.ssl_context))
            return self.for_arguments()
        self._prepare_for(request)
        settings = request.settings
        if not (self._conn.ca_certs or self._conn.ca_cert_dir):
            settings = settings._replace(ca_paths=())  # Stock would not load the bundle either.
        overrides = self._load(settings, self._conn)
        if _compat.has_tls_to_proxy(self._conn):
            return overrides._replace(proxy=self._for_proxy(settings))
        return overrides

    def for_arguments(self) -> ConnectOverrides:
        """An adapter that manages TLS has set the connection up, or urllib3 is used directly."""
        conn = self._conn
        require_safe_to_cache(self._environment.context_class)
        if conn.ssl_context is None:
            overrides = self._load(_read_settings(conn, self._environment), conn)
        else:
            overrides = ConnectOverrides(self._environment, stand_ins.for_owner(conn.ssl_context))
        return self._with_proxy_from_arguments(overrides)

    def for_global_copy(self, copy: Copy, request: RequestTLS | None) -> ConnectOverrides:
        """See global_context.py. An HTTPS proxy is checked as it would be without the copy."""
        settings = copy.added_to(_read_settings(self._conn, self._environment))
        if request is not None:
            self._prepare_for(request)
            settings = settings._replace(identity=request.settings.identity)
        overrides = self._load(settings, self._conn, copy=copy)
        return self._with_proxy_from_arguments(overrides)

    def _with_proxy_from_arguments(self, overrides: ConnectOverrides) -> ConnectOverrides:
        conn = self._conn
        if _compat.has_tls_to_proxy(conn) and _compat.has_known_proxy_check(conn):
            proxy = self._for_proxy(_read_settings(conn, self._environment))
            return overrides._replace(proxy=proxy)
        return overrides

    def _prepare_for(self, request: RequestTLS) -> None:
        # The options use methods and attributes that pyOpenSSL's context lacks, or ignores.
        context_class = self._environment.context_class
        if request.required_option and not issubclass(context_class, _ssl._SSLContext):
            raise replaced_by(context_class)
        self._request = request
        self._answers_for_files = request.answers_for_its_files(self._environment)

    def _for_proxy(self, origin: TLSSettings) -> StandIn:
        """An HTTPS proxy is checked against the same CAs, and gets no identity or configure=."""
        config = self._conn.proxy_config
        if config is not None and config.ssl_context is not None:
            return stand_ins.for_owner(config.ssl_context)
        settings = origin._replace(identity=None, configure=None)
        stand_in = self._load(settings, config).origin
        if _compat.URLLIB3_1 and origin.verify_mode != ssl.CERT_NONE:
            return stand_ins.checking_name(stand_in, self._conn.host)
        return stand_in

    def _load(
        self, settings: TLSSettings, owner: object, copy: Copy | None = None
    ) -> ConnectOverrides:
        """A context that holds `settings`. `owner` is the connection, or else its ProxyConfig."""
        builder = builder_for(self._environment, settings.verify_mode, owner)
        if copy is not None:
            builder = builder._replace(template=copy.template)
        try:
            require_safe_to_cache(builder.context_class)
            if copy is None:
                settings = settings.with_system_store(self._environment.has_system_store)
            if not settings.has_nothing_to_save():
                return self._from_cache(builder, settings)
            # The CAs are in a directory, where OpenSSL's own look-up reads just the one it needs.
            require_readable(settings, _files_for_one_user(settings))
            require_unpatched(builder.context_class)
            return self._for_this_connection(builder, settings)
        except SingleUseOnly as reason:
            if self._request is None or not self._would_stock_lose_something(self._request):
                raise
            overrides = self._for_this_connection(builder, settings)
            host = _compat.origin_host(self._conn)
            events.not_cached(reason, self._request.adapter_class, host)
            return overrides._replace(environment=None)

    def _from_cache(self, builder: Urllib3Builder, settings: TLSSettings) -> ConnectOverrides:
        lookup = self._cache._get(
            settings,
            builder,
            may_repair=self._answers_for_files,
            may_wait=self._answers_for_files,
        )
        stand_in = stand_ins.for_loaded(lookup.built.context, self._conn)
        return ConnectOverrides(self._environment, stand_in, lookup.built, lookup)

    def _for_this_connection(
        self, builder: Urllib3Builder, settings: TLSSettings
    ) -> ConnectOverrides:
        build = functools.partial(
            builder.build_uncached, settings, may_look_up=True, may_repair=self._answers_for_files
        )
        if self._answers_for_files:
            built = self._cache._build_patiently(build)
        else:
            built = build()
        stand_in = stand_ins.for_loaded(built.context, self._conn)
        return ConnectOverrides(self._environment, stand_ins.like_a_frozen_one(stand_in), built)

    def _would_stock_lose_something(self, request: RequestTLS) -> bool:
        """If so, we still build a context that cannot be cached, for this connection alone."""
        if request.required_option:
            return True
        ca_paths = request.settings.ca_paths
        if request.preloaded and len(ca_paths) > 1:  # `ca_certs` names only one.
            return True
        if not self._answers_for_files:
            return False
        return any(needs_repair(snapshot(path)) for path in ca_paths)


def _require_known(conn: HTTPSConnection) -> None:
    """Raise unless cachedssl knows everything that shapes this connection's TLS.

    What we do not know cannot be in the cache key. If a later urllib3 or a subclass adds a setting,
    a cached context would silently ignore it.
    """
    if _compat.is_forwarded(conn):
        raise Uncacheable("the proxy forwards requests", "Only a tunnel's TLS is cached.")
    for argument in _compat.REQUEST_ARGUMENTS:
        if not hasattr(conn, argument):
            raise Uncacheable(f"the connection has no {argument}", _errors.USE_CONFIGURE)
    name = _compat.unknown_setting(conn)
    if name:
        raise Uncacheable(f"the connection has an unknown setting, {name}", _errors.USE_CONFIGURE)
    if isinstance(conn.cert_file, ClientCert):  # requests 2.32 and later put it on the pool.
        reason = "the adapter has its own cert_verify or send"
        raise urllib3.exceptions.SSLError(cannot_apply("ClientCert", reason))


def _read_settings(conn: HTTPSConnection, environment: TLSEnvironment) -> TLSSettings:
    """What the connection's own TLS arguments ask for."""
    arguments = _immutable_arguments(conn)
    settings = TLSSettings(
        _compat.verify_mode_of(arguments["cert_reqs"]),
        identity=_identity_in(arguments),
        versions=tuple(map(arguments.get, _compat.VERSION_ARGUMENTS)),
    )
    file = arguments["ca_certs"]
    directory = arguments["ca_cert_dir"]
    data = arguments["ca_cert_data"]
    if not any((file, directory, data)):
        return settings
    if data is not None and not environment.is_standard:
        raise Uncacheable("only the ssl module's ca_cert_data is cached", "Name a CA file.")
    paths = []
    if file is not None:
        _require_kind(file, is_directory=False)
        paths.append(file)
    if directory is not None:
        _require_kind(directory, is_directory=True)
        paths.append(directory)
    return settings._replace(ca_paths=tuple(paths), ca_data=data)


def _immutable_arguments(conn: HTTPSConnection) -> dict[str, Any]:
    """They go into the cache key. A password callback could give another answer next time."""
    arguments = _compat.tls_arguments(conn)
    del arguments["ssl_context"]
    for name, value in arguments.items():
        if name in _compat.PATH_ARGUMENTS and isinstance(value, (bytes, os.PathLike)):
            arguments[name] = os.fsdecode(value)
        elif not isinstance(value, (str, bytes, int, type(None))):
            raise Uncacheable(f"{name} is a {type(value).__name__}", "Pass text or bytes instead.")
    return arguments


def _identity_in(arguments: dict[str, Any]) -> Identity | None:
    if not arguments["cert_file"]:
        return None
    password = arguments["key_password"]
    if isinstance(password, str):
        password = password.encode()
    return Identity(arguments["cert_file"], arguments["key_file"], password)


def _require_kind(path: str, is_directory: bool) -> None:
    """OpenSSL refuses a directory as `ca_certs`, and finds nothing in a file as `ca_cert_dir`.

    We load a path as whatever it is, so without this check either mistake would gain trust.
    """
    if snapshot(path).is_directory != is_directory:
        raise ContextError("a CA file is named as a directory, or the other way round")


class Urllib3Builder(NamedTuple):
    """Makes contexts with urllib3's own function. It is the cache's Builder for requests."""

    environment: TLSEnvironment
    check_hostname: bool
    template: Template | None = None  # For a copy of requests' global context.

    @property
    def context_class(self) -> type:
        if self.template is not None:
            return self.template.context_class
        return self.environment.context_class

    def build(self, settings: TLSSettings, files: Files, may_repair: bool) -> BuiltContext:
        context = self._new_context(settings)
        frozen.record_writes(context, self.environment.alpn)
        built = fill(TrustStore(context, is_for_cache=True), settings, files, may_repair)
        context.check_hostname = self.check_hostname
        frozen.freeze(context, settings.hashed(files))
        return built

    def is_current(self) -> bool:
        """The ALPN list aside, which `build` sets itself."""
        now = _compat.current_environment()
        return self.environment == now._replace(alpn=self.environment.alpn)

    def build_uncached(
        self, settings: TLSSettings, *, may_look_up: bool, may_repair: bool
    ) -> BuiltContext:
        """A context for one user alone. Only one for a single connection `may_look_up` CAs."""
        context = self._new_context(settings)
        context.set_alpn_protocols(self.environment.alpn)
        store = TrustStore(context, may_look_up=may_look_up)
        built = fill(store, settings, _files_for_one_user(settings), may_repair)
        context.check_hostname = self.check_hostname
        has_loaded_no_bundle = may_look_up and settings.has_nothing_to_save()
        events.cas_loaded(built.cas, is_made=settings.has_cas and not has_loaded_no_bundle)
        return built

    def _new_context(self, settings: TLSSettings) -> ssl.SSLContext:
        try:
            if self.template is not None:
                return self.template.new_context()
            return _compat.create_context(settings.verify_mode, settings.versions)
        except (ssl.SSLError, TypeError) as error:
            reason = f"urllib3 did not make a context: {error}"
            raise Uncacheable(reason, "Check the TLS versions and ciphers.") from error
        except OSError as error:
            raise_unless_about_a_file(error)
            raise Uncacheable(
                "SSLKEYLOGFILE cannot be written", "Name a file that can be written, or unset it."
            ) from error


def _files_for_one_user(settings: TLSSettings) -> Files:
    """OpenSSL itself loads the system store into a context that is not cached."""
    return settings._replace(system_store=()).snapshots()


def builder_for(environment: TLSEnvironment, verify_mode: int, owner: object) -> Urllib3Builder:
    """Decides whether OpenSSL checks the host name, just as urllib3 would for its own context.

    It is off where urllib3 checks a name or a pin itself, after the handshake. `owner` is the
    connection or the ProxyConfig, which may ask for that.
    """
    if verify_mode != ssl.CERT_REQUIRED or _compat.checks_name_itself(owner):
        return Urllib3Builder(environment, check_hostname=False)
    return Urllib3Builder(environment, check_hostname=environment.lets_openssl_check_names)


def stock_environment() -> TLSEnvironment:
    """How urllib3 makes a context now. Raises if it does so in a way that we do not know."""
    environment = _compat.current_environment()
    unsupported = _compat.why_unsupported()
    if unsupported is not None:
        raise unsupported
    if not environment.has_stock_functions:
        reason = "another library has replaced urllib3's TLS functions"
        raise Uncacheable(reason, is_process_wide=True)
    return environment


def require_safe_to_cache(context_class: type) -> None:
    """Raise unless this class of contexts is known to be safe for many threads to use.

    truststore's, for one, turns its own checks off during each handshake, and can stay so if two
    threads use it at once.
    """
    if not _compat.is_safe_to_cache(context_class):
        module = context_class.__module__
        reason = f"{module} has replaced SSLContext with a class that is unsafe to share"
        raise SingleUseOnly(reason, is_process_wide=True)
