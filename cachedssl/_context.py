"""The public functions of the process-wide cache."""

from __future__ import annotations

import os
import ssl
from contextlib import contextmanager
from typing import Iterator

import requests

from . import _switch
from ._connection.choose import Urllib3Builder, builder_for, require_shareable, stock_environment
from ._diagnostics import events
from ._errors import ContextError, MissingFile, Uncacheable, Unshareable, replaced_by
from ._install import cache_in_force, close_shared_connections
from ._options import ExtraCA, Options, check_options
from ._request.verify import Cert, Verify, settings_for
from ._tls.cache import CacheInfo, ContextCache, default_cache
from ._tls.settings import Configure, TLSSettings


def cache_info() -> CacheInfo:
    """Hits, misses, maxsize and currsize, as functools has them."""
    return default_cache.cache_info()


def cache_clear() -> None:
    """Empty the process-wide cache, and close idle shared connections."""
    default_cache.cache_clear()
    close_shared_connections()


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
    """
    options = check_options(cache=cache, extra_ca=extra_ca, configure=configure)
    with _as_requests_raises():
        settings, for_adapter = _for_adapter(options, verify, cert)
        environment = for_adapter.environment
        if not environment.is_standard:
            raise replaced_by(environment.context_class)
        # Other clients leave names to OpenSSL, and httpx sets this ALPN list if urllib3 does not.
        for_caller = Urllib3Builder(
            environment._replace(alpn=environment.alpn or ("http/1.1",)),
            check_hostname=settings.verify_mode != ssl.CERT_NONE,
        )
        try:
            if for_caller != for_adapter and not settings.is_only_a_directory():
                options.cache._get(settings, for_adapter, may_repair=True)
            return options.cache._get(settings, for_caller, may_repair=True).built.context
        except Unshareable as reason:
            events.not_cached(reason, "get_context")
            return for_caller.build_uncached(settings, may_look_up=False).context


def warm_up(verify: Verify = True) -> None:
    """Load now what requests would load for `verify`, as before a fork. It makes no connection.

    With `other_clients`, also load the default CAs of each covered library that is imported.
    """
    if _switch.is_disabled():
        return
    cache = cache_in_force()
    with _as_requests_raises():
        try:
            settings, builder = _for_adapter(Options(cache), verify, None)
            require_shareable(builder.environment)
            if not settings.is_only_a_directory():  # Then there is nothing to load.
                cache._get(settings, builder, may_repair=builder.environment.is_standard)
        except Uncacheable as reason:
            events.not_cached(reason, "warm_up")
    if _switch.covers_other_clients:
        from . import _clients

        _clients.warm_up(verify)


def _for_adapter(
    options: Options, verify: Verify, cert: Cert
) -> tuple[TLSSettings, Urllib3Builder]:
    """What a connection of requests.get would ask the cache for."""
    if verify is True or verify is None:
        verify = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or True
    environment = stock_environment()
    settings = settings_for(options, verify, cert).with_system_store(environment.has_system_store)
    return settings, builder_for(environment, settings.verify_mode, owner=None)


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
