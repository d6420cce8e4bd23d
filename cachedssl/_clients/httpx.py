"""httpx and httpx2: the context of a transport that was given none.

The hook is on the transports, which know the ALPN list ahead of the first connection. It passes
the context as `verify`, so httpx's own code goes on to load `cert` and to warn about that.
"""

from __future__ import annotations

import functools
import os
import platform
import ssl
import warnings
from importlib import import_module
from types import ModuleType
from typing import Any, Mapping

from .. import _switch
from .._diagnostics import events
from .._errors import Uncacheable
from .._patches import Function, Hook, bind, global_of
from .._tls.settings import Identity, TLSSettings
from .._tls.system_store import is_mostly_a_directory
from . import seams
from .cached import Factory, find_trust
from .client_context import context_like, identity_of

# Every name and environment variable that a known version of each function uses.
_CREATE_SSL_CONTEXT = """
    ssl warnings certifi httpcore2 os environ get SSL_CERT_FILE SSL_CERT_DIR where path isdir
    create_default_context default_ssl_context SSLContext PROTOCOL_TLS_CLIENT check_hostname
    verify_mode CERT_NONE isinstance str warn DeprecationWarning TypeError load_cert_chain
"""
_DEFAULT_SSL_CONTEXT = """
    os environ get SSL_CERT_FILE SSL_CERT_DIR ssl create_default_context platform system truststore
    SSLContext PROTOCOL_TLS_CLIENT sys version_info verify_flags VERIFY_X509_PARTIAL_CHAIN
    VERIFY_X509_STRICT get_default_verify_paths path isfile openssl_cafile isdir openssl_capath any
    listdir next filter CA_FILE_CANDIDATES load_verify_locations re fullmatch
"""


def hooks(package: ModuleType) -> list[Hook]:
    found = []
    for name in ("HTTPTransport", "AsyncHTTPTransport"):
        transport = getattr(package, name, None)
        if isinstance(transport, type):
            found.append(Hook(transport, "__init__", functools.partial(_on_init, package.__name__)))
        else:
            seams.left_alone(seams.unexpected(f"{package.__name__}.{name}"), package.__name__)
    return found


def warm_up(package: ModuleType, verify: object) -> None:
    package.HTTPTransport().close()


def _on_init(package: str, original: Function, self: object, *args: Any, **kwargs: Any) -> None:
    verify = args[0] if args else kwargs.get("verify", True)
    if _switch.covers_other_clients and (verify is True or isinstance(verify, str)):
        with seams.or_left_alone(type(self)):
            init = seams.require_stock(original, "__init__", f"{package}._transports.default")
            given = seams.by_name(init, args, kwargs)
            context = _context(package, init, type(self), given)
            args = ()
            kwargs = given
            if context is not None:
                kwargs["verify"] = context
    bind(original, self)(*args, **kwargs)


def _context(
    package: str, init: Function, owner: type, given: Mapping[str, object]
) -> ssl.SSLContext | None:
    """None if there is no load to save."""
    create = _known_factory(package, init)
    its_ssl = import_module("ssl")  # The factory imports it anew at each call.
    functions: tuple[Function, ...] = (seams.default_context_factory(its_ssl), create)
    verify = given.get("verify", True)
    cert = given.get("cert")
    if isinstance(verify, str) and cert:  # httpx ignores it and httpx2 raises, but only for a path.
        raise Uncacheable("verify= is a path, and cert= is given too", "Pass verify= a context.")
    paths = _ca_paths(package, verify, bool(given.get("trust_env", True)))
    if paths is None:  # httpcore2 then makes the context itself.
        functions = (_known_httpcore2_factory(), *functions)
        paths = _compiled_in()
    elif package == "httpx2":
        functions = (*functions, _known_httpcore2_factory())
    if not paths:
        events.nothing_to_save()
        return None
    inputs = seams.hidden_inputs(functions)
    factory = Factory(its_ssl.SSLContext, functions, _alpn(package, given), inputs)
    settings = TLSSettings(ssl.CERT_REQUIRED, paths, identity=_identity(cert))
    trust = find_trust(settings, factory)
    if isinstance(verify, str):
        _warn_as_httpx_would(create)
    return context_like(trust, owner)


def _known_factory(package: str, init: Function) -> Function:
    name = "create_ssl_context"
    found = None
    if name in init.__code__.co_names:
        found = global_of(init, name)
    create = seams.require_known(found, name, f"{package}._config", _CREATE_SSL_CONTEXT)
    if not _has_known_parameters(init, create):
        raise seams.unexpected(f"{package}'s transport")
    return create


def _has_known_parameters(init: Function, create: Function) -> bool:
    """We read these arguments by name, and assume these defaults."""
    if seams.parameters(init)[:6] != ("self", "verify", "cert", "trust_env", "http1", "http2"):
        return False
    defaults = init.__defaults__ or ()
    if defaults[:3] != (True, None, True):  # Of verify, cert and trust_env.
        return False
    return seams.parameters(create) == ("verify", "cert", "trust_env")


def _known_httpcore2_factory() -> Function:
    name = "default_ssl_context"
    found = getattr(import_module("httpcore2"), name, None)
    return seams.require_known(found, name, "httpcore2._ssl", _DEFAULT_SSL_CONTEXT)


def _ca_paths(package: str, verify: object, trust_env: bool) -> tuple[str, ...] | None:
    """What the factory would load. None if httpx2 would turn to OpenSSL's default places.

    A directory alone costs no load, and so counts as nothing.
    """
    if isinstance(verify, str):
        if os.path.isdir(verify):
            return ()
        return (verify,)
    if trust_env:
        path = os.environ.get("SSL_CERT_FILE")
        if path:
            return (path,)
        if os.environ.get("SSL_CERT_DIR"):
            return ()
    if package == "httpx2":
        return None
    return (os.fsdecode(import_module("certifi").where()),)


def _compiled_in() -> tuple[str, ...]:
    """Where httpx2 looks when the environment names nothing. Empty if there is no load to save."""
    if platform.system() in ("Windows", "Darwin"):
        raise Uncacheable("httpx2 uses truststore on this system", "Pass verify= a context.")
    defaults = ssl.get_default_verify_paths()
    if is_mostly_a_directory((defaults.openssl_cafile, defaults.openssl_capath)):
        return ()
    if not os.path.isfile(defaults.openssl_cafile):
        raise Uncacheable("OpenSSL's default CA file is missing", "Set SSL_CERT_FILE.")
    if os.path.isdir(defaults.openssl_capath):
        return defaults.openssl_cafile, defaults.openssl_capath
    return (defaults.openssl_cafile,)


def _alpn(package: str, given: Mapping[str, object]) -> tuple[str, ...]:
    """What httpcore will set. If it sets another list, the client loads for itself."""
    if not given.get("http2", False):
        return ("http/1.1",)
    if package == "httpx":
        return ("http/1.1", "h2")
    if given.get("http1", True):
        return ("h2", "http/1.1")
    return ("h2",)


def _identity(cert: object) -> Identity | None:
    if isinstance(cert, (tuple, list)) and 1 <= len(cert) <= 3:
        return identity_of(*cert)
    return identity_of(cert)


def _warn_as_httpx_would(create: Function) -> None:
    """httpx's factory has not run, so its warning about a path as `verify` is repeated here."""
    code = create.__code__
    registry = create.__globals__.setdefault("__warningregistry__", {})
    for text in code.co_consts:
        if str(text).startswith("`verify=<str>` is deprecated"):
            warnings.warn_explicit(
                text,
                DeprecationWarning,
                filename=code.co_filename,
                lineno=code.co_firstlineno,
                module=create.__globals__["__name__"],
                registry=registry,
            )
