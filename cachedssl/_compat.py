"""Every private seam into requests and urllib3, and every difference between their versions.

Programs patch these modules at any time, so most of what follows is read at each use. requests
is never imported here: a program that uses urllib3 alone does not pay for it.
"""

from __future__ import annotations

import _thread
import functools
import os
import ssl
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any, MutableSequence, NamedTuple, Optional

import urllib3

from ._errors import USE_A_LISTED_VERSION, Uncacheable
from ._patches import STANDARD_CONTEXTS, defined_class, is_stock, module_of, original_class

if TYPE_CHECKING:
    from requests.adapters import HTTPAdapter

_connection: Any = import_module("urllib3.connection")
_connectionpool: Any = import_module("urllib3.connectionpool")
_socket_util: Any = import_module("urllib3.util.connection")
_ssl_util: Any = import_module("urllib3.util.ssl_")

# Versions

_VERSION: list[str] = getattr(urllib3, "__version__", "").split(".")
URLLIB3_1 = _VERSION[0] == "1"
# niquests installs this fork under urllib3's name. Its patch numbers start at 900.
URLLIB3_FUTURE = len(_VERSION[-1]) == 3 and _VERSION[-1].isdigit()


def _read(owner: object, name: str) -> Any:
    """An attribute that some versions, subclasses or mocks do not have."""
    return getattr(owner, name, None)


if TYPE_CHECKING:
    from urllib3 import HTTPSConnectionPool as HTTPSConnectionPool
    from urllib3.connection import HTTPSConnection as HTTPSConnection
else:
    HTTPSConnectionPool = defined_class(_connectionpool, "HTTPSConnectionPool")
    # The class whose `connect` does the TLS. Early releases of 1.25 have two.
    HTTPSConnection = (
        defined_class(_connection, "VerifiedHTTPSConnection")
        or defined_class(_connection, "HTTPSConnection")
        or object  # `why_unsupported` then leaves everything to stock.
    )

# What cachedssl calls or overrides. Without any one of them, everything goes to stock.
_SEAMS = (
    (HTTPSConnection, ("connect", "_new_conn")),
    (_connection, ("create_urllib3_context", "ssl_wrap_socket", "_match_hostname")),
    (_ssl_util, ("SSLContext", "resolve_cert_reqs", "resolve_ssl_version")),
    (_socket_util, ("create_connection", "allowed_gai_family")),
    (_connectionpool, ("is_connection_dropped",)),
    (HTTPSConnectionPool, ("_new_conn", "_get_conn", "_put_conn")),
    (HTTPSConnectionPool, ("_make_request", "_prepare_proxy")),
)


def why_unsupported() -> Uncacheable | None:
    """Why cachedssl cannot work with this urllib3 at all."""
    if URLLIB3_FUTURE:
        return Uncacheable("urllib3 has been replaced by urllib3.future", "It has its own cache.")
    if _VERSION[0] not in ("1", "2"):
        return Uncacheable(f"urllib3 {_VERSION[0]} is not supported", USE_A_LISTED_VERSION)
    for owner, names in _SEAMS:
        for name in names:
            if getattr(owner, name, None) is None:
                return Uncacheable(
                    f"urllib3 has no {name}", USE_A_LISTED_VERSION, is_process_wide=True
                )
    return None


# How urllib3 makes a context

# The functions through which `connect` makes, loads and uses a context, and the module that writes
# each. urllib3 1.x has no third.
_FUNCTIONS = {
    "create_urllib3_context": "urllib3.util.ssl_",
    "ssl_wrap_socket": "urllib3.util.ssl_",
    "_ssl_wrap_socket_and_match_hostname": "" if URLLIB3_1 else "urllib3.connection",
}
# The globals that those functions read.
_GLOBALS = (
    "SSLContext",
    "IS_PYOPENSSL",
    "HAS_NEVER_CHECK_COMMON_NAME",
    "DEFAULT_CIPHERS",
    "OP_NO_SSLv2",
    "OP_NO_SSLv3",
    "OP_NO_COMPRESSION",
    "OP_NO_TICKET",
    "VERIFY_X509_PARTIAL_CHAIN",
    "VERIFY_X509_STRICT",
    "PROTOCOL_TLS",
    "PROTOCOL_TLS_CLIENT",
)
# The modules whose contexts are safe to cache. truststore's rewrites itself in every handshake.
_SAFE_TO_CACHE = (*STANDARD_CONTEXTS, "eventlet.green.ssl", "urllib3.contrib.pyopenssl")


class TLSEnvironment(NamedTuple):
    """The hidden inputs of the context that urllib3 would make now. They are in the cache key."""

    inputs: tuple[object, ...]  # The values of _GLOBALS and _FUNCTIONS, and SSLKEYLOGFILE.
    alpn: tuple[str, ...]  # Empty before 1.26.
    context_class: type
    has_stock_functions: bool
    is_standard: bool  # The ssl module does the TLS, through urllib3's own functions.
    lets_openssl_check_names: bool  # If not, urllib3 checks them, with check_hostname off.
    has_system_store: bool


def current_environment() -> TLSEnvironment:
    # Never through a module's dictionary, which from Python 3.15 can hold unresolved imports.
    constants = [getattr(_ssl_util, name, None) for name in _GLOBALS]
    functions = [getattr(_connection, name, None) for name in _FUNCTIONS]
    alpn = _read(_ssl_util, "ALPN_PROTOCOLS") or ()
    key_log = os.environ.get("SSLKEYLOGFILE")
    if key_log:
        key_log = os.path.abspath(os.path.expandvars(key_log))
    return _environment(tuple(constants), tuple(alpn), key_log, *functions)


@functools.lru_cache(maxsize=8, typed=True)  # A wrapt proxy equals the function that it wraps.
def _environment(
    constants: tuple[Any, ...], alpn: tuple[str, ...], key_log: str | None, *functions: object
) -> TLSEnvironment:
    by_name = dict(zip(_GLOBALS, constants))
    context_class = by_name["SSLContext"]
    authors = [module_of(function) for function in functions]
    has_stock_functions = authors == list(_FUNCTIONS.values())
    is_standard_class = _read(context_class, "__module__") in STANDARD_CONTEXTS
    checks_names_itself = (
        URLLIB3_1  # It sends no server name for an IP address, which check_hostname rejects.
        or by_name["IS_PYOPENSSL"]
        or not by_name["HAS_NEVER_CHECK_COMMON_NAME"]
    )
    return TLSEnvironment(
        (constants, functions, key_log),
        alpn,
        context_class,
        has_stock_functions=has_stock_functions,
        is_standard=has_stock_functions and is_standard_class,
        lets_openssl_check_names=not checks_names_itself,
        has_system_store=hasattr(context_class, "load_default_certs"),
    )


def is_safe_to_cache(context_class: type) -> bool:
    return context_class.__module__ in _SAFE_TO_CACHE


def create_context(verify_mode: ssl.VerifyMode, versions: tuple[object, ...]) -> ssl.SSLContext:
    version, minimum, maximum = versions
    arguments = {"ssl_version": _ssl_util.resolve_ssl_version(version), "cert_reqs": verify_mode}
    if not URLLIB3_1:
        arguments.update(ssl_minimum_version=minimum, ssl_maximum_version=maximum)
    context: ssl.SSLContext = _connection.create_urllib3_context(**arguments)
    return context


def verify_mode_of(cert_reqs: object) -> ssl.VerifyMode:
    mode: ssl.VerifyMode = _ssl_util.resolve_cert_reqs(cert_reqs)
    return mode


def match_hostname(sock: ssl.SSLSocket, host: str) -> None:
    _connection._match_hostname(sock.getpeercert(), host.strip("[]"))


# Connections

# A connection's attributes: those that `verify` and `cert` set, the other ones that shape TLS,
# and those that do not.
PATH_ARGUMENTS = ("ca_certs", "ca_cert_dir", "cert_file", "key_file")
CA_ARGUMENTS = ("ca_certs", "ca_cert_dir", "ca_cert_data")
REQUEST_ARGUMENTS = ("cert_reqs", *PATH_ARGUMENTS)
VERSION_ARGUMENTS = ("ssl_version", "ssl_minimum_version", "ssl_maximum_version")
ADAPTER_ARGUMENTS = (
    "ca_cert_data",
    "key_password",
    "server_hostname",
    "assert_hostname",
    "assert_fingerprint",
    "ssl_context",
    *VERSION_ARGUMENTS,
)
TLS_ARGUMENTS = (*REQUEST_ARGUMENTS, *ADAPTER_ARGUMENTS)
_CONNECTION_ATTRIBUTES = {
    *TLS_ARGUMENTS,
    "auto_open",
    "blocksize",
    "debuglevel",
    "host",
    "is_verified",
    "max_response_headers",
    "port",
    "proxy",
    "proxy_config",
    "proxy_is_verified",
    "response_class",
    "sock",
    "socket_options",
    "source_address",
    "timeout",
    "tls_in_tls_required",
}
STOCK_CONNECTIONS = ("urllib3.connection", "urllib3.contrib.socks")


def tls_arguments(conn: HTTPSConnection) -> dict[str, Any]:
    """The values of TLS_ARGUMENTS, with None for any that this version does not have."""
    return {name: getattr(conn, name, None) for name in TLS_ARGUMENTS}


def set_attributes(conn: HTTPSConnection, values: dict[str, object]) -> None:
    for name, value in values.items():
        setattr(conn, name, value)  # vcrpy's stub passes it on to a real connection.


def unknown_setting(conn: HTTPSConnection) -> str | None:
    """A public attribute that cachedssl does not know, and that somebody has given a value."""
    for name, value in vars(conn).items():
        if name in _CONNECTION_ATTRIBUTES or name.startswith("_") or value is None:
            continue
        default = _read(HTTPSConnection("host.invalid"), name)  # That object never connects.
        if value != default:
            return name
    return None


def is_called_by_stock_connect() -> bool:
    """Whether the caller's caller is urllib3's own `connect`, and not a copy of it."""
    caller = sys._getframe(2)
    is_in_urllib3 = caller.f_globals["__name__"] == "urllib3.connection"
    return bool(is_in_urllib3 and caller.f_code.co_name == "connect")


def real_connection(conn: HTTPSConnection) -> HTTPSConnection:
    """vcrpy's stub leaves the network to a connection that it holds."""
    real: HTTPSConnection = vars(conn).get("real_connection", conn)
    return real


def is_open(conn: HTTPSConnection) -> bool:
    return getattr(conn, "sock", None) is not None


def is_dropped(conn: HTTPSConnection) -> bool:
    return bool(_socket_util.is_connection_dropped(conn))


def origin_host(conn: HTTPSConnection) -> str:
    return str(_read(conn, "_tunnel_host") or conn.host)


def is_forwarded(conn: HTTPSConnection) -> bool:
    """Whether its TLS ends at a proxy, which then forwards each request."""
    return bool(_read(conn, "proxy")) and not _read(conn, "_tunnel_host")


def has_tls_to_proxy(conn: HTTPSConnection) -> bool:
    return bool(_read(conn, "proxy_config")) and _read(conn.proxy, "scheme") == "https"


def has_known_proxy_check(conn: HTTPSConnection) -> bool:
    """The releases of urllib3 1.26 differ in how they check an HTTPS proxy."""
    return not URLLIB3_1 and is_stock(_read(conn, "_connect_tls_proxy"), "urllib3.connection")


def checks_name_itself(owner: object) -> bool:
    """Whether a connection or a ProxyConfig has urllib3 check a name or a pin, or neither."""
    name = _read(owner, "assert_hostname")
    return bool(name or name is False or _read(owner, "assert_fingerprint"))


def was_wrapped_by(conn: HTTPSConnection, context: object) -> bool:
    tls = _read(conn.sock, "sslobj") or conn.sock  # The inner one, behind an HTTPS proxy.
    inner = _read(context, "_ctx") or context  # truststore's wraps a real one.
    return _read(tls, "context") is inner


def forget_openssl_error() -> None:
    """PyPy leaves a refused handshake's error for this thread's next read on any connection."""
    library = _read(sys.modules.get("_cffi_ssl._stdssl"), "lib")
    if library:
        library.ERR_clear_error()


def close_socket(conn: HTTPSConnection) -> None:
    """Not conn.close(), which would forget the tunnel."""
    sock = conn.sock
    conn.sock = None
    if sock is not None:
        sock.close()


def close_unused(conn: HTTPSConnection) -> None:
    """Close a connection, but not its last response, which another thread may be closing too."""
    forget_last_response(conn)
    conn.close()


def forget_last_response(conn: HTTPSConnection) -> None:
    vars(conn)["_HTTPConnection__response"] = None


# Pools

STOCK_POOLS = (
    "urllib3.connectionpool.HTTPSConnectionPool",
    "urllib3.contrib.socks.SOCKSHTTPSConnectionPool",
)
Slots = MutableSequence[Optional[HTTPSConnection]]


def has_patched_get_conn(pool: HTTPSConnectionPool) -> bool:
    return module_of(original_class(pool)._get_conn) != "urllib3.connectionpool"  # type: ignore[attr-defined]


def default_ca_certs() -> str | None:
    """The `ca_certs` of a pool that was given none. Debian 11 and 12 make it the system's file."""
    init = HTTPSConnectionPool.__init__
    while hasattr(init, "__wrapped__"):
        init = init.__wrapped__
    code = _read(init, "__code__")
    values = _read(init, "__defaults__")
    if code is None or not values:
        return None
    parameters = code.co_varnames[: code.co_argcount]
    defaults = dict(zip(parameters[-len(values) :], values))  # The last parameters have defaults.
    path = defaults.get("ca_certs")
    if isinstance(path, str):
        return path
    return None


def default_ca_certs_of(pool: HTTPSConnectionPool) -> str | None:
    """That default, unless the pool's `ca_certs` has been replaced or cleared."""
    path: str | None = vars(pool).get("ca_certs")
    if path and path == default_ca_certs():
        return path
    return None


def adapter_setting(pool: HTTPSConnectionPool, preloaded: object) -> str | None:
    """A TLS setting of the pool's that did not come from `verify` and `cert`."""
    settings = {**vars(pool), **pool.conn_kw}
    for name in ADAPTER_ARGUMENTS:
        if settings.get(name) not in (None, preloaded):
            return name
    config = pool.conn_kw.get("proxy_config")
    if config and _has_tls_options(config):
        return "TLS options for the proxy"
    return None


def _has_tls_options(proxy_config: tuple[object, ...]) -> bool:
    context, is_forwarding, *checks = proxy_config  # Only urllib3 2 has the checks.
    if is_forwarding or context is not None:
        return True
    return any(check is not None for check in checks)


def host_of(pool: object) -> str:
    """For the report. An adapter's own pool need not have one."""
    return getattr(pool, "host", "")


def slots_of(pool: HTTPSConnectionPool) -> Slots:
    """The idle connections, newest last. None stands for a free place."""
    return getattr(pool.pool, "queue", [])  # A closed pool has no queue.


def mutex_of(pool: HTTPSConnectionPool) -> _thread.LockType:
    """gevent's queue has none and needs none, so there a new lock stands in."""
    return _read(pool.pool, "mutex") or _thread.allocate_lock()


# requests


_last_adapters: object = None


def _adapters() -> Any:
    """A program can go on using requests after a test has taken it out of sys.modules."""
    global _last_adapters
    module = sys.modules.get("requests.adapters")
    if module is not None:
        _last_adapters = module
    return _last_adapters


def adapter_class() -> type[HTTPAdapter] | None:
    """None until the program has imported requests."""
    module = _adapters()
    if module is None:
        return None
    cls: type[HTTPAdapter] | None = defined_class(module, "HTTPAdapter")
    return cls


def own_pool_getter(adapter: HTTPAdapter) -> str | None:
    """The name of the method that chooses the pool, unless it is requests' own."""
    name = _pool_getter()
    if module_of(_read(adapter, name)) == "requests.adapters":
        return None
    return name


@functools.lru_cache(maxsize=None)
def _pool_getter() -> str:
    """What HTTPAdapter.send calls: from 2.32.2, in 2.32.0 and 2.32.1, and before."""
    for name in ("get_connection_with_tls_context", "_get_connection"):
        if hasattr(adapter_class(), name):
            return name
    return "get_connection"


def has_patched_init_poolmanager() -> bool:
    return module_of(_read(adapter_class(), "init_poolmanager")) != "requests.adapters"


def pool_sizes(adapter: HTTPAdapter) -> list[object]:
    """What HTTPAdapter.__init__ passes to init_poolmanager."""
    return [_read(adapter, name) for name in ("_pool_connections", "_pool_maxsize", "_pool_block")]


def supplied_context(pool: object) -> object:
    arguments = _read(pool, "conn_kw") or {}
    return arguments.get("ssl_context")


def manager_of(adapter: object) -> object:
    return _read(adapter, "poolmanager")  # A subclass need not make one.


def default_bundle() -> str:
    path = _read(_adapters(), "DEFAULT_CA_BUNDLE_PATH")
    if not path:
        return ""
    unzip = _read(_adapters(), "extract_zipped_paths")  # Up to 2.32.
    if unzip:
        path = unzip(path)
    return str(path)


def preloaded_context(verify: object) -> object:
    """The global context that requests 2.32.0 to 2.32.4 puts in the pool for `verify`."""
    if verify is not True:
        return None
    return _read(_adapters(), "_preloaded_ssl_context")


def may_be_live(response: Any) -> bool:
    """False for an answer from an HTTP cache, or from a mock that has replaced HTTPAdapter.send."""
    if _read(response, "from_cache"):
        return False
    is_stock_send = module_of(_read(adapter_class(), "send")) == "requests.adapters"
    return is_stock_send or _read(response.raw, "_pool") is not None
