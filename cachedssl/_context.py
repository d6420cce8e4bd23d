"""The public functions of the process-wide cache."""

from __future__ import annotations

import os
import ssl
from contextlib import contextmanager
from typing import Iterator

import requests

from . import _compat, _switch
from ._compat import TLSEnvironment
from ._connection.choose import (
    Urllib3Builder,
    builder_for,
    require_safe_to_cache,
    stock_environment,
)
from ._diagnostics import events
from ._errors import ContextError, MissingFile, SingleUseOnly, Uncacheable, replaced_by
from ._install import cache_in_force, close_shared_connections
from ._options import ExtraCA, Options, check_options
from ._request.verify import Cert, Verify, settings_for, with_pool_default
from ._tls import frozen
from ._tls.cache import CacheInfo, ContextCache, default_cache
from ._tls.settings import Configure, TLSSettings


def cache_info() -> CacheInfo:
    """Hits, misses, maxsize and currsize, as functools has them.

    Example::

        print(cachedssl.cache_info().misses)
    """
    return default_cache.cache_info()


def cache_clear() -> None:
    """Empty the process-wide cache, and close its idle shared connections.

    Example::

        cachedssl.cache_clear()  # The next request loads its CAs again.
    """
    generation = default_cache._tables.generation
    default_cache.cache_clear()
    close_shared_connections(generation)


def get_context(
    verify: Verify = True,
    cert: Cert = None,
    *,
    cache: ContextCache | None = None,
    extra_ca: ExtraCA | None = None,
    configure: Configure | None = None,
) -> ssl.SSLContext:
    """The shared, read-only context for these arguments, which mean what they do to requests.get.

    It checks host names unless `verify` is false. Call again to see rotated files.

    Example::

        urllib.request.urlopen(url, context=cachedssl.get_context("ca.pem"))
    """
    options = check_options(cache=cache, extra_ca=extra_ca, configure=configure)
    with _as_requests_raises():
        settings, environment = _inputs(options, verify, cert)
        if not environment.is_standard:
            raise replaced_by(environment.context_class)
        # Other clients leave names to OpenSSL, and httpx sets this ALPN list if urllib3 does not.
        if not environment.alpn:
            environment = environment._replace(alpn=("http/1.1",))
        builder = Urllib3Builder(environment, check_hostname=settings.verify_mode != ssl.CERT_NONE)
        try:
            lookup = options.cache._get(settings, builder, may_repair=True, may_wait=True)
        except SingleUseOnly as reason:
            events.not_cached(reason, "get_context")
            return builder.build_uncached(settings, may_look_up=False, may_repair=True).context
    context = lookup.built.context
    frozen.pass_over(context, _compat.default_ca_certs())
    return context


def warm_up(verify: Verify = True) -> None:
    """Load now what requests would load for `verify`, as before a fork. It makes no connection.

    With `other_clients`, also load the default CAs of each covered library that is imported.

    Example::

        cachedssl.warm_up("ca.pem")
    """
    if _switch.is_disabled():
        return
    cache = cache_in_force()
    with _as_requests_raises():
        try:
            _load_as_a_request_would(cache, verify)
        except Uncacheable as reason:
            events.not_cached(reason, "warm_up")
    if _switch.covers_other_clients:
        from . import _clients

        _clients.warm_up(verify)


def _load_as_a_request_would(cache: ContextCache, verify: Verify) -> None:
    settings, environment = _inputs(Options(cache), verify, None)
    require_safe_to_cache(environment.context_class)
    settings = _as_in_a_pool(settings, verify)
    if settings.has_nothing_to_save():
        return
    builder = builder_for(environment, settings.verify_mode, owner=None)
    # Under another TLS library, such as pyOpenSSL, a request leaves a bad file to stock.
    is_standard = environment.is_standard
    cache._get(settings, builder, may_repair=is_standard, may_wait=is_standard)


def _inputs(options: Options, verify: Verify, cert: Cert) -> tuple[TLSSettings, TLSEnvironment]:
    """What a connection of requests.get would ask the cache for."""
    environment = stock_environment()
    settings = settings_for(options, _resolved(verify), cert)
    return settings.with_system_store(environment.has_system_store), environment


def _as_in_a_pool(settings: TLSSettings, verify: Verify) -> TLSSettings:
    """A request may also trust urllib3's default `ca_certs`."""
    default = _compat.default_ca_certs()
    if default is None or not os.path.exists(default):
        return settings
    preloaded = _compat.preloaded_context(_resolved(verify))
    return with_pool_default(settings, settings.snapshots(), default, preloaded)


def _resolved(verify: Verify) -> Verify:
    """What a Session passes on to its adapter."""
    if verify is not True and verify is not None:
        return verify
    for variable in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        path = os.environ.get(variable)
        if path:
            return path
    return True


@contextmanager
def _as_requests_raises() -> Iterator[None]:
    try:
        yield
    except MissingFile as error:
        raise OSError(str(error)) from None
    except Uncacheable as error:
        if isinstance(error.__cause__, OSError):
            raise error.__cause__ from None
        raise requests.exceptions.SSLError(f"cachedssl has no context to share: {error}.") from None
    except ContextError as error:
        raise requests.exceptions.SSLError(str(error)) from error.__cause__
