"""The adapter and the Session."""

from __future__ import annotations

import functools
import re
import weakref
from contextvars import ContextVar
from importlib import import_module
from typing import TYPE_CHECKING, Any, Callable, TypeVar, cast

import requests
import urllib3
from requests.adapters import DEFAULT_POOLBLOCK, DEFAULT_POOLSIZE, DEFAULT_RETRIES

from . import _compat
from ._compat import HTTPSConnectionPool
from ._diagnostics import events
from ._errors import Uncacheable, cannot_apply
from ._imports import PACKAGE
from ._install import binder_for, is_installed
from ._options import IDLE_SECONDS, MAX_AGE_SECONDS, ClientCert, ExtraCA, Options, check_options
from ._patches import defined_class, mix_in, module_of, temporarily
from ._request import queues
from ._request.pool import Pool
from ._request.verify import Cert, RequestBinder, Verify, is_https
from ._switch import is_disabled
from ._tls.cache import ContextCache
from ._tls.settings import Configure, Source

if TYPE_CHECKING:
    from requests import Session as _RequestsSession
    from requests.adapters import HTTPAdapter
    from urllib3 import PoolManager
else:
    _RequestsSession = defined_class(import_module("requests.sessions"), "Session")
    HTTPAdapter = _compat.adapter_class()
    PoolManager = defined_class(import_module("urllib3.poolmanager"), "PoolManager")

_POOLING = ("pool_connections", "pool_maxsize", "max_retries", "pool_block")
_UNKNOWN_CA = re.compile("unable to get (local )?issuer|self.signed certificate")
_Init = TypeVar("_Init", bound=Callable[..., None])

# The proof from each cert_verify within the `send` that is under way in this thread.
_verified: ContextVar[list[object] | None] = ContextVar("cachedssl.verified", default=None)


def _noting_what_was_given(init: _Init) -> _Init:
    """The next class in line has its own defaults, and may take fewer arguments than we do."""

    @functools.wraps(init)
    def wrapper(self: object, *args: object, **kwargs: object) -> None:
        pooling = dict(zip(_POOLING, args))
        for name in _POOLING:
            if name in kwargs:
                pooling[name] = kwargs[name]
        init(self, *args, **kwargs, _given_pooling=pooling)

    return cast(_Init, wrapper)


class CachedSSLAdapter(HTTPAdapter):
    """An HTTPAdapter that loads each CA bundle once. It takes all of HTTPAdapter's arguments.

    :param cache: Where contexts are kept. The default is process-wide.
    :param extra_ca: CAs to trust beside `verify`: a path, PEM text, PEM or DER bytes, or a list.
    :param configure: Called with each new origin context before it is frozen. Its identity is part
        of the cache key, so define it once. It may not change verify_mode or check_hostname.
    :param share_connections: Lend keep-alive connections to every other Session that opted in.
    :param idle_timeout: Seconds after which an unused shared connection is closed.
    :param share_tunnels: Also lend connections that go through a proxy.
    :param max_age: Seconds after which a connection is not lent again.

    Example::

        session = requests.Session()
        session.mount("https://", cachedssl.CachedSSLAdapter(max_retries=3))
    """

    __module__ = PACKAGE  # Pickles name the public path.
    _cachedssl_binder = binder_for(Options(), __name__)

    @_noting_what_was_given
    def __init__(
        self,
        pool_connections: int = DEFAULT_POOLSIZE,
        pool_maxsize: int = DEFAULT_POOLSIZE,
        max_retries: urllib3.Retry | int | None = DEFAULT_RETRIES,
        pool_block: bool = DEFAULT_POOLBLOCK,
        *,
        cache: ContextCache | None = None,
        extra_ca: ExtraCA | None = None,
        configure: Configure | None = None,
        share_connections: bool = False,
        idle_timeout: float = IDLE_SECONDS,
        share_tunnels: bool = False,
        max_age: float = MAX_AGE_SECONDS,
        **kwargs: Any,
    ) -> None:
        options = check_options(
            cache=cache,
            extra_ca=extra_ca,
            configure=configure,
            share_connections=share_connections,
            idle_timeout=idle_timeout,
            share_tunnels=share_tunnels,
            max_age=max_age,
        )
        self._cachedssl_binder = binder_for(options, __name__)
        pooling = kwargs.pop("_given_pooling")
        super().__init__(**pooling, **kwargs)
        _adopt_manager(self, _compat.manager_of(self))

    def __getstate__(self) -> dict[str, Any]:
        options = self._cachedssl_binder.options.as_arguments()
        return {**super().__getstate__(), "cachedssl": options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        options = check_options(**state.pop("cachedssl", {}))
        self._cachedssl_binder = binder_for(options, __name__)
        super().__setstate__(state)
        _adopt_manager(self, _compat.manager_of(self))

    def proxy_manager_for(self, *args: Any, **kwargs: Any) -> Any:
        manager = super().proxy_manager_for(*args, **kwargs)
        _adopt_manager(self, manager)
        return manager

    def send(
        self, request: requests.PreparedRequest, *args: Any, **kwargs: Any
    ) -> requests.Response:
        binder = self._cachedssl_binder
        cert = _cert_among(args, kwargs)
        option = binder.options.required_option(cert)
        if option is None or not is_https(str(request.url)):
            return super().send(request, *args, **kwargs)
        # A subclass or a later base may never call our cert_verify, and must not drop the options.
        reason = binder.why_adapter_manages_tls(self, super().cert_verify)
        if reason is not None:
            binder.require_no_option(cert, reason)
        verified: list[object] = []
        token = _verified.set(verified)
        try:
            response = super().send(request, *args, **kwargs)
        except urllib3.exceptions.SSLError as error:  # Our pool's refusal, if `send` let it pass.
            raise requests.exceptions.SSLError(error, request=request) from error
        finally:
            _verified.reset(token)
        if _proof(self, cert) not in verified and _compat.may_be_live(response):
            response.close()
            binder.require_no_option(cert, f"{type(self).__name__} has its own send")
        return response

    def cert_verify(self, conn: HTTPSConnectionPool, url: str, verify: Verify, cert: Cert) -> None:
        verified = _verified.get()
        if verified is not None:
            verified.append(_proof(self, cert))
        binder = self._cachedssl_binder
        if not isinstance(conn, Pool):  # The adapter's own getter may have made it.
            if not binder.is_on and not isinstance(cert, ClientCert):
                super().cert_verify(conn, url, verify, cert)  # type: ignore[arg-type]
                return
            _adopt_pool(conn, binder.options, _compat.manager_of(self))
        binder.cert_verify(self, super().cert_verify, conn, url, verify, cert)

    def close(self) -> None:
        queues.close_all_idle(_compat.manager_of(self))
        super().close()


class _Manager:
    """Mixed into the adapter's pool managers, so that any subclass's pools are cached too."""

    _cachedssl_options: Options
    _cachedssl_main: weakref.ref[object]  # The adapter's poolmanager, which tracks all its pools.

    def _new_pool(self, *args: Any, **kwargs: Any) -> Any:
        pool = super()._new_pool(*args, **kwargs)  # type: ignore[misc]
        _adopt_pool(pool, self._cachedssl_options, self._cachedssl_main())
        return pool


def _adopt_manager(adapter: CachedSSLAdapter, manager: object) -> None:
    binder = adapter._cachedssl_binder
    if not binder.is_on:
        return
    if not isinstance(manager, PoolManager) or isinstance(manager, _Manager):
        return
    main = _compat.manager_of(adapter) or manager
    vars(manager).update(_cachedssl_options=binder.options, _cachedssl_main=weakref.ref(main))
    mix_in(manager, _Manager)


def _adopt_pool(pool: object, options: Options, main_manager: object) -> None:
    if isinstance(pool, HTTPSConnectionPool) and _compat.why_unsupported() is None:
        vars(pool)["_cachedssl_options"] = options
        mix_in(pool, Pool)
        queues.track(main_manager, pool)


def _cert_among(args: tuple[Cert, ...], kwargs: dict[str, Cert]) -> Cert:
    """After the request, `send` takes stream, timeout, verify, cert and proxies."""
    if len(args) > 3:
        return args[3]
    return kwargs.get("cert")


def _proof(adapter: CachedSSLAdapter, cert: object) -> object:
    """Which options a call of cert_verify has applied: the adapter's, and perhaps a ClientCert."""
    if isinstance(cert, ClientCert):
        return adapter, cert
    return adapter, None


def _new_adapter(
    spare: HTTPAdapter | None, pooling: tuple[Any, ...], **options: Any
) -> CachedSSLAdapter:
    """It takes over the pool manager of `spare`, the adapter that it replaces, if that saves work.

    pip-system-certs 4 patches init_poolmanager to load the system store twice. requests' Session
    has paid that for two adapters already, and ours would pay it for two more.
    """
    is_patched = _compat.has_patched_init_poolmanager()
    inherits_the_patch = is_patched and "init_poolmanager" not in vars(CachedSSLAdapter)
    if spare is None or not inherits_the_patch:
        return CachedSSLAdapter(*pooling, **options)
    adapter = CachedSSLAdapter.__new__(CachedSSLAdapter)

    def init_poolmanager(*args: Any, **kwargs: Any) -> None:
        if _compat.pool_sizes(adapter) != _compat.pool_sizes(spare):
            CachedSSLAdapter.init_poolmanager(adapter, *args, **kwargs)
            return
        for name, value in vars(spare).items():  # The patch may have set more than `poolmanager`.
            vars(adapter).setdefault(name, value)

    with temporarily(adapter, {"init_poolmanager": init_poolmanager}):
        CachedSSLAdapter.__init__(adapter, *pooling, **options)
    return adapter


def _explain_if_it_lacks(extra_ca: tuple[Source, ...], adapter: object) -> None:
    options = _options_of(adapter)
    if options is not None and options.extra_ca and set(extra_ca).issubset(options.extra_ca):
        return
    cause = f"the {type(adapter).__name__} that was mounted on the Session lacks its extra_ca"
    fix = "Mount a CachedSSLAdapter(extra_ca=...), or give Session the adapter's arguments."
    events.warn(f"A server's certificate was refused, and {cause}. {fix}")


def _options_of(adapter: object) -> Options | None:
    """None unless it is a CachedSSLAdapter, of this or another copy of cachedssl."""
    binder: RequestBinder | None = getattr(adapter, "_cachedssl_binder", None)
    if binder is None:
        return None
    return binder.options


class Session(_RequestsSession):
    """A requests.Session with a CachedSSLAdapter mounted. The keywords are the adapter's.

    Example::

        with cachedssl.Session(extra_ca="corp-ca.pem") as session:
            session.get("https://api.example.com")
    """

    __module__ = PACKAGE
    __attrs__ = [*_RequestsSession.__attrs__, "_cachedssl_given"]  # noqa: RUF012  What is pickled.
    _cachedssl_given: tuple[str, ...] = ()  # Which of extra_ca and configure it was made with.
    _cachedssl_extra_ca: tuple[Source, ...] = ()  # Only for the log, and so not pickled.

    def __init__(
        self,
        *,
        pool_connections: int = DEFAULT_POOLSIZE,
        pool_maxsize: int = DEFAULT_POOLSIZE,
        max_retries: urllib3.Retry | int | None = DEFAULT_RETRIES,
        pool_block: bool = DEFAULT_POOLBLOCK,
        cache: ContextCache | None = None,
        extra_ca: ExtraCA | None = None,
        configure: Configure | None = None,
        share_connections: bool = False,
        idle_timeout: float = IDLE_SECONDS,
        share_tunnels: bool = False,
        max_age: float = MAX_AGE_SECONDS,
    ) -> None:
        super().__init__()
        pooling = pool_connections, pool_maxsize, max_retries, pool_block
        adapter = _new_adapter(
            self._spare_adapter("https://"),
            pooling,
            cache=cache,
            extra_ca=extra_ca,
            configure=configure,
            share_connections=share_connections,
            idle_timeout=idle_timeout,
            share_tunnels=share_tunnels,
            max_age=max_age,
        )
        self.mount("https://", adapter)
        # Plain HTTP gets the pool sizes and retries too. Stock's adapter would refuse a ClientCert.
        self.mount("http://", _new_adapter(self._spare_adapter("http://"), pooling, cache=cache))
        options = adapter._cachedssl_binder.options
        self._cachedssl_extra_ca = options.extra_ca
        given = []
        if options.extra_ca:
            given.append("extra_ca")
        if options.configure:
            given.append("configure")
        self._cachedssl_given = tuple(given)

    def _spare_adapter(self, prefix: str) -> HTTPAdapter | None:
        """The adapter that requests has just mounted, if no other code can have got hold of it."""
        if module_of(super().__init__) != "requests.sessions":
            return None
        if module_of(self.mount) != "requests.sessions":
            return None
        adapter = self.adapters.get(prefix)
        if type(adapter) is not HTTPAdapter:
            return None
        return adapter

    def send(self, request: requests.PreparedRequest, **kwargs: Any) -> requests.Response:
        try:
            return super().send(request, **kwargs)
        except requests.exceptions.SSLError as error:
            # A redirect has a call of its own.
            is_own = error.request is request
            if is_own and "extra_ca" in self._cachedssl_given and _UNKNOWN_CA.search(str(error)):
                adapter = super().get_adapter(str(request.url))
                _explain_if_it_lacks(self._cachedssl_extra_ca, adapter)
            raise

    def get_adapter(self, url: str) -> requests.adapters.BaseAdapter:
        """`configure` may narrow trust, so an adapter that is mounted later must have its own.

        An adapter that is no HTTPAdapter is taken for a mock, which needs none.
        """
        adapter = super().get_adapter(url)
        if not isinstance(adapter, HTTPAdapter) or not is_https(url):
            return adapter
        options = _options_of(adapter)
        if options is None and not (is_installed() or is_disabled()):
            reason = "an adapter that was mounted on a cachedssl.Session has replaced cachedssl's"
            remedy = "Call install(), or mount a class Both(ThatAdapter, CachedSSLAdapter)."
            events.not_cached(Uncacheable(reason, remedy), type(adapter))
        has_configure = options is not None and options.configure is not None
        if "configure" in self._cachedssl_given and not has_configure:
            reason = f"the {type(adapter).__name__} that was mounted later lacks it"
            fix = "Mount a CachedSSLAdapter(configure=...), or give Session its arguments."
            raise requests.exceptions.SSLError(f"{cannot_apply('configure', reason)} {fix}")
        return adapter
