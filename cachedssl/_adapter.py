"""The adapter and the Session."""

from __future__ import annotations

from typing import Any

import requests
from requests.adapters import DEFAULT_POOLBLOCK, DEFAULT_POOLSIZE, DEFAULT_RETRIES, HTTPAdapter
from urllib3 import HTTPSConnectionPool, PoolManager, Retry
from urllib3.exceptions import SSLError

from . import _compat, _pools, _queues, _verify
from ._options import IDLE_SECONDS, MAX_AGE_SECONDS, ExtraCA, Options, check_options
from ._tls.cache import ContextCache
from ._tls.settings import Configure


class CachedSSLAdapter(HTTPAdapter):
    """An HTTPAdapter that loads each CA bundle once. It takes all of HTTPAdapter's arguments.

    :param cache: Where contexts are kept. The default is process-wide.
    :param extra_ca: CAs to trust beside `verify`: a path, PEM text, PEM or DER bytes, or a list.
    :param configure: Called with each new origin context before it is frozen. Its identity is part
        of the cache key, so define it once. It may not change verify_mode or check_hostname.
    :param share_connections: Lend keep-alive connections to every other Session that opted in.
    :param idle_timeout: Seconds after which an unused shared connection is closed.
    :param share_tunnels: Also lend connections that go through a proxy.
    :param max_age: Seconds after which a connection is not lent again.
    """

    __module__ = "cachedssl"  # Pickles name the public path.
    _cachedssl_options = Options()
    _cachedssl_verifications = 0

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
        share_tunnels: bool = False,
        max_age: float = MAX_AGE_SECONDS,
        **kwargs: Any,
    ) -> None:
        self._cachedssl_options = check_options(
            cache, extra_ca, configure, share_connections, idle_timeout, share_tunnels, max_age
        )
        kwargs.update(
            pool_connections=pool_connections,
            pool_maxsize=pool_maxsize,
            max_retries=max_retries,
            pool_block=pool_block,
        )
        super().__init__(**kwargs)
        _adopt_manager(self, getattr(self, "poolmanager", None))

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "cachedssl": self._cachedssl_options.as_arguments()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        self._cachedssl_options = check_options(**state.pop("cachedssl", {}))
        super().__setstate__(state)
        _adopt_manager(self, getattr(self, "poolmanager", None))

    def proxy_manager_for(self, *args: Any, **kwargs: Any) -> Any:
        return _adopt_manager(self, super().proxy_manager_for(*args, **kwargs))

    def send(
        self, request: requests.PreparedRequest, *args: Any, **kwargs: Any
    ) -> requests.Response:
        options, cert = self._cachedssl_options, args[3] if len(args) > 3 else kwargs.get("cert")
        if not (options.must_apply(cert) and str(request.url).lower().startswith("https")):
            return super().send(request, *args, **kwargs)
        # A subclass or a later base may never call our cert_verify, and must not drop the options.
        if reason := _verify.why_adapter_manages_tls(self, __name__, super().cert_verify):
            _verify.raise_if_lost(options, cert, reason)
        verifications = self._cachedssl_verifications
        try:
            response = super().send(request, *args, **kwargs)
        except SSLError as error:  # Our pool has refused a `send` that does not translate it.
            raise requests.exceptions.SSLError(error, request=request) from error
        if verifications == self._cachedssl_verifications and _may_be_live(response):
            response.close()
            _verify.raise_if_lost(options, cert, f"{type(self).__name__} has its own send")
        return response

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        options, stock = self._cachedssl_options, super().cert_verify
        self._cachedssl_verifications += 1
        if not isinstance(conn, _pools.Pool):  # The adapter's own getter may have made it.
            _adopt_pool(options, conn)
        _verify.cert_verify(self, options, __name__, stock, conn, url, verify, cert)

    def close(self) -> None:
        _queues.close_idle_connections(self)
        super().close()


class _Manager:
    """Mixed into the adapter's pool managers, so that any subclass's pools are cached too."""

    _cachedssl_options: Options

    def _new_pool(self, *args: Any, **kwargs: Any) -> Any:
        pool = super()._new_pool(*args, **kwargs)  # type: ignore[misc]
        _adopt_pool(self._cachedssl_options, pool)
        if isinstance(pool, _pools.Pool):
            _queues.track(self, pool)
        return pool


def _adopt_manager(adapter: CachedSSLAdapter, manager: Any) -> Any:
    if isinstance(manager, PoolManager) and not isinstance(manager, _Manager):
        vars(manager)["_cachedssl_options"] = adapter._cachedssl_options
        _compat.mix_in(manager, _Manager)
    return manager


def _adopt_pool(options: Options, pool: Any) -> None:
    if isinstance(pool, HTTPSConnectionPool) and not _compat.why_unsupported():
        vars(pool)["_cachedssl_options"] = options
        _compat.mix_in(pool, _pools.Pool)


def _may_be_live(response: requests.Response) -> bool:
    """False for an answer from an HTTP cache, or from a mock that has replaced HTTPAdapter.send."""
    if getattr(response, "from_cache", False):
        return False
    is_mocked = _compat.module_of(HTTPAdapter.send) != "requests.adapters"
    return not is_mocked or getattr(response.raw, "_pool", None) is not None


class Session(requests.Session):
    """A requests.Session with a CachedSSLAdapter mounted. The keywords are the adapter's."""

    __module__ = "cachedssl"

    def __init__(
        self,
        *,
        pool_connections: int = DEFAULT_POOLSIZE,
        pool_maxsize: int = DEFAULT_POOLSIZE,
        max_retries: Retry | int | None = DEFAULT_RETRIES,
        pool_block: bool = DEFAULT_POOLBLOCK,
        cache: ContextCache | None = None,
        extra_ca: ExtraCA | None = None,
        configure: Configure | None = None,
        share_connections: bool = False,
        idle_timeout: float = IDLE_SECONDS,
        share_tunnels: bool = False,
        max_age: float = MAX_AGE_SECONDS,
    ) -> None:
        super().__init__()
        pooling = pool_connections, pool_maxsize, max_retries, pool_block
        adapter = CachedSSLAdapter(
            *pooling,
            cache=cache,
            extra_ca=extra_ca,
            configure=configure,
            share_connections=share_connections,
            idle_timeout=idle_timeout,
            share_tunnels=share_tunnels,
            max_age=max_age,
        )
        self.mount("https://", adapter)
        # Plain HTTP gets the pool sizes and retries too. Stock's adapter would refuse a ClientCert.
        self.mount("http://", CachedSSLAdapter(*pooling, cache=cache))
