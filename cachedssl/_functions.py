"""The public functions of the process-wide cache."""

from __future__ import annotations

import os
import ssl
from typing import Sequence

from requests.exceptions import SSLError

from . import _compat, _events
from ._client_cert import ClientCert, Path
from ._errors import MissingFile, Refused, Uncacheable
from ._install import close_shared_connections
from ._options import ExtraCA, check_options
from ._tls.cache import CacheInfo, ContextCache, default_cache
from ._tls.settings import Configure


def cache_info() -> CacheInfo:
    """Hits, misses, maxsize and currsize, as functools has them."""
    return default_cache.cache_info()


def cache_clear() -> None:
    """Empty the process-wide cache, and close idle shared connections."""
    default_cache.cache_clear()
    close_shared_connections()
    _events.forget_logged()


def get_context(
    verify: bool | Path | None = True,
    cert: Path | Sequence[Path | None] | ClientCert | None = None,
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
    for_adapter = options.settings(verify, cert)
    environment = for_adapter.environment
    # Other clients leave names to OpenSSL, and httpx offers this ALPN list whatever urllib3 does.
    for_caller = for_adapter._replace(
        check_hostname=bool(verify),
        environment=environment._replace(alpn=environment.alpn or ("http/1.1",)),
    )
    try:
        _compat.require_standard(environment)
        if for_caller != for_adapter:
            options.cache._get(for_adapter, may_repair=True)
        return options.cache._get(for_caller, may_repair=True)[0].context
    except MissingFile as error:
        raise OSError(str(error)) from None
    except Uncacheable as error:
        if isinstance(error.__cause__, OSError):
            raise error.__cause__ from None
        raise SSLError(f"cachedssl has no context to share: {error}.") from None
    except Refused as error:
        raise SSLError(str(error)) from error.__cause__
