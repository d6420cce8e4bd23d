"""Is TLS here what stock requests makes it? Each check returns why not, or None."""

from __future__ import annotations

import os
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

_POOL_CLASSES = {
    ("urllib3.connectionpool", "HTTPSConnectionPool"),
    ("urllib3.contrib.socks", "SOCKSHTTPSConnectionPool"),
}
_SHAREABLE_CONTEXT_MODULES = ("ssl", "gevent.ssl", "gevent._ssl3")

# Pool attributes that say nothing about TLS, or that `foreign_pool` judges one by one. All others,
# known to us or not, must be as in a pool that was made without arguments.
_FREE_ATTRIBUTES = {
    *("host", "port", "_tunnel_host", "_proxy_host", "headers", "timeout", "retries", "strict"),
    *("pool", "block", "num_connections", "num_requests", "proxy", "proxy_headers", LANES),
    *("conn_kw", "proxy_config", "cert_reqs", "ca_certs", "ca_cert_dir", "cert_file", "key_file"),
}
_FIXED_ATTRIBUTES = {
    name: value
    for name, value in vars(HTTPSConnectionPool("localhost")).items()
    if name not in _FREE_ATTRIBUTES
}
_KNOWN_ATTRIBUTES = {*_FREE_ATTRIBUTES, *_FIXED_ATTRIBUTES}
_SOCKET_ARGUMENTS = {"socket_options", "source_address", "proxy", "proxy_config", "_socks_options"}
_HARMLESS_ARGUMENTS = {*_SOCKET_ARGUMENTS, "blocksize"}


def is_hook(function: object) -> bool:
    return type(function) is FunctionType and function in hooks


def foreign_adapter(adapter: HTTPAdapter) -> str | None:
    """The whole MRO counts, since an override can sit on either side of CachedSSLAdapter."""
    for owner in (adapter, *type(adapter).__mro__):
        members = vars(owner)
        for name in HOOKED_METHODS:
            if name in members and not _is_stock_method(members[name]):
                return f"{type(adapter).__name__} has its own {name}"
    return None


def is_stock_pool_class(pool: object) -> bool:
    cls = type(pool)
    return (cls.__module__, cls.__name__) in _POOL_CLASSES and not _compat.URLLIB3_FUTURE


def foreign_pool(pool: Any, spec: Spec, preloaded: object) -> str | None:
    """Judge the pool that stock would use, so that it does not matter who set an argument."""
    attributes = vars(pool)
    if not (
        attributes.keys() <= _KNOWN_ATTRIBUTES and _FIXED_ATTRIBUTES.items() <= attributes.items()
    ):
        names = attributes.keys() - _FREE_ATTRIBUTES
        return _sets(*(n for n in names if attributes[n] != _FIXED_ATTRIBUTES.get(n, ...)))
    if pool.conn_kw.get("ssl_context") is not preloaded:
        return _sets("ssl_context")
    for name, value in pool.conn_kw.items():
        if name not in _HARMLESS_ARGUMENTS and name != "ssl_context" and value is not None:
            return _sets(name)
    if config := pool.conn_kw.get("proxy_config"):
        if any(value is not None for value in config._replace(use_forwarding_for_https=None)):
            return _sets("TLS options for the proxy")
        if config.use_forwarding_for_https:
            return _sets("use_forwarding_for_https")
    return _surviving_file(pool, spec, preloaded)


def foreign_stack(spec: Spec, preloaded: object = None) -> str | None:
    """pyOpenSSL's context raises on reuse, and truststore's rewrites itself in every handshake."""
    for cls in (spec.stack.context_class, preloaded and type(preloaded)):
        if cls and not is_shareable(cls):
            return f"{cls.__module__} has replaced SSLContext with a class that is unsafe to share"
    for function in _compat.tls_functions():
        if not _is_defined_in(function, "urllib3.util.ssl_"):
            return "another library has replaced urllib3's TLS functions"
    return None


def foreign_connections(pool: Any) -> str | None:
    module = pool.ConnectionCls.__module__
    if module in ("urllib3.connection", "urllib3.contrib.socks"):
        return None
    return f"{module} has replaced urllib3's connection class"


def is_shareable(context_class: object) -> bool:
    return (
        isinstance(context_class, type) and context_class.__module__ in _SHAREABLE_CONTEXT_MODULES
    )


def has_default_pooling(adapter: Any, pool: Any) -> bool:
    """No proxy, no socket options and no pool limits of the adapter's own."""
    return (
        _SOCKET_ARGUMENTS.isdisjoint(pool.conn_kw)
        and not (pool.proxy or pool.block)
        and pool.conn_kw.get("blocksize", 16384) == 16384
        and getattr(pool.pool, "maxsize", None) == DEFAULT_POOLSIZE
        and getattr(adapter, "_pool_connections", None) == DEFAULT_POOLSIZE
    )


def _surviving_file(pool: Any, spec: Spec, preloaded: object) -> str | None:
    """A file set on the pool stays in effect unless cert_verify writes over it."""
    if pool.cert_file and not spec.cert:
        return _sets("cert_file")
    if not spec.trust or not (pool.ca_certs or pool.ca_cert_dir):
        return None
    if preloaded or (pool.ca_certs and pool.ca_cert_dir):
        return _sets("ca_certs")
    if spec.trust[0] in (pool.ca_certs, pool.ca_cert_dir):
        return None
    is_overwritten = os.path.isdir(spec.trust[0]) == bool(pool.ca_cert_dir)
    return None if is_overwritten else _sets("ca_certs or ca_cert_dir")


def _sets(*names: str) -> str:
    return f"the adapter sets {', '.join(sorted(names))}"


def _is_stock_method(function: object) -> bool:
    if is_hook(function):
        return hooks[function] is None or _is_stock_method(hooks[function])
    return _is_defined_in(function, "requests.adapters")


def _is_defined_in(function: object, module: str) -> bool:
    # A wrapper copies __module__ from what it wraps, but it cannot copy __globals__.
    return type(function) is FunctionType and function.__globals__.get("__name__") == module
