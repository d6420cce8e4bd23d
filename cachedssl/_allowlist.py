"""Is TLS here what stock requests makes it? Each `foreign_` check returns why not, or None."""

from __future__ import annotations

import functools
import os
from operator import itemgetter
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from requests.adapters import DEFAULT_POOLSIZE, HTTPAdapter
from urllib3 import HTTPSConnectionPool

from . import _compat
from ._context import Spec
from ._pools import LANES

HOOKED_METHODS = (_compat.POOL_GETTER, "cert_verify")
# cachedssl's own versions of those methods, each with the function that it replaced, if any.
hooks: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

_POOL_CLASSES = (
    ("urllib3.connectionpool", "HTTPSConnectionPool"),
    ("urllib3.contrib.socks", "SOCKSHTTPSConnectionPool"),
)
_CONNECTION_MODULES = ("urllib3.connection", "urllib3.contrib.socks")
_CONTEXT_MODULES = ("ssl", "gevent.ssl", "gevent._ssl3")

# Pool attributes that say nothing about TLS, or that `foreign_pool` judges one by one. All others,
# known to us or not, must be None.
_FREE_ATTRIBUTES = {
    *("host", "port", "_tunnel_host", "_proxy_host", "headers", "timeout", "retries", "strict"),
    *("pool", "block", "num_connections", "num_requests", "proxy", "proxy_headers", LANES),
    *("conn_kw", "proxy_config", "cert_reqs", "ca_certs", "ca_cert_dir", "cert_file", "key_file"),
}
_PLAIN_POOL = dict.fromkeys(vars(HTTPSConnectionPool("localhost")))
_KNOWN_ATTRIBUTES = _FREE_ATTRIBUTES | _PLAIN_POOL.keys()
_fixed_values = itemgetter(*_PLAIN_POOL.keys() - _FREE_ATTRIBUTES)
_PLAIN_VALUES = _fixed_values(_PLAIN_POOL)

_SOCKET_ARGUMENTS = {"socket_options", "source_address", "proxy", "proxy_config", "_socks_options"}
_FREE_ARGUMENTS = {*_SOCKET_ARGUMENTS, "blocksize", "ssl_context"}


def is_hook(function: object) -> bool:
    return type(function) is FunctionType and function in hooks


def foreign_adapter(adapter: HTTPAdapter) -> str | None:
    """Every base counts, since an override can sit on either side of CachedSSLAdapter."""
    for owner in (adapter, *type(adapter).__mro__):
        members = owner.__dict__
        for name in HOOKED_METHODS:
            if name in members:
                # The type comes first, because a wrapt proxy equals the function that it wraps.
                method = members[name]
                if type(method) is not FunctionType or not _is_stock_method(method):
                    return f"{type(adapter).__name__} has its own {name}"
        if owner is HTTPAdapter:
            break
    return None


@functools.lru_cache(maxsize=16)
def foreign_pool_class(cls: type) -> str | None:
    if _compat.URLLIB3_FUTURE:
        return "urllib3 has been replaced by urllib3.future"
    if (cls.__module__, cls.__name__) not in _POOL_CLASSES:
        return f"the pool is a {cls.__module__}.{cls.__name__}"
    return None


def foreign_pool(pool: Any, spec: Spec, preloaded: object) -> str | None:
    """Judge the pool that stock would use, so that it does not matter who set an argument."""
    attributes, arguments = pool.__dict__, pool.conn_kw
    if not _KNOWN_ATTRIBUTES.issuperset(attributes) or _fixed_values(attributes) != _PLAIN_VALUES:
        names = attributes.keys() - _FREE_ATTRIBUTES
        return _sets(*(name for name in names if attributes[name] != _PLAIN_POOL.get(name, ...)))
    if arguments.get("ssl_context") is not preloaded:
        return _sets("ssl_context")
    for name in arguments:
        if name not in _FREE_ARGUMENTS and arguments[name] is not None:
            return _sets(name)
    if config := arguments.get("proxy_config"):
        others = config._replace(use_forwarding_for_https=None)
        if config.use_forwarding_for_https or any(value is not None for value in others):
            return _sets("TLS options for the proxy")
    # A file that is set on the pool stays in effect, unless stock cert_verify writes over it.
    if pool.cert_file and not spec.cert:
        return _sets("cert_file")
    file, directory = pool.ca_certs, pool.ca_cert_dir
    if spec.trust and (file or directory):
        bundle = spec.trust[0]
        is_same_kind = bundle in (file, directory) or os.path.isdir(bundle) == bool(directory)
        if preloaded or (file and directory) or not is_same_kind:
            return _sets("ca_certs or ca_cert_dir")
    return None


@functools.lru_cache(maxsize=16)
def foreign_stack(stack: _compat.Stack, preloaded: object = None) -> str | None:
    """pyOpenSSL's context raises on reuse, and truststore's rewrites itself in every handshake."""
    for cls in (stack.context_class, preloaded and type(preloaded)):
        if cls and not is_shareable(cls):
            return f"{cls.__module__} has replaced SSLContext with a class that is unsafe to share"
    if not stack.has_own_functions:
        return "another library has replaced urllib3's TLS functions"
    return None


def foreign_connections(pool: Any) -> str | None:
    module = pool.ConnectionCls.__module__
    if module not in _CONNECTION_MODULES:
        return f"{module} has replaced urllib3's connection class"
    return None


def is_shareable(context_class: object) -> bool:
    return isinstance(context_class, type) and context_class.__module__ in _CONTEXT_MODULES


def has_default_pooling(adapter: Any, pool: Any) -> bool:
    """No proxy, no socket options and no pool limits of the adapter's own."""
    return (
        _SOCKET_ARGUMENTS.isdisjoint(pool.conn_kw)
        and not (pool.proxy or pool.block)
        and getattr(pool.pool, "maxsize", None) == DEFAULT_POOLSIZE
        and getattr(adapter, "_pool_connections", None) == DEFAULT_POOLSIZE
    )


def _sets(*names: str) -> str:
    return f"the adapter sets {', '.join(sorted(names))}"


@functools.lru_cache(maxsize=16)
def _is_stock_method(function: FunctionType) -> bool:
    while is_hook(function):
        if (function := hooks[function]) is None:
            return True
    return _compat.is_defined_in(function, "requests.adapters")
