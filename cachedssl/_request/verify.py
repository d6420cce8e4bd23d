"""What cachedssl does in place of HTTPAdapter.cert_verify.

An adapter that leaves TLS to `verify` and `cert` gets isolation, rotation, repair and the options.
Any other keeps stock's cert_verify and pooling. Both are cached, because that happens in `connect`.
"""

from __future__ import annotations

import os
import ssl
import weakref
from typing import TYPE_CHECKING, Callable, NamedTuple, Optional, Sequence, Union, cast

from .. import _compat
from .._compat import HTTPSConnectionPool
from .._connection.info import CLIENT_CERT, ConnectionTag, RequestTLS
from .._diagnostics import events
from .._errors import MissingFile, NotShared, Uncacheable, cannot_apply, requests_ssl_error
from .._options import ClientCert, Options, Path
from .._patches import Hook, full_name, is_stock, mix_in, module_of, original_class
from .._switch import is_disabled
from .._tls import frozen
from .._tls.files import Files, are_current_and_untouched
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
_NO_DEFAULT_BUNDLE = NotShared(
    "requests' DEFAULT_CA_BUNDLE_PATH or urllib3's default ca_certs names no file",
    "Name a bundle in verify=.",
)

# The RequestTLS that was made last. It is weak, so that it keeps no key alive.
_newest: weakref.ref[RequestTLS] | None = None


class _Inputs(NamedTuple):
    """All that a RequestTLS is made from, apart from the content of its files."""

    bundle: str | None  # `verify`, as a path. None for verify=False.
    identity: Identity | None  # `cert`.
    preloaded: object  # The global context that requests 2.32.0 to 2.32.4 has for verify=True.
    pool_default: str | None  # The `ca_certs` that Debian's urllib3 gives every pool.
    adapter_class: type
    is_for_install: bool
    options: Options
    required_option: str | None
    # The rest go into its tag.
    generation: object
    connection_class: type
    process: int


class _ManagesTLS(Exception):
    """Why an adapter keeps stock's cert_verify."""


class RequestBinder:
    """Binds a request's `verify` and `cert` to its pool, for one adapter or for install()."""

    def __init__(self, options: Options, pool_class: type[Pool], module: str) -> None:
        self.options = options
        self.pool_class = pool_class
        # Even under CACHEDSSL_DISABLE, it stays on for extra_ca or configure, which stock drops.
        self.is_on = not is_disabled() or options.required_option() is not None
        self.module = module  # Where the cert_verify that calls it was written.
        self.is_for_install = module == Hook.__module__  # An adapter's is a method, and no hook.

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
        if not is_https(url):
            if isinstance(cert, ClientCert):  # Plain HTTP sends none, and stock would refuse it.
                cert = None
            _call_stock(stock, conn, url, verify, cert)
            return
        last = None
        if isinstance(conn, Pool) and not conn._cachedssl_is_closed:
            last = conn._cachedssl_last
        try:
            # Checked once per pool; `connect` handles later changes.
            if last is None or not is_stock(stock, "requests.adapters"):
                self._require_ordinary(adapter, stock, conn, verify)
            request = _current_request(self._inputs(adapter, conn, verify, cert), last)
            if request is not last:
                _require_no_leftover_file(conn, request)
                self._take_over(conn, request, adapter)
        except MissingFile as error:
            if not self._may_leave_to_stock(error, conn, verify, cert):
                raise OSError(str(error)) from None
            self._step_aside(_NO_DEFAULT_BUNDLE, adapter, conn, cert)
        except _ManagesTLS as reason:
            self._step_aside(NotShared(str(reason), _LEAVE_TLS_ALONE), adapter, conn, cert)
            _report_context_from_patch(adapter, conn)
        else:
            add_pending(conn, request)
            return
        _call_stock(stock, conn, url, verify, cert)

    def why_adapter_manages_tls(self, adapter: HTTPAdapter, stock: CertVerify) -> str | None:
        """Ours must be the first cert_verify, with requests' own next in line."""
        is_ours_first = module_of(adapter.cert_verify) == self.module
        if not is_ours_first or not is_stock(stock, "requests.adapters"):
            return f"{type(adapter).__name__} has its own cert_verify"
        getter = _compat.own_pool_getter(adapter)
        if getter is not None:
            return f"{type(adapter).__name__} has its own {getter}"
        return None

    def require_no_option(self, cert: Cert, reason: str) -> None:
        option = self.options.required_option(cert)
        if option is not None:
            raise requests_ssl_error(cannot_apply(option, reason))

    def _require_ordinary(
        self, adapter: HTTPAdapter, stock: CertVerify, pool: HTTPSConnectionPool, verify: Verify
    ) -> None:
        """Raise unless `verify` and `cert` are all that shapes this pool's TLS.

        A tag describes only those two. For an adapter with a pin, a context or a pool of its own,
        equal tags would not mean equal trust, and our arguments could displace the adapter's.
        """
        unsupported = _compat.why_unsupported()
        if unsupported is not None:
            events.not_cached(unsupported, type(adapter), _compat.host_of(pool))
            raise _ManagesTLS(unsupported)
        reason = self.why_adapter_manages_tls(adapter, stock)
        if reason is not None:
            raise _ManagesTLS(reason)
        name = full_name(original_class(pool))
        if name not in _compat.STOCK_POOLS:
            raise _ManagesTLS(f"the pool is a {name}")
        setting = _compat.adapter_setting(pool, _compat.preloaded_context(verify))
        if setting is not None:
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

    def _inputs(
        self, adapter: HTTPAdapter, pool: HTTPSConnectionPool, verify: Verify, cert: Cert
    ) -> _Inputs:
        return _Inputs(
            identity=_identity(cert),
            bundle=_bundle(verify),
            preloaded=_compat.preloaded_context(verify),
            pool_default=_compat.default_ca_certs_of(pool),
            adapter_class=type(adapter),
            is_for_install=self.is_for_install,
            options=self.options,
            required_option=self.options.required_option(cert),
            generation=self.options.cache._tables.generation,
            connection_class=pool.ConnectionCls,
            process=os.getpid(),
        )

    def _take_over(self, pool: HTTPSConnectionPool, request: RequestTLS, adapter: object) -> None:
        if not isinstance(pool, self.pool_class):
            mix_in(pool, self.pool_class)
        ours = cast(Pool, pool)
        ours._cachedssl_last = request
        ours._cachedssl_is_closed = False
        ours._cachedssl_session = weakref.ref(adapter)
        queues.track(_compat.manager_of(adapter), ours)

    def _step_aside(self, why: NotShared, adapter: HTTPAdapter, pool: object, cert: Cert) -> None:
        """The request is about to be left to stock. Raise if it would lose an option there."""
        self.require_no_option(cert, why.reason)
        if self.options.share_connections:
            events.not_shared(why, type(adapter), _compat.host_of(pool))


def _current_request(inputs: _Inputs, pools_last: RequestTLS | None) -> RequestTLS:
    """What a request trusts and presents, given what its files hold now.

    Most requests are like the one before, and get the same object. That one is the pool's last. A
    new pool, as each requests.get has, tries the newest of the process instead.
    """
    global _newest
    earlier = pools_last
    if earlier is None and _newest is not None:
        earlier = _newest()
    # Without the look at the files, an open connection would outlive their replacement.
    if earlier and earlier.inputs == inputs and are_current_and_untouched(earlier.files):
        return earlier
    request = _new_request(inputs)
    _newest = weakref.ref(request)
    return request


def _new_request(inputs: _Inputs) -> RequestTLS:
    """Raises MissingFile if one of its files is not there."""
    cache = inputs.options.cache
    keeps_preloaded = _keeps_preloaded(inputs)
    settings = _settings(inputs.options, inputs.bundle, inputs.identity)
    if keeps_preloaded:  # It has its CAs already, so the bundle need not even exist.
        settings = settings._replace(ca_paths=())
    files = cache._snapshots(settings)
    if inputs.pool_default:
        settings = with_pool_default(settings, files, inputs.pool_default, inputs.preloaded)
        files = cache._snapshots(settings)

    request = RequestTLS()
    request.inputs = inputs
    request.adapter_class = inputs.adapter_class
    request.options = inputs.options
    request.required_option = inputs.required_option
    request.preloaded = inputs.preloaded
    request.settings = settings
    request.identity_name = settings.without_secrets().identity
    request.files = files
    request.ca_files = _ca_files(settings, files)
    request.tag = ConnectionTag(
        settings.hashed(files), inputs.generation, inputs.connection_class, inputs.process
    )
    request.arguments = _arguments_for_urllib3(request, inputs.pool_default)
    if keeps_preloaded:
        request.arguments["ssl_context"] = inputs.preloaded
    return request


def _keeps_preloaded(inputs: _Inputs) -> bool:
    """Whether the request uses the global context of requests 2.32.0 to 2.32.4, not a bundle."""
    if not inputs.preloaded:
        return False
    if inputs.is_for_install:  # Programs tune and replace that context, and install() obeys them.
        return True
    # An adapter loads the bundle for itself. But with truststore on Debian, stock trusts both the
    # system store and the pool's default file, and a context from urllib3 gets only one of those.
    needs_both = bool(inputs.pool_default) and _is_swapped(inputs.preloaded)
    return needs_both and inputs.required_option is None


def _ca_files(settings: TLSSettings, files: Files) -> Files:
    sources = (*settings.ca_paths, *settings.extra_ca)
    return {path: file for path, file in files.items() if path in sources}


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
    if _is_left_over(request, on_pool, "ca_certs") and not _compat.default_ca_certs_of(pool):
        raise _ManagesTLS("the adapter sets ca_certs")
    if _is_left_over(request, on_pool, "ca_cert_dir"):
        raise _ManagesTLS("the adapter sets ca_cert_dir")


def _is_left_over(request: RequestTLS, on_pool: dict[str, object], name: str) -> bool:
    """Whether the pool has that attribute set, and stock would not overwrite it for `request`."""
    is_overwritten = request.arguments[name] and not request.preloaded
    return bool(on_pool.get(name)) and not is_overwritten


def _report_context_from_patch(adapter: HTTPAdapter, pool: object) -> None:
    """pip-system-certs 4 fills a context for every adapter, before cachedssl can take part."""
    if not _compat.has_patched_init_poolmanager():
        return
    context = _compat.supplied_context(pool)
    if context is None or context is _compat.preloaded_context(True):
        return
    if frozen.is_from_cachedssl(context):
        return
    reason = "the CAs in the ssl_context that a patch of HTTPAdapter.init_poolmanager supplies"
    remedy = "Reuse one Session, or remove that patch (pip-system-certs has one) and name a bundle."
    events.not_cached(Uncacheable(reason, remedy), type(adapter), _compat.host_of(pool))


def is_https(url: str) -> bool:
    """As requests decides it."""
    return url[:5].lower() == "https"


def _call_stock(stock: CertVerify, pool: object, url: str, verify: Verify, cert: Cert) -> None:
    """Stock's error for a missing file quotes its name in full, even if that is a key's text.

    A patch may give `verify` or `cert` other meanings, so only paths are looked at.
    """
    bundle = None
    if isinstance(verify, _PATH) and is_https(url):
        bundle = _bundle(verify)
    ca_paths = (bundle,) if bundle else ()
    TLSSettings(ssl.CERT_NONE, ca_paths, identity=_paths_in(cert)).refuse_secrets_as_paths()
    stock(pool, url, verify, cert)


def _paths_in(cert: Cert) -> Identity | None:
    if isinstance(cert, _PATH):
        return _identity(cert)
    if isinstance(cert, ClientCert) or not isinstance(cert, Sequence) or len(cert) < 2:
        return None
    return _identity([item if isinstance(item, _PATH) else None for item in cert])


def settings_for(options: Options, verify: Verify, cert: Cert) -> TLSSettings:
    """Read `verify` and `cert` as HTTPAdapter.cert_verify does.

    With `verify=False`, a new connection also loads the system store. That is left out here: an
    open connection that verifies nothing does not depend on it.
    """
    return _settings(options, _bundle(verify), _identity(cert))


def _settings(options: Options, bundle: str | None, identity: Identity | None) -> TLSSettings:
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
    is_left_on_pool = has_directory or preloaded
    if is_left_on_pool and default not in settings.ca_paths:
        return settings._replace(ca_paths=(default, *settings.ca_paths))
    return settings


def _is_swapped(preloaded: object) -> bool:
    """truststore swaps requests' global context for one that trusts the system store alone."""
    return preloaded is not None and not _compat.is_safe_to_cache(type(preloaded))


def _bundle(verify: Verify) -> str | None:
    if not verify:
        return None
    if verify is True:
        path = _compat.default_bundle()
    else:
        path = os.fsdecode(verify)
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
    cert_path = os.fsdecode(cert[0])
    if not cert[1]:
        return Identity(cert_path)
    return Identity(cert_path, os.fsdecode(cert[1]))


def _arguments_for_urllib3(request: RequestTLS, pool_default: str | None) -> dict[str, object]:
    """What stock's cert_verify would have set, had it been the first to use the pool."""
    settings = request.settings
    arguments: dict[str, object] = dict.fromkeys(_compat.REQUEST_ARGUMENTS)
    arguments["cert_reqs"] = settings.verify_mode.name
    if settings.ca_paths and not _is_swapped(request.preloaded):
        bundle = request.files[settings.ca_paths[-1]]
        if bundle.is_directory:
            arguments["ca_cert_dir"] = bundle.path
        else:
            arguments["ca_certs"] = bundle.path
    if pool_default in settings.ca_paths:
        arguments["ca_certs"] = pool_default
    identity = settings.identity
    if identity is None:
        return arguments
    if identity.is_any_format:
        arguments["cert_file"] = CLIENT_CERT
    else:
        arguments["cert_file"] = identity.cert
        arguments["key_file"] = identity.key
    return arguments
