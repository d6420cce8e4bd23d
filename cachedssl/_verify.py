"""What cachedssl does in place of HTTPAdapter.cert_verify, and after HTTPAdapter.close.

An adapter that leaves TLS to `verify` and `cert` gets isolation, rotation, repair and the options.
Any other keeps stock's cert_verify and pooling. Both are cached, because that happens in `connect`.
"""

from __future__ import annotations

from typing import Any, Callable

from . import _compat, _events, _pools
from ._client_cert import ClientCert
from ._errors import MissingFile
from ._options import Options
from ._request import RequestTLS

_LEAVE_TLS_ALONE = "Only an adapter that leaves TLS to verify= and cert= can share."


def cert_verify(
    adapter: Any,
    options: Options,
    why_not: str | None,
    stock: Callable[..., None],
    pool: Any,
    url: str,
    verify: Any,
    cert: Any,
) -> None:
    if url[:5].lower() != "https":
        return stock(pool, url, verify, None if isinstance(cert, ClientCert) else cert)
    is_first_use = "_cachedssl_last" not in getattr(pool, "__dict__", ())
    if is_first_use and (unsupported := _compat.why_unsupported()):
        raise_if_lost(options, cert, str(unsupported))
        _events.count_uncached(unsupported, type(adapter), getattr(pool, "host", ""))
        return stock(pool, url, verify, cert)
    if reason := why_not or _why_pool_manages_tls(pool, verify, cert):
        raise_if_lost(options, cert, reason)
        if options.share_connections:
            _events.count_unshared(
                reason, _LEAVE_TLS_ALONE, type(adapter), getattr(pool, "host", "")
            )
        return stock(pool, url, verify, cert)
    request = pool.__dict__.get("_cachedssl_last")
    if not (request and request.is_repeated_by(adapter, options, verify, cert, pool)):
        try:
            request = RequestTLS(adapter, options, verify, cert, pool)
        except MissingFile as error:
            raise OSError(str(error)) from None
        if _keeps_other_cas(pool, request):
            reason = "the adapter sets ca_certs or ca_cert_dir"
            return cert_verify(adapter, options, reason, stock, pool, url, verify, cert)
        _pools.adopt(pool, _pool_kind(options))
    _pools.note(pool, request)


def why_adapter_manages_tls(adapter: Any, ours: str, stock: object) -> str | None:
    """`ours` is the module whose cert_verify must come first, and `stock` is the next in line."""
    name = _compat.pool_getter()
    if _compat.module_of(adapter.cert_verify) != ours or not _compat.is_stock(
        stock, "requests.adapters"
    ):
        name = "cert_verify"
    elif _compat.module_of(getattr(adapter, name, None)) == "requests.adapters":
        return None
    return f"{type(adapter).__name__} has its own {name}"


def raise_if_lost(options: Options, cert: object, reason: str) -> None:
    if lost := options.must_apply(cert):
        raise _compat.requests_ssl_error(f"cachedssl cannot apply {lost} here: {reason}.")


def close_idle_connections(adapter: Any) -> None:
    """urllib3 2 leaves a Session's sockets to the garbage collector."""
    proxies = getattr(adapter, "proxy_manager", {})
    for manager in (getattr(adapter, "poolmanager", None), *proxies.values()):
        pools = getattr(manager, "pools", {})
        for key in pools.keys():  # noqa: SIM118  urllib3's container refuses iteration.
            if isinstance(pool := pools.get(key), _pools.Pool):
                _pools.close_idle(pool)


def _why_pool_manages_tls(pool: Any, verify: object, cert: object) -> str | None:
    cls = _compat.original_class(pool)
    attributes = getattr(pool, "__dict__", {})
    if not _compat.is_stock_pool(cls) or "conn_kw" not in attributes:
        return f"the pool is a {cls.__module__}.{cls.__name__}"
    arguments = attributes["conn_kw"]
    for name in _compat.ADAPTER_ARGUMENTS:
        value = attributes.get(name, arguments.get(name))
        if value is not None and value is not _compat.preloaded_context(verify):
            return f"the adapter sets {name}"
    config = arguments.get("proxy_config")
    if config and any(value is not None for value in (config[0], config[1] or None, *config[2:])):
        return "the adapter sets TLS options for the proxy"
    if attributes.get("cert_file") and not cert:  # Stock's cert_verify would leave it in effect.
        return "the adapter sets cert_file"
    return None


def _keeps_other_cas(pool: Any, request: RequestTLS) -> bool:
    """Stock's cert_verify writes ca_certs or ca_cert_dir, and the other one stays in effect."""
    return bool(request.settings.ca_paths) and any(
        vars(pool).get(name) and (request.preloaded or not request.arguments[name])
        for name in ("ca_certs", "ca_cert_dir")
    )


def _pool_kind(options: Options) -> type[_pools.Pool]:
    if not options.share_connections:
        return _pools.Pool
    from ._sharing.pool import SharingPool

    return SharingPool
