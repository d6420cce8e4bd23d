"""The adapter and the Session."""

from __future__ import annotations

from typing import Any

import requests
from requests.adapters import DEFAULT_POOLBLOCK, DEFAULT_POOLSIZE, DEFAULT_RETRIES, HTTPAdapter
from urllib3 import Retry

from . import _allowlist, _compat, _routing
from ._cache import ContextCache
from ._context import Configure
from ._options import IDLE_SECONDS, ExtraCA, Options, check_options


class CachedSSLAdapter(HTTPAdapter):
    """An HTTPAdapter that loads each CA bundle once. It takes all of HTTPAdapter's arguments.

    :param cache: Where contexts are kept. The default is process-wide.
    :param extra_ca: CAs to trust beside `verify`: a path, PEM text, PEM or DER bytes, or a list.
    :param configure: Called with each new origin context before it is frozen. Its identity is part
        of the cache key, so define it once. It may not change verify_mode or check_hostname.
    :param share_connections: Lend keep-alive connections to every other Session that opted in.
    :param idle_timeout: Seconds after which an unused shared connection is closed.
    """

    __module__ = "cachedssl"  # Pickles name the public path.
    _cachedssl_options = Options()

    def __init__(
        self,
        pool_connections: int = DEFAULT_POOLSIZE,
        pool_maxsize: int = DEFAULT_POOLSIZE,
        max_retries: Retry | int | None = DEFAULT_RETRIES,
        pool_block: bool = DEFAULT_POOLBLOCK,
        *,
        cache: ContextCache | None = None,
        extra_ca: ExtraCA | None = None,
        configure: Configure | None = None,
        share_connections: bool = False,
        idle_timeout: float = IDLE_SECONDS,
        **kwargs: Any,
    ) -> None:
        self._cachedssl_options = check_options(
            cache, extra_ca, configure, share_connections, idle_timeout
        )
        kwargs.update(
            pool_connections=pool_connections,
            pool_maxsize=pool_maxsize,
            max_retries=max_retries,
            pool_block=pool_block,
        )
        super().__init__(**kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "cachedssl": self._cachedssl_options.as_arguments()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        self._cachedssl_options = check_options(**state.pop("cachedssl", {}))
        super().__setstate__(state)

    def send(
        self, request: requests.PreparedRequest, *args: Any, **kwargs: Any
    ) -> requests.Response:
        # A subclass may never call our cert_verify, and its options must not vanish with it.
        options = self._cachedssl_options
        is_at_stake = options.changes_tls and str(request.url).lower().startswith("https")
        if is_at_stake and (reason := _allowlist.foreign_adapter(self)):
            _routing.step_aside(options, reason)
        return super().send(request, *args, **kwargs)

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        _routing.instead_of_cert_verify(
            super().cert_verify, self, self._cachedssl_options, conn, url, verify, cert
        )


def _get_pool(self: CachedSSLAdapter, *args: Any, **kwargs: Any) -> Any:
    get_stock_pool = getattr(super(CachedSSLAdapter, self), _compat.POOL_GETTER)
    return _routing.after_pool_getter(self, get_stock_pool(*args, **kwargs))


setattr(CachedSSLAdapter, _compat.POOL_GETTER, _get_pool)
_allowlist.hooks.update({_get_pool: None, CachedSSLAdapter.cert_verify: None})


class Session(requests.Session):
    """A requests.Session with a CachedSSLAdapter, given these options, mounted on https://."""

    __module__ = "cachedssl"

    def __init__(
        self,
        *,
        cache: ContextCache | None = None,
        extra_ca: ExtraCA | None = None,
        configure: Configure | None = None,
        share_connections: bool = False,
        idle_timeout: float = IDLE_SECONDS,
    ) -> None:
        super().__init__()
        adapter = CachedSSLAdapter(
            cache=cache,
            extra_ca=extra_ca,
            configure=configure,
            share_connections=share_connections,
            idle_timeout=idle_timeout,
        )
        self.mount("https://", adapter)
