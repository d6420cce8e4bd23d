"""What cachedssl does in place of HTTPAdapter.cert_verify.

An adapter that leaves TLS to `verify` and `cert` gets isolation, rotation, repair and the options.
Any other keeps stock's cert_verify and pooling. Both are cached, because that happens in `connect`.
"""

from __future__ import annotations

import os
import ssl
import weakref
from typing import TYPE_CHECKING, Callable, Optional, Sequence, Union, cast

from .. import _compat
from .._compat import HTTPSConnectionPool
from .._connection.info import CLIENT_CERT, ConnectionTag, RequestTLS
from .._diagnostics import events
from .._errors import MissingFile, Uncacheable, cannot_apply, requests_ssl_error
from .._options import ClientCert, Options, Path
from .._patches import Hook, full_name, is_stock, mix_in, module_of, original_class
from .._switch import is_disabled
from .._tls import frozen
from .._tls.files import Files, are_latest
from .._tls.settings import Identity, TLSSettings
from . import queues
from .pool import Pool, add_pending

if TYPE_CHECKING:
    from requests.adapters import HTTPAdapter

CertVerify = Callable[..., None]
Verify = Union[bool, Path, None]
Cert = Union[Path, Sequence[Optional[Path]], ClientCert, None]

_PATH = (str, bytes, os.PathLike)
_LEAVE_TLS_ALONE = "Only an adapter that leaves TLS to verify= and cert= can share."
_NO_DEFAULT_BUNDLE = Uncacheable(
    "requests' DEFAULT_CA_BUNDLE_PATH or urllib3's default ca_certs names no file",
    "Name a bundle in verify=.",
)

# Each requests.get has a new pool, and most often the settings of the one before.
_newest: Callable[[], RequestTLS | None] = lambda: None  # noqa: E731  Later, a weak reference.


class _ManagesTLS(Exception):
    """Why an adapter keeps stock's cert_verify."""


class RequestBinder:
    """Binds a request's `verify` and `cert` to its pool, for one adapter or for install()."""

    def __init__(self, options: Options, pool_class: type[Pool], module: str) -> None:
        self.options = options
        self.pool_class = pool_class
        # CACHEDSSL_DISABLE leaves an adapter only the requests that would lose an option.
        self.is_on = not is_disabled() or options.required_option() is not None
        self.module = module  # Where the cert_verify that calls it was written.

    def cert_verify(
        self,
        adapter: HTTPAdapter,
        stock: CertVerify,
        conn: HTTPSConnectionPool,
        url: str,
        verify: Verify,
        cert: Cert,
    ) -> None:
        """Note the request's trust and identity for `urlopen`, or leave the adapter to `stock`.

        `conn` is a pool. The last four names are requests' own, since callers may use them.
        """
        if url[:5].lower() != "https":
            _call_stock(stock, conn, url, verify, None if isinstance(cert, ClientCert) else cert)
            return
        last = None
        if isinstance(conn, Pool) and not conn._cachedssl_is_closed:
            last = conn._cachedssl_last
        try:
            # Checked once per pool; `connect` handles later changes.
            if last is None or not is_stock(stock, "requests.adapters"):
                self._require_ordinary(adapter, stock, conn, verify)
            request = self._current_request(last, type(adapter), conn, verify, cert)
            if request is not last:
                _require_no_leftover_file(conn, request)
                self._take_over(conn, request, adapter)
        except MissingFile as error:
            if not self._may_leave_to_stock(error, conn, verify, cert):
                raise OSError(str(error)) from None
            self._step_aside(_NO_DEFAULT_BUNDLE, adapter, conn, cert)
        except _ManagesTLS as reason:
            self._step_aside(Uncacheable(str(reason), _LEAVE_TLS_ALONE), adapter, conn, cert)
            _report_context_from_patch(adapter, conn)
        else:
            add_pending(conn, request)
            return
        _call_stock(stock, conn, url, verify, cert)

    def why_adapter_manages_tls(self, adapter: HTTPAdapter, stock: CertVerify) -> str | None:
        """Ours must be the first cert_verify, with requests' own next in line."""
        name: str | None = "cert_verify"
        if module_of(adapter.cert_verify) == self.module and is_stock(stock, "requests.adapters"):
            name = _compat.own_pool_getter(adapter)
        return None if name is None else f"{type(adapter).__name__} has its own {name}"

    def require_no_option(self, cert: Cert, reason: str) -> None:
        if option := self.options.required_option(cert):
            raise requests_ssl_error(cannot_apply(option, reason))

    def _require_ordinary(
        self, adapter: HTTPAdapter, stock: CertVerify, pool: HTTPSConnectionPool, verify: Verify
    ) -> None:
        """Raise unless `verify` and `cert` are all that shapes this pool's TLS.

        A tag describes only those two. For an adapter with a pin, a context or a pool of its own,
        equal tags would not mean equal trust, and our arguments could displace the adapter's.
        """
        if unsupported := _compat.why_unsupported():
            events.not_cached(unsupported, type(adapter), getattr(pool, "host", ""))
            raise _ManagesTLS(unsupported)
        if reason := self.why_adapter_manages_tls(adapter, stock):
            raise _ManagesTLS(reason)
        name = full_name(original_class(pool))
        if name not in _compat.STOCK_POOLS:
            raise _ManagesTLS(f"the pool is a {name}")
        if setting := _compat.adapter_setting(pool, _compat.preloaded_context(verify)):
            raise _ManagesTLS(f"the adapter sets {setting}")

    def _may_leave_to_stock(
        self, error: MissingFile, pool: HTTPSConnectionPool, verify: Verify, cert: Cert
    ) -> bool:
        """Whether the missing file is a library's default, so that the library says what follows.

        Fedora's requests then trusts the system store, where others raise.
        """
        if verify is True and not _compat.default_bundle():
            return True
        if self.options.required_option(cert):
            return False
        if cert and _compat.preloaded_context(verify):  # Stock would put it in the global context.
            return False
        if verify is True and _bundle(verify) in error.paths:
            return True
        pool_default = _compat.default_ca_certs_of(pool)
        return pool_default in error.paths and pool_default != _bundle(verify)

    def _current_request(
        self,
        last: RequestTLS | None,
        adapter_class: type,
        pool: HTTPSConnectionPool,
        verify: Verify,
        cert: Cert,
    ) -> RequestTLS:
        """What this request trusts and presents, given what its files hold now.

        The pool's last one, or the process's newest, is reused if its inputs are equal and none of
        its files has changed. Without that condition, an open connection would outlive a rotation.
        """
        global _newest
        options, identity = self.options, _identity(cert)
        preloaded = _compat.preloaded_context(verify)
        pool_default = _compat.default_ca_certs_of(pool)
        scope = (options.cache._tables.generation, pool.ConnectionCls, os.getpid())
        trust = (_bundle(verify), preloaded, pool_default)
        inputs = (trust, identity, adapter_class, self.module, options, scope)
        last = last or _newest()
        if last and last.inputs == inputs and are_latest(last.files):
            return last

        request = RequestTLS()
        request.inputs = inputs
        request.adapter_class = adapter_class
        request.options = options
        request.required_option = options.required_option(cert)
        request.preloaded = preloaded
        # Programs tune and replace that context, so install() keeps it.
        wants_preloaded = self.module == Hook.__module__
        if pool_default and _is_swapped(preloaded) and not request.required_option:
            wants_preloaded = True  # A context of urllib3's gets that file or the store, not both.
        keeps_preloaded = preloaded and wants_preloaded
        settings = settings_for(options, verify, cert)
        if keeps_preloaded:
            settings = settings._replace(ca_paths=())
        files = options.cache._snapshots(settings)
        if pool_default:
            settings = with_pool_default(settings, files, pool_default, preloaded)
            files = options.cache._snapshots(settings)
        request.settings = settings
        request.identity_name = settings.without_secrets().identity
        request.files = files
        cas = (*settings.ca_paths, *settings.extra_ca)
        request.ca_files = {path: file for path, file in files.items() if path in cas}
        request.tag = ConnectionTag(request.settings.hashed(files), *scope)
        request.arguments = _arguments_for_urllib3(request, pool_default)
        if keeps_preloaded:
            request.arguments["ssl_context"] = preloaded
        _newest = weakref.ref(request)
        return request

    def _take_over(self, pool: HTTPSConnectionPool, request: RequestTLS, adapter: object) -> None:
        if not isinstance(pool, self.pool_class):
            mix_in(pool, self.pool_class)
        ours = cast(Pool, pool)
        ours._cachedssl_last = request
        ours._cachedssl_is_closed = False
        ours._cachedssl_session = weakref.ref(adapter)
        queues.track(_compat.manager_of(adapter), ours)

    def _step_aside(self, why: Uncacheable, adapter: HTTPAdapter, pool: object, cert: Cert) -> None:
        self.require_no_option(cert, str(why))
        if self.options.share_connections:
            events.not_shared(why, type(adapter), getattr(pool, "host", ""))


def _require_no_leftover_file(pool: HTTPSConnectionPool, request: RequestTLS) -> None:
    """Raise if the pool has a file that stock would go on using for this request.

    Stock's cert_verify overwrites only some of the pool's attributes. A client certificate or a CA
    directory that an adapter has put there stays in effect, and ours would drop it. urllib3's own
    default is nobody's setting, and the request already has it wherever it applies.
    """
    on_pool = vars(pool)
    if on_pool.get("cert_file") and not request.arguments["cert_file"]:
        raise _ManagesTLS("the adapter sets cert_file")
    if request.settings.verify_mode == ssl.CERT_NONE:  # Then stock clears them all.
        return
    for name in ("ca_certs", "ca_cert_dir"):
        is_replaced = request.arguments[name] and not request.preloaded
        is_nobodys = name == "ca_certs" and _compat.default_ca_certs_of(pool)
        if on_pool.get(name) and not (is_replaced or is_nobodys):
            raise _ManagesTLS(f"the adapter sets {name}")


def _report_context_from_patch(adapter: HTTPAdapter, pool: object) -> None:
    """pip-system-certs 4 fills a context for every adapter, before cachedssl can take part."""
    if not _compat.has_patched_init_poolmanager():
        return
    context = _compat.supplied_context(pool)
    if context is None or frozen.is_ours(context) or context is _compat.preloaded_context(True):
        return
    reason = "the CAs in the ssl_context that a patch of HTTPAdapter.init_poolmanager supplies"
    remedy = "Reuse one Session, or remove that patch (pip-system-certs has one) and name a bundle."
    events.not_cached(Uncacheable(reason, remedy), type(adapter), getattr(pool, "host", ""))


def _call_stock(stock: CertVerify, pool: object, url: str, verify: Verify, cert: Cert) -> None:
    """A patch may give `verify` or `cert` other meanings, so only paths are looked at."""
    bundle = None
    if isinstance(verify, _PATH) and url[:5].lower() == "https":
        bundle = _bundle(verify)
    identity = None
    if isinstance(cert, _PATH):
        identity = _identity(cert)
    elif isinstance(cert, Sequence) and not isinstance(cert, ClientCert) and len(cert) >= 2:
        identity = _identity([path if isinstance(path, _PATH) else None for path in cert])
    ca_paths = (bundle,) if bundle else ()
    TLSSettings(ssl.CERT_NONE, ca_paths, identity=identity).refuse_secrets_as_paths()
    stock(pool, url, verify, cert)


def settings_for(options: Options, verify: Verify, cert: Cert) -> TLSSettings:
    """Read `verify` and `cert` as HTTPAdapter.cert_verify does.

    With `verify=False`, a new connection also loads the system store. That is left out here: an
    open connection that verifies nothing does not depend on it.
    """
    bundle, identity = _bundle(verify), _identity(cert)
    if bundle is None:
        return TLSSettings(ssl.CERT_NONE, identity=identity, configure=options.configure)
    return TLSSettings(ssl.CERT_REQUIRED, (bundle,), options.extra_ca, identity, options.configure)


def with_pool_default(
    settings: TLSSettings, files: Files, default: str, preloaded: object
) -> TLSSettings:
    """Add urllib3's default `ca_certs` where stock's cert_verify would leave it on the pool.

    It does so beside a directory, and beside the global context of requests 2.32.0 to 2.32.4.
    """
    if _is_swapped(preloaded):
        return settings._replace(ca_paths=(default,))
    has_directory = any(files[path].is_directory for path in settings.ca_paths)
    if default in settings.ca_paths or not (has_directory or preloaded):
        return settings
    return settings._replace(ca_paths=(default, *settings.ca_paths))


def _is_swapped(preloaded: object) -> bool:
    """truststore swaps requests' global context for one that trusts the system store alone."""
    return preloaded is not None and not _compat.is_safe_to_cache(type(preloaded))


def _bundle(verify: Verify) -> str | None:
    if not verify:
        return None
    path = _compat.default_bundle() if verify is True else os.fsdecode(verify)
    if path.startswith("~") and os.path.exists(path):
        return os.path.expanduser(path)  # requests looks for it as it is, and urllib3 expands it.
    return path


def _identity(cert: Cert) -> Identity | None:
    if isinstance(cert, ClientCert):
        return cert._identity
    if isinstance(cert, _PATH):
        cert = cert, None
    if not cert or not cert[0]:
        return None
    return Identity(os.fsdecode(cert[0]), os.fsdecode(cert[1]) if cert[1] else None)


def _arguments_for_urllib3(request: RequestTLS, pool_default: str | None) -> dict[str, object]:
    """What stock's cert_verify would have set, had it been the first to use the pool."""
    settings = request.settings
    arguments: dict[str, object] = dict.fromkeys(_compat.REQUEST_ARGUMENTS)
    arguments["cert_reqs"] = settings.verify_mode.name
    if settings.ca_paths and not _is_swapped(request.preloaded):
        bundle = request.files[settings.ca_paths[-1]]
        arguments["ca_cert_dir" if bundle.is_directory else "ca_certs"] = bundle.path
    if pool_default in settings.ca_paths:
        arguments["ca_certs"] = pool_default
    if identity := settings.identity:
        paths = (CLIENT_CERT, None) if identity.is_any_format else (identity.cert, identity.key)
        arguments["cert_file"], arguments["key_file"] = paths
    return arguments
