"""Runs urllib3's `connect` with the chosen context, or leaves it to stock and says why."""

from __future__ import annotations

from typing import Any, Callable

from urllib3.exceptions import SSLError

from . import _compat, _events
from ._choose import Choice, choose
from ._errors import REMOVE_THE_PATCH, Refused, Uncacheable
from ._request import RequestTLS
from ._tls.cache import ContextCache, default_cache
from ._tls.context import Loaded
from ._tls.files import signature, snapshot
from ._tls.frozen import SharedContextError
from ._tls.identity import refuse_if_encrypted


class State:
    """What cachedssl knows of one connection. It is kept there, as `_cachedssl`."""

    cache: ContextCache | None = None  # Its adapter's, which comes before install()'s.
    request: RequestTLS | None = None  # None if the adapter manages TLS, or there is no adapter.
    tag: object = None  # It serves only requests with an equal tag.
    loaded: Loaded | None = None  # Set only if it was made with exactly the request's context.
    is_in_urlopen = False
    # One call of `connect` can pass several of our hooks, and only one of them decides.
    is_decided = False
    decisions = 0


class Connection(_compat.CONNECTION):  # type: ignore[misc]
    """Sits directly above urllib3's class, as install()'s hook does, but in our pools only."""

    def connect(self) -> None:
        connect(self, super().connect, default_cache)


def connect(conn: Any, stock_connect: Callable[[], None], cache: ContextCache) -> None:
    state = conn.__dict__.setdefault("_cachedssl", State())
    if state.is_decided:
        return stock_connect()
    request, state.loaded = state.request, None
    is_patched = not _compat.is_stock(stock_connect, "urllib3.connection")
    try:
        if is_patched and not (request and request.must_apply):
            return _connect_through_patch(conn, stock_connect, state)
        state.is_decided, state.decisions = True, state.decisions + 1
        try:
            choice = choose(conn, request, state.cache or cache)
            return _connect_with(choice, conn, stock_connect, state)
        except Refused as error:
            fall_back_or_raise(conn, request, error)
        _refuse_to_prompt(request)
        try:
            stock_connect()
        finally:
            _after_stock_connect(conn, state)
    except Refused as error:
        if state.is_in_urlopen:  # Our pool raises it from there, so that it is not retried.
            raise
        raise SSLError(str(error)) from error.__cause__
    finally:
        state.is_decided = False


def fall_back_or_raise(conn: Any, request: RequestTLS | None, error: Refused) -> None:
    """Return if the connection may be left to stock, which then raises its own errors."""
    if not isinstance(error, Uncacheable):
        if request and request.settings.environment.is_standard and request.describes(conn):
            raise error
        error = Uncacheable("its CA bundle or client certificate does not load", "Correct it.")
    if request and request.must_apply:
        if isinstance(error.__cause__, OSError):  # Stock fails with it too.
            raise error.__cause__
        raise Refused(f"cachedssl cannot apply {request.must_apply} here: {error}.")
    source = request.adapter_class if request else _compat.original_class(conn)
    _events.count_uncached(error, source, getattr(conn, "_tunnel_host", None) or conn.host)


def _connect_with(choice: Choice, conn: Any, run: Callable[[], None], state: State) -> None:
    loaded, request = choice.loaded, state.request
    before = {name: getattr(conn, name) for name in choice.attributes}
    try:
        vars(conn).update(choice.attributes)
        arguments = _tls_arguments(conn)
        run()  # A subclass's methods, and a patch, run inside this call too.
        if loaded and arguments != _tls_arguments(conn):
            raise SharedContextError("connect")
        tls = getattr(conn.sock, "sslobj", conn.sock)  # The inner one, behind an HTTPS proxy.
        must_apply = request and request.must_apply
        if loaded and must_apply and getattr(tls, "context", None) is not loaded.context:
            raise SharedContextError("connect")
    except SharedContextError as error:
        if loaded is None:  # The owner's context is one from get_context.
            raise
        conn.sock = conn.sock and conn.sock.close()
        raise Uncacheable("other code changes the connection's TLS", REMOVE_THE_PATCH) from error
    finally:
        vars(conn).update(before)  # Connection objects connect again.
        _count_saved_load(choice, conn, request)
    if loaded and request and request.describes(conn):
        state.tag, state.loaded = request.tag_for(loaded.key), loaded


def _tls_arguments(conn: Any) -> list[object]:
    return [getattr(conn, name, None) for name in _compat.TLS_ARGUMENTS]


def _connect_through_patch(conn: Any, stock_connect: Callable[[], None], state: State) -> None:
    """The patch may set arguments after we have read them, so only a hook beneath it can choose."""
    decisions = state.decisions
    _refuse_to_prompt(state.request)
    try:
        stock_connect()
    finally:
        if state.decisions == decisions:
            state.decisions += 1
            reason = Uncacheable("another library has patched urllib3's connect", REMOVE_THE_PATCH)
            fall_back_or_raise(conn, state.request, reason)
            _after_stock_connect(conn, state)


def _refuse_to_prompt(request: RequestTLS | None) -> None:
    key = request and (request.arguments["key_file"] or request.arguments["cert_file"])
    if key and not (file := snapshot(key)).problem:
        refuse_if_encrypted(file)


def _after_stock_connect(conn: Any, state: State) -> None:
    _events.count(loads=_stock_loads(conn))
    files = state.request.files if state.request else {}
    if any(signature(path) != file.signature for path, file in files.items()):
        state.tag = object()  # There is no telling which version it loaded.


def _count_saved_load(choice: Choice, conn: Any, request: RequestTLS | None) -> None:
    loaded = choice.loaded
    if loaded is None or (request and request.preloaded):
        return
    if (choice.is_hit or not loaded.has_cas) and _stock_loads(conn):
        _events.count(loads_saved=1, seconds_saved=loaded.seconds)


def _stock_loads(conn: Any) -> bool:
    """Whether stock loads CAs for `conn`, which it does once it has a socket."""
    if getattr(conn, "sock", None) is None:
        return False
    if any(getattr(conn, name, None) for name in ("ca_certs", "ca_cert_dir", "ca_cert_data")):
        return True
    has_context = getattr(conn, "ssl_context", None) is not None
    return not has_context and _compat.current_environment().has_system_store
