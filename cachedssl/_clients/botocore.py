"""botocore: the empty context that each client makes, and that urllib3 fills as it connects."""

from __future__ import annotations

import functools
import os
import ssl
from importlib import import_module
from types import ModuleType

from .. import _switch
from .._patches import Function, Hook, bind, global_of
from .._tls.cache import require_unpatched
from .._tls.files import AnyPath
from .._tls.settings import Identity, TLSSettings
from . import seams
from .cached import CachedTrust, Factory, find_trust
from .client_context import ClientContext, identity_of

_MODULE = "botocore.httpsession"
# Every name and environment variable that a known version of that function uses.
_CREATE_URLLIB3_CONTEXT = """
    SSLContext PROTOCOL_TLS PROTOCOL_TLS_CLIENT set_ciphers DEFAULT_CIPHERS ssl CERT_REQUIRED
    options OP_NO_SSLv2 OP_NO_SSLv3 OP_NO_COMPRESSION OP_NO_TICKET sys version_info getattr hasattr
    post_handshake_auth verify_mode check_hostname keylog_filename os environ get SSLKEYLOGFILE
    flags ignore_environment
"""


def hooks(module: ModuleType) -> list[Hook]:
    session = getattr(module, "URLLib3Session", None)
    if not hasattr(session, "_get_ssl_context"):
        seams.left_alone(seams.unexpected("botocore's URLLib3Session"), "botocore")
        return []
    return [Hook(session, "_get_ssl_context", _on_get_ssl_context)]


def warm_up(module: ModuleType, verify: object) -> None:
    """The bundle that a client would choose, and `verify` too if that is a path."""
    bundles: list[AnyPath] = [_default_bundle(module)]
    if isinstance(verify, (str, os.PathLike)):
        bundles.append(verify)
    for bundle in filter(os.path.isfile, bundles):
        context = module.URLLib3Session()._get_ssl_context()
        context.load_verify_locations(bundle)


def _default_bundle(module: ModuleType) -> str:
    session = import_module("botocore.session").get_session()
    path: str = session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE", "")
    if not path:
        path = module.get_cert_path(True)
    return path


def _on_get_ssl_context(original: Function, self: object) -> object:
    context: ssl.SSLContext = bind(original, self)()
    if _switch.covers_other_clients:
        with seams.or_left_alone(type(self)):
            # What urllib3 will load after the CAs. Any other identity ends the caching.
            identity = identity_of(vars(self).get("_cert_file"), vars(self).get("_key_file"))
            find = functools.partial(_find, _known_factory(original), identity)
            ClientContext(context, type(self), find)
    return context


def _known_factory(original: Function) -> Factory:
    name = "create_urllib3_context"
    method = seams.require_known(original, "_get_ssl_context", _MODULE, vocabulary=name)
    create = seams.require_known(global_of(method, name), name, _MODULE, _CREATE_URLLIB3_CONTEXT)
    context_class = global_of(create, "SSLContext")
    seams.require_standard(context_class)
    require_unpatched(context_class)
    alpn = getattr(import_module("urllib3.util.ssl_"), "ALPN_PROTOCOLS", ())
    functions = (create,)
    return Factory(context_class, functions, tuple(alpn), seams.hidden_inputs(functions))


def _find(factory: Factory, identity: Identity | None, cafile: str) -> CachedTrust:
    return find_trust(TLSSettings(ssl.CERT_REQUIRED, (cafile,), identity=identity), factory)
