"""What do a request's `verify` and `cert` name at this moment?"""

from __future__ import annotations

import os
import ssl
import weakref
from typing import Optional, Sequence, Union

from .. import _compat
from .._client_cert import ClientCert, Path
from .._connection.arguments import with_system_store
from .._connection.info import CLIENT_CERT, RequestTLS, Tag
from .._options import Options
from .._tls.cache import snapshots_after_any_rewrite
from .._tls.settings import Identity, TLSSettings

Verify = Union[bool, Path, None]
Cert = Union[Path, Sequence[Optional[Path]], ClientCert, None]

# Each requests.get has a new pool, and most often the settings of the one before.
_newest: weakref.ref[RequestTLS] | None = None


def current_request(
    last: RequestTLS | None,
    adapter_class: type,
    connection_class: type,
    options: Options,
    verify: Verify,
    cert: Cert,
) -> RequestTLS:
    """The pool's last one or the process's newest, if making it again would give the same."""
    global _newest
    bundle = _bundle(verify)
    identity = _identity(cert)
    scope = (options.cache._store.generation, connection_class, os.getpid())
    inputs = (bundle, verify is True, identity, adapter_class, options, scope)
    if last is None and _newest is not None:
        last = _newest()
    if last is not None and last.inputs == inputs and _is_current(last):
        return last

    request = RequestTLS()
    request.inputs = inputs
    request.adapter_class = adapter_class
    request.options = options
    request.required_option = options.required_option(cert)
    request.settings = settings_for(options, verify, cert)
    request.files = snapshots_after_any_rewrite(request.settings)
    request.tag = Tag(request.settings.key(request.files), *scope)
    request.preloaded = _compat.preloaded_context(verify)
    request.arguments = _arguments_for_urllib3(request)
    _newest = weakref.ref(request)
    return request


def settings_for(options: Options, verify: Verify, cert: Cert) -> TLSSettings:
    """Read `verify` and `cert` as HTTPAdapter.cert_verify does."""
    bundle, identity = _bundle(verify), _identity(cert)
    if bundle is None:
        settings = TLSSettings(ssl.CERT_NONE, identity=identity, configure=options.configure)
        return with_system_store(settings, _compat.current_environment())
    return TLSSettings(ssl.CERT_REQUIRED, (bundle,), options.extra_ca, identity, options.configure)


def _is_current(request: RequestTLS) -> bool:
    if request.settings.system_store:  # The environment may name another one by now.
        return False
    for file in request.files.values():  # noqa: SIM110  A generator costs every request more.
        if not file.is_current():
            return False
    return True


def _bundle(verify: Verify) -> str | None:
    if not verify:
        return None
    path = _compat.default_bundle() if verify is True else verify
    if not isinstance(path, str):
        path = os.fsdecode(path)
    if path.startswith("~") and os.path.exists(path):
        return os.path.expanduser(path)  # requests looks for it as it is, and urllib3 expands it.
    return path


def _identity(cert: Cert) -> Identity | None:
    if not cert:
        return None
    if isinstance(cert, ClientCert):
        return cert._identity
    if isinstance(cert, (str, bytes, os.PathLike)):
        return Identity(os.fsdecode(cert))
    certificate, key = cert[0], cert[1]
    if not certificate:
        return None
    return Identity(os.fsdecode(certificate), os.fsdecode(key) if key else None)


def _arguments_for_urllib3(request: RequestTLS) -> dict[str, object]:
    """What stock's cert_verify would have set, had it been the first to use the pool."""
    settings = request.settings
    arguments: dict[str, object] = dict.fromkeys(_compat.REQUEST_ARGUMENTS)
    arguments["cert_reqs"] = settings.verify_mode.name
    # truststore swaps requests' global context for one that trusts the system store alone.
    is_swapped = request.preloaded and not _compat.is_shareable(type(request.preloaded))
    if settings.ca_paths and not is_swapped:
        bundle = request.files[settings.ca_paths[0]]
        arguments["ca_cert_dir" if bundle.is_directory else "ca_certs"] = bundle.path
    if settings.identity is None:
        return arguments
    if settings.identity.is_any_format:
        arguments["cert_file"] = CLIENT_CERT
    else:
        arguments["cert_file"] = settings.identity.cert
        arguments["key_file"] = settings.identity.key
    return arguments
