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

from . import _allowlist, _bundle, _compat, _files
from ._context import Spec
from ._errors import MissingFile, Refused, Uncacheable
from ._log import log_once
from ._options import Options
from ._pools import CachedLane, Lane, Lanes, UncachedLane
from ._sharing import SharingLane


class Route:
    """One request's view of a pool. Until it is aimed elsewhere, it acts as the stock pool."""

    _stock: Any
    _target: Any

    def __init__(self, stock: object) -> None:
        self.__dict__["_stock"] = self.__dict__["_target"] = stock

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
    cls: type = type(pool)
    if cls is Route or _allowlist.foreign_pool_class(cls) or _allowlist.foreign_adapter(adapter):
        return pool
    return Route(pool)


def instead_of_cert_verify(
    stock_cert_verify: Callable[..., None],
    adapter: HTTPAdapter,
    options: Options,
    conn: Any,
    url: str,
    verify: Any,
    cert: Any,
) -> None:
    if url[:5].lower() == "https":
        cls: type = type(conn)
        if cls is not Route:
            reason = _allowlist.foreign_adapter(adapter) or _allowlist.foreign_pool_class(cls)
            step_aside(options, reason or "the pool did not come from the adapter")
        else:
            spec, preloaded = options.spec(verify, cert), _compat.preloaded_context(verify)
            if reason := _allowlist.foreign_pool(conn._stock, spec, preloaded):
                step_aside(options, reason)
            else:
                conn.__dict__["_target"] = _target(adapter, options, conn._stock, spec, preloaded)
                return
    stock_cert_verify(conn, url, verify, cert)


def step_aside(options: Options, reason: str, level: int = logging.INFO) -> None:
    if options.changes_tls:
        raise SSLError(f"cachedssl cannot apply extra_ca= or configure= here: {reason}.")
    log_once(level, f"Not caching: {reason}.")


def _target(
    adapter: HTTPAdapter, options: Options, pool: Any, spec: Spec, preloaded: object
) -> object:
    lanes = Lanes.of(pool)  # Before a load, during which urllib3 1.x may close the pool.
    try:
        patched = _allowlist.foreign_connections(pool)
        if reason := _allowlist.foreign_stack(spec.stack, preloaded):
            step_aside(options, reason, logging.WARNING)
        elif patched and not options.changes_tls:  # vcrpy's class can still honour the options.
            step_aside(options, patched)
        else:
            shares = options.share_connections and not patched
            shares = shares and _allowlist.has_default_pooling(adapter, pool)
            try:
                return _cached_lane(options, lanes, pool, spec, shares)
            except Uncacheable as error:
                step_aside(options, str(error))
        return _uncached_lane(lanes, pool, spec, preloaded)
    except MissingFile as error:
        raise OSError(str(error)) from None
    except Refused as error:
        return _DeadEnd(error)


def _cached_lane(options: Options, lanes: Lanes, pool: Any, spec: Spec, shares: bool) -> Lane:
    context = options.cache._get(spec)
    if shares:
        return lanes.get(pool, spec, SharingLane, context, options.idle_timeout)
    proxy_context = None
    if "proxy_config" in pool.conn_kw and pool.proxy.scheme == "https":
        proxy_context = options.cache._get(spec._replace(cert=None, key=None, configure=None))
    return lanes.get(pool, spec, CachedLane, context, proxy_context)


def _uncached_lane(lanes: Lanes, pool: Any, spec: Spec, preloaded: object) -> Lane:
    spec.require_files()
    key = spec.key or spec.cert
    if key and os.path.isfile(key):
        _bundle.refuse_if_encrypted(_files.snapshot(key))
    # truststore swaps requests' global context for one that trusts the system store alone.
    uses_bundle = spec.trust and (not preloaded or _allowlist.is_shareable(type(preloaded)))
    signatures = [_files.signature(path) for path, _ in spec.paths()]
    return lanes.get(pool, spec, UncachedLane, spec.trust[0] if uses_bundle else None, signatures)
