"""Every private seam into requests and urllib3, and every difference between their versions.

Programs patch these modules at any time, so most of what follows is read at each use. requests
is never imported here: a program that uses urllib3 alone does not pay for it.
"""

from __future__ import annotations

import functools
import os
import sys
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import urllib3

from ._errors import REMOVE_THE_PATCH, Uncacheable

connection: Any = urllib3.connection
connectionpool: Any = urllib3.connectionpool
ssl_util: Any = urllib3.util.ssl_

_VERSION: list[str] = getattr(urllib3, "__version__", "").split(".")
URLLIB3_1 = _VERSION[0] == "1"
# niquests installs this fork under urllib3's name. Its patch numbers start at 900.
URLLIB3_FUTURE = len(_VERSION[-1]) == 3 and _VERSION[-1].isdigit()

# The class whose `connect` does the TLS. Mocks replace some of its names, and 1.25 has two classes.
CONNECTION: Any = next(
    (
        cls
        for module in (connectionpool, connection)
        for cls in map(vars(module).get, ("HTTPSConnection", "VerifiedHTTPSConnection"))
        if getattr(cls, "__module__", None) == connection.__name__ and "connect" in vars(cls)
    ),
    object,
)

# What cachedssl calls or overrides. Without any one of them, everything goes to stock.
_SEAMS = (
    (CONNECTION, ("connect",)),
    (connection, ("create_urllib3_context", "ssl_wrap_socket", "_match_hostname")),
    (ssl_util, ("SSLContext", "resolve_cert_reqs", "resolve_ssl_version")),
    (connectionpool, ("is_connection_dropped",)),
    (urllib3.HTTPSConnectionPool, ("_new_conn", "_get_conn", "_put_conn")),
    (urllib3.HTTPSConnectionPool, ("_make_request", "_prepare_proxy")),
)
# The functions through which `connect` makes, loads and uses a context. They must be urllib3's.
_FUNCTIONS = ("create_urllib3_context", "ssl_wrap_socket", "_ssl_wrap_socket_and_match_hostname")
# The globals that those functions read. They are part of the cache key.
_GLOBALS = (
    *("SSLContext", "IS_PYOPENSSL", "HAS_NEVER_CHECK_COMMON_NAME", "DEFAULT_CIPHERS"),
    *("OP_NO_SSLv2", "OP_NO_SSLv3", "OP_NO_COMPRESSION", "OP_NO_TICKET"),
    *("VERIFY_X509_PARTIAL_CHAIN", "VERIFY_X509_STRICT", "PROTOCOL_TLS", "PROTOCOL_TLS_CLIENT"),
)

# A connection's attributes: those that `verify` and `cert` set, the other ones that shape TLS,
# and those that do not.
PATH_ARGUMENTS = ("ca_certs", "ca_cert_dir", "cert_file", "key_file")
REQUEST_ARGUMENTS = ("cert_reqs", *PATH_ARGUMENTS)
ADAPTER_ARGUMENTS = (
    *("ca_cert_data", "key_password", "server_hostname", "assert_hostname", "assert_fingerprint"),
    *("ssl_context", "ssl_version", "ssl_minimum_version", "ssl_maximum_version"),
)
TLS_ARGUMENTS = (*REQUEST_ARGUMENTS, *ADAPTER_ARGUMENTS)
CONNECTION_ATTRIBUTES = {
    *(*TLS_ARGUMENTS, "proxy", "proxy_config"),
    *("host", "port", "timeout", "sock", "source_address", "socket_options", "blocksize"),
    *("is_verified", "proxy_is_verified", "tls_in_tls_required", "auto_open", "response_class"),
    *("debuglevel", "max_response_headers", "send"),
}

# The modules of context classes that are known to be safe to share. truststore's, for one, is
# not: it rewrites itself in every handshake. The first three get every feature.
_STANDARD_CONTEXTS = ("ssl", "gevent.ssl", "gevent._ssl3")
_SHAREABLE_CONTEXTS = (*_STANDARD_CONTEXTS, "eventlet.green.ssl", "urllib3.contrib.pyopenssl")

STOCK_POOLS = (
    ("urllib3.connectionpool", "HTTPSConnectionPool"),
    ("urllib3.contrib.socks", "SOCKSHTTPSConnectionPool"),
)

_UPGRADE = "Use a version that cachedssl's compatibility page lists."


class TLSEnvironment(NamedTuple):
    """The hidden inputs of the context that urllib3 would make now."""

    constants: tuple[Any, ...]  # The values of _GLOBALS.
    functions: tuple[Any, ...]  # The values of _FUNCTIONS.
    alpn: tuple[str, ...]  # Empty before 1.26.
    key_log: str | None
    has_stock_functions: bool
    is_standard: bool  # The ssl module does the TLS, through urllib3's own functions.
    lets_openssl_check_names: bool  # Otherwise urllib3 does it, and needs check_hostname off.
    has_system_store: bool

    @property
    def context_class(self) -> Any:
        return self.constants[0]

    def is_in_force(self) -> bool:
        """The ALPN list aside, which cachedssl sets on the context itself."""
        return self == current_environment()._replace(alpn=self.alpn)


def current_environment() -> TLSEnvironment:
    # A look-up that misses raises twice inside os.environ, which every request would pay for.
    variables = getattr(os.environ, "_data", None) if os.name == "posix" else None
    is_unset = variables is not None and b"SSLKEYLOGFILE" not in variables
    names, key_log = ssl_util.__dict__, None if is_unset else os.environ.get("SSLKEYLOGFILE")
    return _environment(
        tuple(map(names.get, _GLOBALS)),
        tuple(names.get("ALPN_PROTOCOLS", ())),
        key_log and os.path.abspath(os.path.expandvars(key_log)),
        *map(connection.__dict__.get, _FUNCTIONS),
    )


@functools.lru_cache(maxsize=8, typed=True)  # A wrapt proxy equals the function that it wraps.
def _environment(constants: Any, alpn: Any, key_log: Any, *functions: Any) -> TLSEnvironment:
    cls, is_pyopenssl, can_ignore_common_name = constants[:3]
    expected = [ssl_util.__name__, ssl_util.__name__, None if URLLIB3_1 else connection.__name__]
    are_stock = list(map(module_of, functions)) == expected
    return TLSEnvironment(
        constants,
        functions,
        alpn,
        key_log,
        has_stock_functions=are_stock,
        is_standard=are_stock and getattr(cls, "__module__", None) in _STANDARD_CONTEXTS,
        # 1.x sends no server name for an IP address, which check_hostname rejects.
        lets_openssl_check_names=bool(can_ignore_common_name and not (URLLIB3_1 or is_pyopenssl)),
        has_system_store=hasattr(cls, "load_default_certs"),
    )


def why_unsupported() -> Uncacheable | None:
    """Why cachedssl cannot work with this urllib3 at all."""
    if URLLIB3_FUTURE:
        return Uncacheable("urllib3 has been replaced by urllib3.future", "It has its own cache.")
    if _VERSION[0] not in ("1", "2"):
        return Uncacheable(f"urllib3 {_VERSION[0]} is not supported", _UPGRADE)
    for owner, names in _SEAMS:
        for name in names:
            if getattr(owner, name, None) is None:
                return Uncacheable(f"urllib3 has no {name}", _UPGRADE, is_process_wide=True)
    return None


def require_shareable(environment: TLSEnvironment) -> None:
    """Raise unless a context that urllib3 makes now can be shared."""
    if unsupported := why_unsupported():
        raise unsupported
    if not is_shareable(environment.context_class):
        module = environment.context_class.__module__
        reason = f"{module} has replaced SSLContext with a class that is unsafe to share"
        raise Uncacheable(reason, REMOVE_THE_PATCH, is_process_wide=True)
    if not environment.has_stock_functions:
        reason = "another library has replaced urllib3's TLS functions"
        raise Uncacheable(reason, REMOVE_THE_PATCH, is_process_wide=True)


def require_standard(environment: TLSEnvironment) -> None:
    require_shareable(environment)
    if not environment.is_standard:
        module = environment.context_class.__module__
        raise Uncacheable(f"{module} has replaced SSLContext", REMOVE_THE_PATCH)


def is_shareable(context_class: object) -> bool:
    return isinstance(context_class, type) and context_class.__module__ in _SHAREABLE_CONTEXTS


def is_stock_connection(cls: type) -> bool:
    return cls.__module__ in ("urllib3.connection", "urllib3.contrib.socks")


def module_of(method: Any) -> str | None:
    """Where a function or method was written. A wrapper can copy __module__, but not this."""
    function = method.__func__ if type(method) is MethodType else method
    return function.__globals__.get("__name__") if type(function) is FunctionType else None


def is_stock(method: Any, module: str) -> bool:
    """Whether `module` wrote `method`, apart from any hooks that install() has put around it."""
    while (name := module_of(method)) == "cachedssl._install":
        method = method.__wrapped__
    return name == module


@functools.lru_cache(maxsize=None)
def pool_getter() -> str:
    """What HTTPAdapter.send gets its pool from: from 2.32.2, in 2.32.0 and 2.32.1, and before."""
    names = ("get_connection_with_tls_context", "_get_connection", "get_connection")
    adapter = sys.modules["requests.adapters"].HTTPAdapter
    return next((name for name in names if hasattr(adapter, name)), names[0])


def default_bundle() -> str:
    names = sys.modules["requests.adapters"].__dict__
    path, unzip = names.get("DEFAULT_CA_BUNDLE_PATH"), names.get("extract_zipped_paths")
    return str(unzip(path) if unzip else path) if path else ""  # It unzips up to 2.32.


def preloaded_context(verify: object) -> object:
    """The global context that requests 2.32.0 to 2.32.4 puts in the pool for `verify`."""
    names = sys.modules["requests.adapters"].__dict__
    return names.get("_preloaded_ssl_context") if verify is True else None


def mix_in(instance: object, mixin: type) -> None:
    """Make `instance` one of a real subclass. Nothing else that has its class is affected."""
    # Not by assignment, which vcrpy's stub would pass on to the connection that it wraps.
    object.__setattr__(instance, "__class__", _subclass(original_class(instance), mixin))


@functools.lru_cache(maxsize=64)
def _subclass(base: type, mixin: type) -> type:
    # A mixin with a parent of its own goes directly above that parent, below other subclasses.
    is_below = mixin.__base__ not in (base, object) and issubclass(base, mixin.__mro__[1])
    bases = (base, mixin) if is_below else (mixin, base)
    return type(base.__name__, bases, {"_cachedssl_base": base})  # urllib3's messages name it.


def original_class(instance: object) -> type:
    """The class that `instance` had before cachedssl gave it a subclass."""
    base: type = type(instance).__dict__.get("_cachedssl_base") or type(instance)
    return base


def requests_ssl_error(message: str) -> Exception:
    from requests.exceptions import SSLError

    return SSLError(message)
