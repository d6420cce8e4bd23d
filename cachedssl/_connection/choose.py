"""Which context does this connection get?

When `connect` starts, every TLS argument is an attribute of the connection, whoever set it.
"""

from __future__ import annotations

import ssl

from .. import _compat
from .._compat import HTTPSConnection, TLSEnvironment
from .._errors import REMOVE_THE_PATCH, Uncacheable, Unshareable
from .._mixins import original_class
from .._reporting import events
from .._tls.cache import ContextCache, Lookup
from .._tls.settings import TLSSettings
from . import stand_ins
from .arguments import read_settings, require_known, with_system_store
from .builder import builder_for, require_shareable, require_ssl_context, require_stock_urllib3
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
    require_known(conn)
    chooser = _Chooser(conn, info.cache or cache, environment)
    if info.request is not None and info.request.matches(conn):
        return chooser.for_request(info.request)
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
            require_ssl_context(self._environment)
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
            overrides = self._load(read_settings(conn, self._environment), conn)
        else:
            overrides = ConnectOverrides(self._environment, stand_ins.for_owner(conn.ssl_context))
            events.context_supplied(conn.ssl_context, original_class(conn))
        if _compat.has_tls_to_proxy(conn) and _compat.has_known_proxy_check(conn):
            overrides.proxy = self._for_proxy(read_settings(conn, self._environment))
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
