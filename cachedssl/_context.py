"""The public functions of the process-wide cache."""

from __future__ import annotations

import os
import ssl

from requests.exceptions import SSLError

from . import _compat
from ._connection.choose import Urllib3Builder, builder_for, require_stock_urllib3
from ._errors import ContextError, MissingFile, Uncacheable, Unshareable, replaced_by
from ._install import close_shared_connections
from ._options import ExtraCA, check_options
from ._reporting import events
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
    if verify is True or verify is None:
        verify = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or True
    options = check_options(cache=cache, extra_ca=extra_ca, configure=configure)
    try:
        return _context_for(settings_for(options, verify, cert), options.cache)
    except MissingFile as error:
        raise OSError(str(error)) from None
    except Uncacheable as error:
        if isinstance(error.__cause__, OSError):
            raise error.__cause__ from None
        raise SSLError(f"cachedssl has no context to share: {error}.") from None
    except ContextError as error:
        raise SSLError(str(error)) from error.__cause__


def _context_for(settings: TLSSettings, cache: ContextCache) -> ssl.SSLContext:
    environment = _compat.current_environment()
    require_stock_urllib3(environment)
    if not environment.is_standard:
        raise replaced_by(environment.context_class)
    for_adapter = builder_for(environment, settings.verify_mode, owner=None)
    # Other clients leave names to OpenSSL, and httpx offers this ALPN list whatever urllib3 does.
    for_caller = Urllib3Builder(
        environment._replace(alpn=environment.alpn or ("http/1.1",)),
        check_hostname=settings.verify_mode != ssl.CERT_NONE,
    )
    try:
        if for_caller != for_adapter:
            cache._get(settings, for_adapter, may_repair=True)
        return cache._get(settings, for_caller, may_repair=True).cached.context
    except Unshareable as reason:
        events.not_cached(reason, "get_context")
        return for_caller.build_uncached(settings)
