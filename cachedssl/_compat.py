"""Every difference between requests and urllib3 versions, and nothing else."""

from __future__ import annotations

import functools
import os
import ssl
from types import FunctionType
from typing import Any, NamedTuple

import requests.adapters
import urllib3

# These modules are read on every request, because programs patch them. Their names vary by version.
_adapters: Any = requests.adapters
_connection: Any = urllib3.connection
_ssl_util: Any = urllib3.util.ssl_

_VERSION: str = vars(urllib3)["__version__"]
URLLIB3_1 = _VERSION.startswith("1.")
# niquests installs this fork under urllib3's name. Its patch numbers start at 900.
URLLIB3_FUTURE = len(_VERSION.rpartition(".")[2]) == 3 and _VERSION.rpartition(".")[2].isdigit()

# The method that `send` gets its pool from: in 2.32.2 and later, in 2.32.0 and 2.32.1, and before.
POOL_GETTER = next(
    name
    for name in ("get_connection_with_tls_context", "_get_connection", "get_connection")
    if hasattr(requests.adapters.HTTPAdapter, name)
)

# Where this is false, urllib3 matches names itself and needs check_hostname off. 1.x sends no
# server name for an IP address, which check_hostname rejects.
OPENSSL_CHECKS_NAMES = not URLLIB3_1 and getattr(_ssl_util, "HAS_NEVER_CHECK_COMMON_NAME", True)


class Stack(NamedTuple):
    """The hidden inputs of the context that urllib3 would make now."""

    context_class: type
    has_own_functions: bool  # Nobody has replaced how it makes, loads and uses a context.
    alpn: tuple[str, ...]  # Empty before 1.26.
    ciphers: str | None  # 1.x only.
    key_log: str | None


def current_stack() -> Stack:
    names, key_log = _ssl_util.__dict__, os.environ.get("SSLKEYLOGFILE")
    return _stack(
        names["SSLContext"],
        getattr(_connection, "create_urllib3_context", None),
        getattr(_connection, "ssl_wrap_socket", None),
        tuple(names.get("ALPN_PROTOCOLS", ())),
        names.get("DEFAULT_CIPHERS"),
        key_log and os.path.abspath(os.path.expandvars(key_log)),
    )


@functools.lru_cache(maxsize=8, typed=True)  # A wrapt proxy equals the function that it wraps.
def _stack(context_class: Any, create: object, wrap: object, *rest: Any) -> Stack:
    are_own = all(is_defined_in(function, _ssl_util.__name__) for function in (create, wrap))
    return Stack(context_class, are_own, *rest)


def is_defined_in(function: object, module: str) -> bool:
    # A wrapper copies __module__ from what it wraps, but it cannot copy __globals__.
    return type(function) is FunctionType and function.__globals__.get("__name__") == module


def new_context(verify_mode: ssl.VerifyMode) -> ssl.SSLContext:
    context: ssl.SSLContext = _connection.create_urllib3_context(cert_reqs=verify_mode)
    return context


def default_bundle() -> str:
    path = _adapters.DEFAULT_CA_BUNDLE_PATH
    unzip = vars(_adapters).get("extract_zipped_paths")  # Up to 2.32.
    return str(unzip(path) if unzip and path else path)


def preloaded_context(verify: object) -> ssl.SSLContext | None:
    """The global context that requests 2.32.0 to 2.32.4 puts in the pool for `verify`."""
    return vars(_adapters).get("_preloaded_ssl_context") if verify is True else None


def for_proxy_leg(context: ssl.SSLContext, host: str) -> object:
    """`context`, in a form that has the proxy's name checked."""
    if URLLIB3_1 and context.verify_mode != ssl.CERT_NONE:
        return _NameCheckingContext(context, host.strip("[]"))
    return context


class _NameCheckingContext(NamedTuple):
    """urllib3 1.26 checks a proxy's name only if it made the context itself."""

    context: ssl.SSLContext
    host: str

    def wrap_socket(self, sock: Any, server_hostname: str | None = None) -> ssl.SSLSocket:
        wrapped = self.context.wrap_socket(sock, server_hostname=server_hostname)
        try:
            _connection._match_hostname(wrapped.getpeercert(), self.host)
        except BaseException:
            wrapped.close()
            raise
        return wrapped


def reset_timeout(connection: Any, seconds: float | None) -> None:
    """urllib3 1.x sends on a reused socket under the last request's read timeout."""
    if URLLIB3_1 and connection.sock:
        connection.sock.settimeout(seconds)
