"""Runs urllib3's `connect` with the chosen context, or leaves it to stock and says why."""

from __future__ import annotations

import copyreg
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Callable, Iterator, SupportsIndex

import urllib3

from .. import _compat
from .._compat import HTTPSConnection
from .._diagnostics import counts, events
from .._errors import ContextError, Uncacheable, cannot_apply, does_not_load
from .._patches import is_stock, original_class, temporarily
from .._tls.cache import ContextCache, Lookup, default_cache
from .._tls.files import signature, snapshot
from .._tls.fill import refuse_if_encrypted
from .._tls.frozen import SharedContextError
from .choose import ConnectOverrides, choose
from .info import NO_INFO, ConnectionInfo, attach_new_info, info_of

if TYPE_CHECKING:
    _AnyConnection = HTTPSConnection
else:
    _AnyConnection = object

Connect = Callable[[], None]
_PATCHED = "another library has patched urllib3's connect"


class Connection(HTTPSConnection):
    """Sits directly before urllib3's class, beneath any subclass's `connect`."""

    _cachedssl: ConnectionInfo

    def connect(self) -> None:
        connect(self, super().connect, default_cache)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        """urllib3's exceptions hold the connection, so it pickles as it would on stock."""
        state = {name: value for name, value in vars(self).items() if "_cachedssl" not in name}
        return copyreg._reconstructor, (original_class(self), object, None), state  # type: ignore[attr-defined]


class MustReachOurs(_AnyConnection):
    """Sits before a class that has its own `connect`, for a request whose options it could lose."""

    _cachedssl: ConnectionInfo

    def connect(self) -> None:
        info = self._cachedssl
        count = info.decision_count
        super().connect()
        if info.required_option and info.decision_count == count:
            self.close()
            reason = f"{original_class(self).__module__} has its own way to connect"
            raise urllib3.exceptions.SSLError(cannot_apply(info.required_option, reason))


def connect(conn: HTTPSConnection, next_connect: Connect, cache: ContextCache) -> None:
    """Connect in one of three ways, depending on what `next_connect` is.

    If it is urllib3's own, it runs with the context that we choose. If another library has patched
    it, the patch decides, unless that would lose one of the request's options.
    """
    info = info_of(conn)
    if info is NO_INFO:
        info = attach_new_info(conn)
    if info.is_decided:
        next_connect()
        return
    info.environment, info.fallback_cache = None, cache
    counts.add(connections=1)
    try:
        if _would_give_away_its_identity(conn):
            from . import global_context

            global_context.connect(conn, info, lambda: _run(conn, info, next_connect), next_connect)
        else:
            _run(conn, info, next_connect)
        if info.request is not None:
            info.request.options.cache._tables.note_working(info.request.files)
    except ContextError as error:
        if info.in_urlopen:  # Our pool raises it from there, so that it is not retried.
            raise
        raise urllib3.exceptions.SSLError(str(error)) from error.__cause__
    finally:
        _compat.forget_openssl_error()


def _would_give_away_its_identity(conn: HTTPSConnection) -> bool:
    """Whether urllib3 would load it into the global context of requests 2.32.0 to 2.32.4."""
    context = _compat.preloaded_context(verify=True)
    if context is None:
        return False
    arguments = _compat.tls_arguments(conn)
    return bool(arguments["cert_file"]) and arguments["ssl_context"] is context


def _run(conn: HTTPSConnection, info: ConnectionInfo, next_connect: Connect) -> None:
    if is_stock(next_connect, "urllib3.connection"):
        _connect_directly(conn, info, next_connect)
    elif info.required_option:
        _override_patch(conn, info, next_connect)
    else:
        _leave_to_patch(conn, info, next_connect)


def _connect_directly(conn: HTTPSConnection, info: ConnectionInfo, stock_connect: Connect) -> None:
    info.decision_count += 1
    with temporarily(info, {"is_decided": True}):
        try:
            with _chosen_context(conn, info):
                return stock_connect()
        except ContextError as error:
            _allow_or_raise(conn, info, error)
        _refuse_to_prompt(info)
        try:
            stock_connect()
        finally:
            _after_stock_connect(conn, info)


def _leave_to_patch(conn: HTTPSConnection, info: ConnectionInfo, patched_connect: Connect) -> None:
    """Run another library's `connect` without a context of ours.

    The patch may change the TLS arguments after we have read them, so a context that we chose now
    could hold the wrong trust. If install()'s hook lies beneath the patch, it still gets to choose.
    If it does not, the load is reported as uncached, and the connection is not reused if a file
    changed meanwhile.
    """
    count = info.decision_count
    _refuse_to_prompt(info)
    try:
        patched_connect()
    finally:
        if info.decision_count == count:
            info.decision_count += 1
            _allow_or_raise(conn, info, Uncacheable(_PATCHED))
            _after_stock_connect(conn, info)


def _override_patch(conn: HTTPSConnection, info: ConnectionInfo, patched_connect: Connect) -> None:
    """The request has an option that stock would lose, so the patch cannot be left alone.

    The patch runs with no `ssl_context`, as on stock, and may make its own. We choose once it has
    called urllib3's `connect`, whose first step is to open the socket.
    """
    count, open_socket = info.decision_count, conn._new_conn

    def choose_and_open_socket() -> object:
        if not info.is_decided:  # If it is, install()'s hook has chosen.
            if not _compat.is_called_by_stock_connect():
                raise Uncacheable(_PATCHED)
            info.decision_count += 1
            stack.enter_context(_chosen_context(conn, info))
        return open_socket()

    try:
        with temporarily(conn, {"_new_conn": choose_and_open_socket}), ExitStack() as stack:
            patched_connect()
        if info.decision_count == count:
            raise Uncacheable(_PATCHED)
    except ContextError as error:
        _compat.close_socket(conn)
        _allow_or_raise(conn, info, error)
        raise


@contextmanager
def _chosen_context(conn: HTTPSConnection, info: ConnectionInfo) -> Iterator[None]:
    """Give `conn` the chosen context while urllib3 connects, and tag it if that succeeds.

    If other code tries to change the TLS meanwhile, the socket is closed before any request is sent
    on it, and Uncacheable is raised.
    """
    try:
        overrides = choose(conn, info)
    except OSError as error:  # A signal handler's, say. urllib3 wraps one in its own load too.
        raise urllib3.exceptions.SSLError(error) from error
    values: dict[str, object] = {"ssl_context": overrides.origin}
    if overrides.proxy is not None and conn.proxy_config is not None:
        values["proxy_config"] = conn.proxy_config._replace(ssl_context=overrides.proxy)  # type: ignore[arg-type]
    try:
        with temporarily(conn, values):
            arguments = _compat.tls_arguments(conn)
            yield  # A subclass's methods run here too.
            if overrides.built is not None:
                # A subclass can change a TLS argument while it opens its socket, and our context
                # would lack that change. It can also make the TLS socket from a context of its
                # own, which would lack the request's options.
                context = overrides.built.context
                is_lost = info.required_option and not _compat.was_wrapped_by(conn, context)
                if is_lost or _compat.tls_arguments(conn) != arguments:
                    raise SharedContextError("connect")
    except SharedContextError as error:
        if overrides.built is None:  # The owner's context is one from get_context.
            raise
        _compat.close_socket(conn)
        raise Uncacheable("other code changes the connection's TLS") from error
    finally:
        _count_saved_load(conn, info, overrides.lookup)
    _tag(conn, info, overrides)


def _tag(conn: HTTPSConnection, info: ConnectionInfo, overrides: ConnectOverrides) -> None:
    """Tag `conn` with what its context really holds.

    A file may have changed since the request looked at it. With the request's own tag, a connection
    made under the new content would serve requests for the old, should that return.
    """
    request = info.request_as_asked(conn)
    if request is None:
        return
    if overrides.lookup is None or info.global_copy is not None:  # No key has just its settings.
        _untag_if_files_changed(info)
    elif overrides.lookup.key is None:
        info.tag = request.tag.unmatchable()
    else:  # A request's settings never name the system store.
        content = overrides.lookup.key.hashed_settings._replace(system_store=())
        info.tag = request.tag._replace(hashed_settings=content)
    if overrides.built is not None:
        info.client_chain = overrides.built.client_chain
        info.watch = overrides.built.watch
    info.environment = overrides.environment


def _allow_or_raise(conn: HTTPSConnection, info: ConnectionInfo, error: ContextError) -> None:
    """Return if the connection may be left to stock, which then raises its own errors.

    It may not if the request has an option: stock would connect without it.
    """
    if not isinstance(error, Uncacheable):
        is_standard = _compat.current_environment().is_standard
        if info.request_as_asked(conn) and (info.required_option or is_standard):
            raise error  # Our message is better than stock's, and the verdict is the same.
        error = does_not_load()
    if info.required_option:
        if isinstance(error.__cause__, OSError):  # Stock fails with it too.
            raise error.__cause__
        raise ContextError(cannot_apply(info.required_option, error))
    _report_bypass(conn, info, error)


def _refuse_to_prompt(info: ConnectionInfo) -> None:
    """For an encrypted key, stock would wait for a password on the terminal."""
    if info.request and (identity := info.request.settings.identity):
        file = snapshot(str(identity.key or identity.cert))
        if not file.problem:
            refuse_if_encrypted(file)


def _after_stock_connect(conn: HTTPSConnection, info: ConnectionInfo) -> None:
    if _stock_loads_cas(conn):
        counts.add(loads=1)
    _untag_if_files_changed(info)


def _untag_if_files_changed(info: ConnectionInfo) -> None:
    """If a file changed meanwhile, there is no telling which version the connection loaded."""
    request = info.request
    if request and any(signature(path) != file.signature for path, file in request.files.items()):
        info.tag = request.tag.unmatchable()


def _report_bypass(conn: HTTPSConnection, info: ConnectionInfo, reason: Uncacheable) -> None:
    source = original_class(conn) if info.request is None else info.request.adapter_class
    events.not_cached(reason, source, _compat.origin_host(conn))


def report_unseen_connect(conn: HTTPSConnection, info: ConnectionInfo) -> None:
    if _compat.is_open(_compat.real_connection(conn)):
        info.decision_count = 1
        reason = f"{original_class(conn).__module__} has its own way to connect"
        _report_bypass(conn, info, Uncacheable(reason, "A mock needs no cache."))


def _count_saved_load(conn: HTTPSConnection, info: ConnectionInfo, lookup: Lookup | None) -> None:
    would_load = _stock_loads_cas(conn) and not (info.request and info.request.preloaded)
    if not would_load or lookup is None:
        return
    info.load_seconds = lookup.built.cas.seconds
    if lookup.is_hit or not lookup.built.cas.is_made:
        events.load_saved(lookup.built.cas.seconds)


def _stock_loads_cas(conn: HTTPSConnection) -> bool:
    """urllib3 loads CAs, by default the system's, only once the connection has a socket."""
    if any(getattr(conn, name, None) for name in _compat.CA_ARGUMENTS):
        return _compat.is_open(conn)
    is_default = conn.ssl_context is None and _compat.current_environment().has_system_store
    return is_default and _compat.is_open(conn)
