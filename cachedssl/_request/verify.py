"""What cachedssl does in place of HTTPAdapter.cert_verify.

An adapter that leaves TLS to `verify` and `cert` gets isolation, rotation, repair and the options.
Any other keeps stock's cert_verify and pooling. Both are cached, because that happens in `connect`.
"""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Callable, cast

from urllib3 import HTTPSConnectionPool

from .. import _compat
from .._client_cert import ClientCert
from .._connection.info import RequestTLS
from .._errors import MissingFile, cannot_apply, requests_ssl_error
from .._mixins import mix_in, original_class
from .._options import Options
from .._patches import is_stock, module_of
from .._reporting import events
from . import closing, notes
from .current import Cert, Verify, current_request
from .pool import Pool

if TYPE_CHECKING:
    from requests.adapters import HTTPAdapter

CertVerify = Callable[..., None]

_CA_FILES = ("ca_certs", "ca_cert_dir")


class _ManagesTLS(Exception):
    """Why an adapter keeps stock's cert_verify."""


class Verifier:
    """One adapter's, or install()'s."""

    def __init__(self, options: Options, pool_class: type[Pool], module: str) -> None:
        self.options = options
        self.pool_class = pool_class
        self.module = module  # Where the cert_verify that calls it was written.

    def cert_verify(
        self,
        adapter: HTTPAdapter,
        stock: CertVerify,
        pool: HTTPSConnectionPool,
        url: str,
        verify: Verify,
        cert: Cert,
    ) -> None:
        if url[:5].lower() != "https":
            stock(pool, url, verify, None if isinstance(cert, ClientCert) else cert)
            return
        last = None
        if isinstance(pool, Pool) and not pool._cachedssl_is_closed:
            last = pool._cachedssl_last
        try:
            # Checked once per pool; `connect` handles later changes.
            if last is None or not is_stock(stock, "requests.adapters"):
                self._require_ordinary(adapter, stock, pool, verify)
            request = current_request(
                last, type(adapter), pool.ConnectionCls, self.options, verify, cert
            )
            if request is not last:
                _require_no_leftover_file(pool, request)
                self._take_over(pool, request, adapter)
        except MissingFile as error:
            if verify is not True or _compat.default_bundle():
                raise OSError(str(error)) from None
            self._step_aside("requests has no DEFAULT_CA_BUNDLE_PATH", adapter, pool, cert)
        except _ManagesTLS as reason:
            self._step_aside(str(reason), adapter, pool, cert)
        else:
            notes.add(pool, request)
            return
        stock(pool, url, verify, cert)

    def why_adapter_manages_tls(self, adapter: HTTPAdapter, stock: CertVerify) -> str | None:
        """Ours must be the first cert_verify, with requests' own next in line."""
        name: str | None = "cert_verify"
        if module_of(adapter.cert_verify) == self.module and is_stock(stock, "requests.adapters"):
            name = _compat.own_pool_getter(adapter)
        return None if name is None else f"{type(adapter).__name__} has its own {name}"

    def require_no_option(self, cert: Cert, reason: str) -> None:
        option = self.options.required_option(cert)
        if option:
            raise requests_ssl_error(cannot_apply(option, reason))

    def _require_ordinary(
        self, adapter: HTTPAdapter, stock: CertVerify, pool: HTTPSConnectionPool, verify: Verify
    ) -> None:
        unsupported = _compat.why_unsupported()
        if unsupported is not None:
            events.not_cached(unsupported, type(adapter), _compat.host_of(pool))
            raise _ManagesTLS(unsupported)
        reason = self.why_adapter_manages_tls(adapter, stock)
        if reason is not None:
            raise _ManagesTLS(reason)
        cls = original_class(pool)
        if not _compat.is_stock_pool(cls):
            raise _ManagesTLS(f"the pool is a {cls.__module__}.{cls.__name__}")
        setting = _compat.adapter_setting(pool, _compat.preloaded_context(verify))
        if setting is not None:
            raise _ManagesTLS(f"the adapter sets {setting}")

    def _take_over(
        self, pool: HTTPSConnectionPool, request: RequestTLS, adapter: HTTPAdapter
    ) -> None:
        if not isinstance(pool, self.pool_class):
            mix_in(pool, self.pool_class)
        ours = cast(Pool, pool)
        if ours._cachedssl_last is not None:
            ours._cachedssl_has_mixed_tags = True
        ours._cachedssl_last = request
        ours._cachedssl_is_closed = False
        ours._cachedssl_session = weakref.ref(adapter)
        closing.track(_compat.manager_of(adapter), ours)

    def _step_aside(self, reason: str, adapter: HTTPAdapter, pool: object, cert: Cert) -> None:
        self.require_no_option(cert, reason)
        events.context_supplied(_compat.context_of(pool), type(adapter))
        if self.options.share_connections:
            remedy = "Only an adapter that leaves TLS to verify= and cert= can share."
            events.not_shared(reason, remedy, type(adapter), _compat.host_of(pool))


def _require_no_leftover_file(pool: HTTPSConnectionPool, request: RequestTLS) -> None:
    """A file that is set on the pool stays in effect on stock, unless cert_verify replaces it."""
    on_pool = vars(pool)
    if on_pool.get("cert_file") and not request.arguments["cert_file"]:
        raise _ManagesTLS("the adapter sets cert_file")
    if not request.settings.ca_paths:  # For verify=False, stock clears them all.
        return
    for name in _CA_FILES:
        is_replaced = request.arguments[name] and not request.preloaded
        if on_pool.get(name) and not is_replaced:
            raise _ManagesTLS(f"the adapter sets {name}")
