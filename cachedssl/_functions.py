"""The public functions of the process-wide cache."""

from __future__ import annotations

import os
import ssl
from collections.abc import Sequence

from requests.exceptions import SSLError

from . import _allowlist, _idle
from ._cache import CacheInfo, ContextCache, default_cache
from ._context import Configure
from ._errors import MissingFile, Refused, Uncacheable
from ._log import forget_logged
from ._options import ExtraCA, Path, check_options


def cache_info() -> CacheInfo:
    """Hits, misses, maxsize and currsize, as functools has them."""
    return default_cache.cache_info()


def cache_clear() -> None:
    """Empty the process-wide cache, and close idle shared connections."""
    default_cache.cache_clear()
    _idle.close()
    forget_logged()


def get_context(
    verify: bool | Path | None = True,
    cert: Path | Sequence[Path | None] | None = None,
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
    options = check_options(cache, extra_ca, configure)
    for_adapter = options.spec(verify, cert)
    # Other clients leave names to OpenSSL, and httpx offers this ALPN list whatever urllib3 does.
    stack = for_adapter.stack._replace(alpn=for_adapter.stack.alpn or ("http/1.1",))
    for_caller = for_adapter._replace(check_hostname=bool(verify), stack=stack)
    try:
        if reason := _allowlist.foreign_stack(for_adapter.stack):
            raise Uncacheable(reason)
        if for_caller != for_adapter:
            options.cache._get(for_adapter)
        return options.cache._get(for_caller)
    except MissingFile as error:
        raise OSError(str(error)) from None
    except Uncacheable as error:
        raise SSLError(f"cachedssl has no context to share: {error}.") from None
    except Refused as error:
        raise SSLError(str(error)) from error.__cause__
