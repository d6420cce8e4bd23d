"""What cachedssl does in place of HTTPAdapter.cert_verify.

An adapter that leaves TLS to `verify` and `cert` gets isolation, rotation, repair and the options.
Any other keeps stock's cert_verify and pooling. Both are cached, because that happens in `connect`.
"""

from __future__ import annotations

from typing import Any, Callable

from . import _compat, _events, _pools
from ._client_cert import ClientCert
from ._errors import MissingFile
from ._options import Options
from ._request import RequestTLS, current_request

_LEAVE_TLS_ALONE = "Only an adapter that leaves TLS to verify= and cert= can share."


def cert_verify(
    adapter: Any,
    options: Options,
    ours: str,
    stock: Callable[..., None],
    pool: Any,
    url: str,
    verify: Any,
    cert: Any,
) -> None:
    if url[:5].lower() != "https":
        return stock(pool, url, verify, None if isinstance(cert, ClientCert) else cert)
    last = getattr(pool, "_cachedssl_last", None)
    reason: object = None
    # A setting that reaches the pool after this first look is on its new connections, and obeyed.
    if last is None or not _compat.is_stock(stock, "requests.adapters"):
        if unsupported := _compat.why_unsupported():
            _events.count_uncached(unsupported, type(adapter), getattr(pool, "host", ""))
        reason = unsupported or why_adapter_manages_tls(adapter, ours, stock)
        reason = reason or _why_pool_manages_tls(pool, verify)
    if reason is None:
        try:
            request = current_request(last, adapter, options, verify, cert, pool)
        except MissingFile as error:
            if verify is not True or _compat.default_bundle():
                raise OSError(str(error)) from None
            reason = "requests has no DEFAULT_CA_BUNDLE_PATH"
        else:
            if request is last or not (name := _file_left_in_effect(pool, request)):
                return _pools.note(pool, request, adapter)
            reason = f"the adapter sets {name}"
    raise_if_lost(options, cert, str(reason))
    if options.share_connections:
        host = getattr(pool, "host", "")
        _events.count_unshared(str(reason), _LEAVE_TLS_ALONE, type(adapter), host)
    stock(pool, url, verify, cert)


def why_adapter_manages_tls(adapter: Any, ours: str, stock: object) -> str | None:
    """`ours` is the module whose cert_verify must come first, and `stock` is the next in line."""
    name, is_first = _compat.pool_getter(), _compat.module_of(adapter.cert_verify) == ours
    if not (is_first and _compat.is_stock(stock, "requests.adapters")):
        name = "cert_verify"
    elif _compat.module_of(getattr(adapter, name, None)) == "requests.adapters":
        return None
    return f"{type(adapter).__name__} has its own {name}"


def raise_if_lost(options: Options, cert: object, reason: str) -> None:
    if lost := options.must_apply(cert):
        raise _compat.requests_ssl_error(f"cachedssl cannot apply {lost} here: {reason}.")


def _why_pool_manages_tls(pool: Any, verify: object) -> str | None:
    cls = _compat.original_class(pool)
    if (cls.__module__, cls.__name__) not in _compat.STOCK_POOLS or not hasattr(pool, "conn_kw"):
        return f"the pool is a {cls.__module__}.{cls.__name__}"
    for name in _compat.ADAPTER_ARGUMENTS:
        value = pool.conn_kw.get(name, getattr(pool, name, None))
        if value is not None and value is not _compat.preloaded_context(verify):
            return f"the adapter sets {name}"
    config = pool.conn_kw.get("proxy_config")
    if config and any(value is not None for value in (config[0], config[1] or None, *config[2:])):
        return "the adapter sets TLS options for the proxy"
    return None


def _file_left_in_effect(pool: Any, request: RequestTLS) -> str | None:
    """A file that is set on the pool, and that stock's cert_verify would not write over."""
    for name in ("cert_file", "ca_certs", "ca_cert_dir")[: 3 if request.settings.ca_paths else 1]:
        is_written = request.arguments[name] and not (request.preloaded and name != "cert_file")
        if vars(pool).get(name) and not is_written:
            return name
    return None
