"""Per request: what do its `verify` and `cert` name at this moment?"""

from __future__ import annotations

import os
import ssl
import weakref
from typing import Any, Callable

from . import _compat
from ._client_cert import ClientCert
from ._options import Options, identity_of
from ._tls.cache import wait_out_a_rewrite
from ._tls.settings import ContextKey


class RequestTLS:
    """One request's trust and identity. It needs the files' digests, and never a context."""

    def __init__(
        self, inputs: object, adapter: object, options: Options, verify: Any, cert: Any, pool: Any
    ):
        self.inputs, self.adapter_class = inputs, type(adapter)
        self.options, self.must_apply = options, options.must_apply(cert)
        self.settings = options.settings(verify, cert)
        self.files = wait_out_a_rewrite(self.settings.snapshots)
        self.preloaded = _compat.preloaded_context(verify)
        self.arguments = self._arguments_for_urllib3(cert)
        # Neither a mock's connection class nor a forked child may be handed an earlier socket.
        self._scope = options.cache._generation, pool.ConnectionCls, os.getpid()
        self.tag = self.tag_for(self.settings.key(self.files))

    def tag_for(self, key: ContextKey | None) -> object:
        """A connection serves only requests with an equal tag. Without a key it equals none."""
        return (key, self._scope) if key else object()

    def describes(self, conn: Any) -> bool:
        """Whether `conn` has this request's TLS arguments and no others."""
        expected = {**dict.fromkeys(_compat.TLS_ARGUMENTS), **self.arguments}
        return all(getattr(conn, name, None) == value for name, value in expected.items())

    def _arguments_for_urllib3(self, cert: Any) -> dict[str, Any]:
        """What stock's cert_verify would have set, had it been the first to use the pool."""
        settings, preloaded = self.settings, self.preloaded
        arguments: dict[str, Any] = dict.fromkeys(_compat.REQUEST_ARGUMENTS)
        is_verified = settings.verify_mode == ssl.CERT_REQUIRED
        arguments["cert_reqs"] = "CERT_REQUIRED" if is_verified else "CERT_NONE"
        # truststore swaps requests' global context for one that trusts the system store alone.
        if is_verified and (not preloaded or _compat.is_shareable(type(preloaded))):
            bundle = self.files[settings.ca_paths[0]]
            arguments["ca_cert_dir" if bundle.is_directory else "ca_certs"] = bundle.path
        if isinstance(cert, ClientCert):
            arguments["cert_file"] = cert  # urllib3 cannot load this, nor connect without it.
        elif settings.identity:
            arguments.update(cert_file=settings.identity.cert, key_file=settings.identity.key)
        return arguments


_newest: Callable[[], RequestTLS | None] = type(None)  # A weak reference, once there is one.


def current_request(
    last: RequestTLS | None, adapter: object, options: Options, verify: Any, cert: Any, pool: Any
) -> RequestTLS:
    """The pool's last one or the process's newest, if building it again would give the same."""
    global _newest
    inputs = (
        (_compat.default_bundle(),) if verify is True else verify and os.fspath(verify),
        cert if cert is None or type(cert) is ClientCert else identity_of(cert),
        (type(adapter), options, options.cache._generation, pool.ConnectionCls, os.getpid()),
        _compat.current_environment(),
    )
    known = last or _newest()
    # The environment may name another system store by now.
    if known and known.inputs == inputs and not known.settings.system_store:
        for file in known.files.values():
            if not file.is_current():
                break
        else:
            return known
    request = RequestTLS(inputs, adapter, options, verify, cert, pool)
    _newest = weakref.ref(request)
    return request
