"""The mechanism: sends each request down the lane for its trust and identity.

`HTTPAdapter.send` gets a pool and then calls `cert_verify` on it. Before requests 2.32 only the
second call knows `verify` and `cert`. So the first returns a Route, and the second aims it.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from typing import Any, NoReturn

import urllib3.exceptions
from requests.adapters import HTTPAdapter
from requests.exceptions import SSLError

from . import _allowlist, _bundle, _compat, _files, _idle
from ._context import Spec
from ._errors import MissingFile, Refused, Uncacheable
from ._log import log_once
from ._options import Options
from ._pools import Lane, Lanes
from ._sharing import SharingLane


class Route:
    """One request's view of a pool. Until it is aimed elsewhere, it acts as the stock pool."""

    _stock: Any
    _target: Any

    def __init__(self, stock: object) -> None:
        vars(self).update(_stock=stock, _target=stock)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._stock, name, value)  # Where the next request's allow-list will see it.
        setattr(self._target, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._stock)

    def __repr__(self) -> str:
        return repr(self._target)


class _DeadEnd:
    """Raises where `send` turns urllib3's errors into requests' own, with the request attached."""

    def __init__(self, error: Refused) -> None:
        self._message, self._cause = str(error), error.__cause__

    def __getattr__(self, name: str) -> NoReturn:
        raise urllib3.exceptions.SSLError(self._message) from self._cause


def after_pool_getter(adapter: HTTPAdapter, pool: Any) -> Any:
    if type(pool) is Route or not _allowlist.is_stock_pool_class(pool):
        return pool
    return pool if _allowlist.foreign_adapter(adapter) else Route(pool)


def instead_of_cert_verify(
    stock_cert_verify: Callable[..., None],
    adapter: HTTPAdapter,
    options: Options,
    conn: Any,
    url: str,
    verify: Any,
    cert: Any,
) -> None:
    is_route = type(conn) is Route
    pool = conn._stock if is_route else conn
    if url.lower().startswith("https"):
        if is_route:
            spec, preloaded = options.spec(verify, cert), _compat.preloaded_context(verify)
            reason = _allowlist.foreign_pool(pool, spec, preloaded)
            if not reason:
                vars(conn)["_target"] = _target(adapter, options, pool, spec, preloaded)
                return
        else:
            reason = (
                _allowlist.foreign_adapter(adapter)
                or f"the pool is a {type(pool).__module__}.{type(pool).__name__}"
            )
        step_aside(options, reason)
    stock_cert_verify(conn, url, verify, cert)


def step_aside(options: Options, reason: str, level: int = logging.INFO) -> None:
    if options.changes_tls:
        raise SSLError(f"cachedssl cannot apply extra_ca= or configure= here: {reason}.")
    log_once(level, f"Not caching: {reason}.")


def _target(
    adapter: HTTPAdapter, options: Options, pool: Any, spec: Spec, preloaded: Any
) -> object:
    lanes = Lanes.of(pool)
    try:
        if reason := _allowlist.foreign_stack(spec, preloaded):
            step_aside(options, reason, logging.WARNING)
        elif not options.changes_tls and (reason := _allowlist.foreign_connections(pool)):
            step_aside(options, reason)
        else:
            try:
                return _cached_lane(adapter, options, lanes, pool, spec)
            except Uncacheable as error:
                step_aside(options, str(error))
        return _uncached_lane(lanes, pool, spec, preloaded)
    except MissingFile as error:
        raise OSError(str(error)) from None
    except Refused as error:
        return _DeadEnd(error)


def _cached_lane(
    adapter: HTTPAdapter, options: Options, lanes: Lanes, pool: Any, spec: Spec
) -> Lane:
    context = options.cache._get(spec)
    proxy_context = None
    if pool.conn_kw.get("proxy_config") and pool.proxy.scheme == "https":
        proxy_context = options.cache._get(spec._replace(cert=None, key=None, configure=None))
    shares = (
        options.share_connections
        and _allowlist.has_default_pooling(adapter, pool)
        and not _allowlist.foreign_connections(pool)
    )

    def make() -> Any:
        lane = lanes.copy(pool, SharingLane, _idle.MAX_IDLE) if shares else lanes.copy(pool, Lane)
        lane.cert_reqs = _cert_reqs(spec)
        lane.conn_kw["ssl_context"] = context
        if proxy_context:
            leg = _compat.for_proxy_leg(proxy_context, pool.proxy.host)
            lane.proxy_config = pool.conn_kw["proxy_config"]._replace(ssl_context=leg)
            lane.conn_kw["proxy_config"] = lane.proxy_config
        if shares:
            lane.share(spec, options.idle_timeout)
        return lane

    version = (context, proxy_context, shares and options.idle_timeout, os.getpid())
    return lanes.get(spec, version, make)


def _uncached_lane(lanes: Lanes, pool: Any, spec: Spec, preloaded: object) -> Lane:
    """urllib3 loads the files for each connection, but trusts and identities still stay apart."""
    spec.require_files()
    key = spec.key or spec.cert
    if key and os.path.isfile(key):
        _bundle.refuse_if_encrypted(_files.snapshot(key))
    # truststore swaps requests' global context for one that trusts the system store alone.
    uses_bundle = spec.trust and (not preloaded or _allowlist.is_shareable(type(preloaded)))
    attribute = uses_bundle and ("ca_cert_dir" if os.path.isdir(spec.trust[0]) else "ca_certs")

    def make() -> Any:
        lane = lanes.copy(pool, Lane)
        lane.conn_kw.pop("ssl_context", None)  # urllib3 would load the identity into it.
        lane.cert_reqs, lane.cert_file, lane.key_file = _cert_reqs(spec), spec.cert, spec.key
        if attribute:
            setattr(lane, attribute, spec.trust[0])
        return lane

    signatures = [_files.signature(path) for path, _ in spec.paths()]
    return lanes.get(spec, (signatures, attribute, pool.ConnectionCls, os.getpid()), make)


def _cert_reqs(spec: Spec) -> str:
    return "CERT_REQUIRED" if spec.trust else "CERT_NONE"
