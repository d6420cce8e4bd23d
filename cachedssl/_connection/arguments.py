"""Reads the context that urllib3 would make from a connection's own attributes."""

from __future__ import annotations

import os

from urllib3.exceptions import SSLError

from .. import _compat
from .._client_cert import ClientCert
from .._compat import HTTPSConnection, TLSEnvironment
from .._errors import ContextError, Uncacheable, cannot_apply
from .._tls.files import snapshot
from .._tls.settings import Identity, TLSSettings

USE_CONFIGURE = "Use a CachedSSLAdapter with configure= instead."


def require_known(conn: HTTPSConnection) -> None:
    """Raise unless cachedssl knows everything that shapes this connection's TLS."""
    if _compat.is_forwarded(conn):
        raise Uncacheable("the proxy forwards requests", "Only a tunnel's TLS is cached.")
    missing = _compat.missing_argument(conn)
    if missing is not None:
        raise Uncacheable(f"the connection has no {missing}", USE_CONFIGURE)
    unknown = _compat.unknown_setting(conn)
    if unknown is not None:
        raise Uncacheable(f"the connection has an unknown setting, {unknown}", USE_CONFIGURE)
    if isinstance(conn.cert_file, ClientCert):  # requests 2.32 and later put it on the pool.
        raise SSLError(cannot_apply("ClientCert", "the adapter manages TLS"))


def read_settings(conn: HTTPSConnection, environment: TLSEnvironment) -> TLSSettings:
    arguments = _compat.tls_arguments(conn)
    del arguments["ssl_context"]
    for name, value in arguments.items():
        if name in _compat.PATH_ARGUMENTS and isinstance(value, (bytes, os.PathLike)):
            arguments[name] = os.fsdecode(value)
        elif not isinstance(value, (str, bytes, int, type(None))):
            raise Uncacheable(f"{name} is a {type(value).__name__}", "Pass text or bytes instead.")
    settings = TLSSettings(
        _compat.verify_mode_of(arguments["cert_reqs"]),
        identity=_identity(
            arguments["cert_file"], arguments["key_file"], arguments["key_password"]
        ),
        versions=(
            arguments["ssl_version"],
            arguments["ssl_minimum_version"],
            arguments["ssl_maximum_version"],
        ),
    )
    file, directory = arguments["ca_certs"], arguments["ca_cert_dir"]
    data = arguments["ca_cert_data"]
    if not any((file, directory, data)):
        return with_system_store(settings, environment)
    if data is not None and not environment.is_standard:
        raise Uncacheable("only the ssl module's ca_cert_data is cached", "Name a CA file.")
    return settings._replace(ca_paths=_ca_paths(file, directory), ca_data=data)


def with_system_store(settings: TLSSettings, environment: TLSEnvironment) -> TLSSettings:
    """urllib3 loads it only if the context can, which pyOpenSSL's cannot."""
    settings = settings._replace(system_store=())
    return settings.with_system_store() if environment.has_system_store else settings


def _ca_paths(file: str | None, directory: str | None) -> tuple[str, ...]:
    paths = []
    for path, is_directory in ((file, False), (directory, True)):
        if path is None:
            continue
        if snapshot(path).is_directory != is_directory:
            raise ContextError("a CA file is named as a directory, or the other way round")
        paths.append(path)
    return tuple(paths)


def _identity(cert: str | None, key: str | None, password: str | bytes | None) -> Identity | None:
    if not cert:
        return None
    if isinstance(password, str):
        password = password.encode()
    return Identity(cert, key, password)
