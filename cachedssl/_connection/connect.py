"""Runs urllib3's `connect` with the chosen context, or leaves it to stock and says why.

There are three ways, depending on which `connect` is next in line:

1. It is urllib3's own. `_connect_with_our_context` chooses a context, and calls it.
2. It is another library's patch. `_let_patch_decide` calls that with no context of ours.
3. It is a patch, but the request has an option that only our context holds, such as `extra_ca`.
   `_choose_inside_patch` calls the patch, and chooses once that has reached urllib3's `connect`.

One call can come through here twice: from an adapter's subclass of the connection, and then from
install()'s hook beneath it, perhaps with a patch in between. Only one of the two may decide.

- `info.is_decided` tells the inner one that the outer one has decided, so it passes the call on.
- `info.decision_count` goes up with each decision. The outer one compares it before and after the
  call, to learn whether the inner one has decided. It is no flag, since a connection can reconnect.
"""

from __future__ import annotations

import copyreg
import ssl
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

    def connect(self) -> None:
        connect(self, super().connect, default_cache)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        """urllib3's exceptions hold the connection, so it pickles as it would on stock."""
        state = {name: value for name, value in vars(self).items() if "_cachedssl" not in name}
        return copyreg._reconstructor, (original_class(self), object, None), state  # type: ignore[attr-defined]


class MustReachOurs(_AnyConnection):
    """Sits before a class that has its own `connect`, for a request whose options it could lose."""

    def connect(self) -> None:
        info = info_of(self)
        decisions_before = info.decision_count
        super().connect()
        if info.required_option and info.decision_count == decisions_before:
            self.close()
            reason = f"{original_class(self).__module__} has its own way to connect"
            raise urllib3.exceptions.SSLError(cannot_apply(info.required_option, reason))


def connect(conn: HTTPSConnection, next_connect: Connect, cache: ContextCache) -> None:
    """Where both our subclass and install()'s hook come in. An adapter's cache beats `cache`."""
    info = info_of(conn)
    if info is NO_INFO:
        info = attach_new_info(conn)
    if info.is_decided:
        next_connect()
        return
    info.environment = None
    info.fallback_cache = cache
    counts.add(connections=1)

    def ours() -> None:
        _connect_in_one_of_three_ways(conn, info, next_connect)

    try:
        if _would_give_away_its_identity(conn):
            from . import global_context

            global_context.connect(conn, info, ours, next_connect)
        else:
            ours()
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


def _connect_in_one_of_three_ways(
    conn: HTTPSConnection, info: ConnectionInfo, next_connect: Connect
) -> None:
    if is_stock(next_connect, "urllib3.connection"):
        _connect_with_our_context(conn, info, next_connect)
    elif info.required_option is None:
        _let_patch_decide(conn, info, next_connect)
    else:
        _choose_inside_patch(conn, info, next_connect)


def _connect_with_our_context(
    conn: HTTPSConnection, info: ConnectionInfo, stock_connect: Connect
) -> None:
    """If cachedssl has no context for this connection, urllib3 makes its own, as on stock."""
    info.decision_count += 1
    with temporarily(info, {"is_decided": True}):
        try:
            with _chosen_context(conn, info):
                stock_connect()
            return
        except ContextError as error:
            _raise_unless_stock_may_connect(conn, info, error)
        _refuse_to_prompt(info)
        try:
            stock_connect()
        finally:
            _after_stock_connect(conn, info)


def _let_patch_decide(
    conn: HTTPSConnection, info: ConnectionInfo, patched_connect: Connect
) -> None:
    """The patch may change the TLS arguments, so a context chosen now could hold the wrong trust.

    If install()'s hook lies beneath the patch, it still gets to choose. If it does not, urllib3
    loads for itself, and that is reported.
    """
    decisions_before = info.decision_count
    _refuse_to_prompt(info)
    try:
        patched_connect()
    finally:
        if info.decision_count == decisions_before:  # No hook of ours was beneath the patch.
            info.decision_count += 1
            _report_bypass(conn, info, Uncacheable(_PATCHED))
            _after_stock_connect(conn, info)


def _choose_inside_patch(
    conn: HTTPSConnection, info: ConnectionInfo, patched_connect: Connect
) -> None:
    """The request gets our context, or raises: without it, the request would lose its option.

    The patch runs with no `ssl_context`, as on stock, and may make its own. The first step of
    urllib3's `connect` is to open the socket with `_new_conn`. By then the patch has set what it
    wants, and urllib3 has not yet read `ssl_context`. So that is where we choose.
    """
    decisions_before = info.decision_count
    open_socket = conn._new_conn
    until_connected = ExitStack()

    def choose_and_open_socket() -> object:
        if info.is_decided:  # install()'s hook lies beneath the patch, and has chosen.
            return open_socket()
        if not _compat.is_called_by_stock_connect():
            raise Uncacheable(_PATCHED)
        info.decision_count += 1
        until_connected.enter_context(_chosen_context(conn, info))
        return open_socket()

    try:
        with temporarily(conn, {"_new_conn": choose_and_open_socket}), until_connected:
            patched_connect()
        if info.decision_count == decisions_before:  # The patch has connected in a way of its own.
            raise Uncacheable(_PATCHED)
    except ContextError as error:
        _compat.close_socket(conn)
        _raise_unless_stock_may_connect(conn, info, error)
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
                _require_used_as_chosen(conn, info, overrides.built.context, arguments)
    except SharedContextError as error:
        if overrides.built is None:  # The owner's context is one from get_context.
            raise
        _compat.close_socket(conn)
        raise Uncacheable("other code changes the connection's TLS") from error
    finally:
        _count_saved_load(conn, info, overrides.lookup)
    _tag(conn, info, overrides)


def _require_used_as_chosen(
    conn: HTTPSConnection,
    info: ConnectionInfo,
    context: ssl.SSLContext,
    arguments: dict[str, object],
) -> None:
    # A subclass can make the TLS socket from a context of its own, which lacks the options.
    if info.required_option and not _compat.was_wrapped_by(conn, context):
        raise SharedContextError("connect")
    # It can also change a TLS argument while it opens its socket, after our context was chosen.
    if _compat.tls_arguments(conn) != arguments:
        raise SharedContextError("connect")


def _tag(conn: HTTPSConnection, info: ConnectionInfo, overrides: ConnectOverrides) -> None:
    """Tag `conn` with what its context really holds.

    A file may have changed since the request looked at it. With the request's own tag, a connection
    made under the new content would serve requests for the old, should that return.
    """
    request = info.request_as_asked(conn)
    if request is None:
        return
    if overrides.lookup is None or info.global_copy is not None:
        # There is no cache key to take the tag from, or that key has the global context's CAs too.
        _untag_unless_stat_is_the_same(info)
    elif overrides.lookup.key is None:  # Its files changed during the load.
        info.tag = request.tag.unmatchable()
    else:  # A request's settings never name the system store.
        loaded = overrides.lookup.key.hashed_settings._replace(system_store=())
        info.tag = request.tag._replace(hashed_settings=loaded)
    if overrides.built is not None:
        info.client_chain = overrides.built.client_chain
        info.watch = overrides.built.watch
    info.environment = overrides.environment


def _raise_unless_stock_may_connect(
    conn: HTTPSConnection, info: ConnectionInfo, error: ContextError
) -> None:
    """Return if the connection may be left to stock, which then raises its own errors.

    It may not if the request has an option: stock would connect without it.
    """
    if not isinstance(error, Uncacheable):  # A file does not load.
        request = info.request_as_asked(conn)
        if request is not None and request.answers_for_its_files(_compat.current_environment()):
            raise error  # Our message is better than stock's, and the verdict is the same.
        error = does_not_load()
    if info.required_option:
        if isinstance(error.__cause__, OSError):  # Stock fails with it too.
            raise error.__cause__
        raise ContextError(cannot_apply(info.required_option, error))
    _report_bypass(conn, info, error)


def _refuse_to_prompt(info: ConnectionInfo) -> None:
    """For an encrypted key, stock would wait for a password on the terminal."""
    if info.request is None or info.request.settings.identity is None:
        return
    file = snapshot(info.request.settings.identity.key_path())
    if file.problem is None:
        refuse_if_encrypted(file)


def _after_stock_connect(conn: HTTPSConnection, info: ConnectionInfo) -> None:
    if _stock_loads_cas(conn):
        counts.add(loads=1)
    _untag_unless_stat_is_the_same(info)


def _untag_unless_stat_is_the_same(info: ConnectionInfo) -> None:
    """If a file changed meanwhile, there is no telling which version the connection loaded.

    The content is not read again here. The next request compares it, as it always does.
    """
    if info.request is None:
        return
    for path, file in info.request.files.items():
        if signature(path) != file.signature:
            info.tag = info.request.tag.unmatchable()
            return


def _report_bypass(conn: HTTPSConnection, info: ConnectionInfo, reason: Uncacheable) -> None:
    if info.request is None:
        source = original_class(conn)
    else:
        source = info.request.adapter_class
    events.not_cached(reason, source, _compat.origin_host(conn))


def report_unseen_connect(conn: HTTPSConnection, info: ConnectionInfo) -> None:
    """For a connection that comes back to its pool without having passed `connect` above."""
    if _compat.is_open(_compat.real_connection(conn)):
        info.decision_count = 1  # Now it `has_connected`, and is not reported again.
        reason = f"{original_class(conn).__module__} has its own way to connect"
        _report_bypass(conn, info, Uncacheable(reason, "A mock needs no cache."))


def _count_saved_load(conn: HTTPSConnection, info: ConnectionInfo, lookup: Lookup | None) -> None:
    if not _stock_loads_cas(conn) or lookup is None:
        return
    if info.request is not None and info.request.preloaded:  # Stock has its global context.
        return
    cas = lookup.built.cas
    info.load_seconds = cas.seconds
    if lookup.is_hit or not cas.is_made:
        events.load_saved(cas.seconds)


def _stock_loads_cas(conn: HTTPSConnection) -> bool:
    """urllib3 loads CAs, by default the system's, only once the connection has a socket."""
    if not _compat.is_open(conn):
        return False
    if any(getattr(conn, name, None) for name in _compat.CA_ARGUMENTS):
        return True
    return conn.ssl_context is None and _compat.current_environment().has_system_store
