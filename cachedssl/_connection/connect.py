"""Runs urllib3's `connect` with the chosen context, or leaves it to stock and says why."""

from __future__ import annotations

from contextlib import ExitStack, contextmanager
from socket import socket
from typing import Callable, Iterator

from urllib3.exceptions import SSLError

from .. import _compat
from .._compat import HTTPSConnection
from .._errors import REMOVE_THE_PATCH, ContextError, Uncacheable
from .._tls.frozen import SharedContextError
from . import accounting, fallback
from .choose import ConnectOverrides
from .info import ConnectionInfo, attach_new_info, info_of

Choose = Callable[[HTTPSConnection, ConnectionInfo], ConnectOverrides]


def connect(conn: HTTPSConnection, next_connect: Callable[[], None], choose: Choose) -> None:
    info = info_of(conn) or attach_new_info(conn)
    if info.in_connect:
        next_connect()
        return
    info.environment = None
    try:
        if _compat.is_stock_connect(next_connect):
            _connect_directly(conn, info, next_connect, choose)
        elif info.required_option:
            _connect_beneath_patch(conn, info, next_connect, choose)
        else:
            _connect_through_patch(conn, info, next_connect)
    except ContextError as error:
        if info.in_urlopen:  # Our pool raises it from there, so that it is not retried.
            raise
        raise SSLError(str(error)) from error.__cause__
    finally:
        _compat.forget_openssl_error()


def _connect_directly(
    conn: HTTPSConnection, info: ConnectionInfo, stock_connect: Callable[[], None], choose: Choose
) -> None:
    info.in_connect = True
    info.connect_count += 1
    try:
        try:
            with _chosen_context(conn, info, choose):
                stock_connect()
            return
        except ContextError as error:
            fallback.allow_or_raise(conn, info, error)
        fallback.refuse_to_prompt(info)
        try:
            stock_connect()
        finally:
            fallback.after_stock_connect(conn, info)
    finally:
        info.in_connect = False


def _connect_through_patch(
    conn: HTTPSConnection, info: ConnectionInfo, patched_connect: Callable[[], None]
) -> None:
    """The patch may set arguments after we have read them, so only a hook beneath it can choose."""
    count = info.connect_count
    fallback.refuse_to_prompt(info)
    try:
        patched_connect()
    finally:
        if info.connect_count == count:
            info.connect_count += 1
            fallback.allow_or_raise(conn, info, _patched())
            fallback.after_stock_connect(conn, info)


def _connect_beneath_patch(
    conn: HTTPSConnection, info: ConnectionInfo, patched_connect: Callable[[], None], choose: Choose
) -> None:
    """The request has an option that stock would lose, so the patch cannot be left alone.

    It runs with no `ssl_context`, as on stock, and may make its own. The choice is made when it has
    called urllib3's `connect`, whose first step is to open the socket.
    """
    count, open_socket = info.connect_count, conn._new_conn

    def choose_and_open_socket() -> socket:
        if not info.in_connect:  # Otherwise install()'s hook has chosen.
            if not _compat.is_called_by_stock_connect():
                raise _patched()
            info.connect_count += 1
            stack.enter_context(_chosen_context(conn, info, choose))
        return open_socket()

    try:
        with ExitStack() as stack:
            stack.enter_context(_attributes(conn, {"_new_conn": choose_and_open_socket}))
            patched_connect()
        if info.connect_count == count:
            raise _patched()
    except ContextError as error:
        fallback.close_socket(conn)
        fallback.allow_or_raise(conn, info, error)
        raise


@contextmanager
def _chosen_context(conn: HTTPSConnection, info: ConnectionInfo, choose: Choose) -> Iterator[None]:
    try:
        overrides = choose(conn, info)
    except OSError as error:  # Such as a signal handler's. urllib3 does the same around its load.
        raise SSLError(error) from error
    values: dict[str, object] = {"ssl_context": overrides.origin}
    if overrides.proxy is not None and conn.proxy_config is not None:
        values["proxy_config"] = conn.proxy_config._replace(ssl_context=overrides.proxy)  # type: ignore[arg-type]
    try:
        with _attributes(conn, values):
            arguments = _compat.tls_arguments(conn)
            yield  # A subclass's methods run here too.
            if overrides.context is not None:
                _require_unchanged(conn, info, overrides, arguments)
    except SharedContextError as error:
        if overrides.context is None:  # The owner's context is one from get_context.
            raise
        fallback.close_socket(conn)
        raise Uncacheable("other code changes the connection's TLS", REMOVE_THE_PATCH) from error
    finally:
        accounting.after_chosen_connect(conn, info, overrides.lookup)
    _tag(conn, info, overrides)


def _require_unchanged(
    conn: HTTPSConnection, info: ConnectionInfo, overrides: ConnectOverrides, arguments: object
) -> None:
    if _compat.tls_arguments(conn) != arguments:
        raise SharedContextError("connect")
    if info.required_option and not _compat.was_wrapped_by(conn, overrides.context):
        raise SharedContextError("connect")


def _tag(conn: HTTPSConnection, info: ConnectionInfo, overrides: ConnectOverrides) -> None:
    """Tag it with what was loaded. A file may have changed since the request looked."""
    request = info.request
    if request is None or not request.matches(conn):
        return
    if overrides.lookup is None:
        fallback.untag_if_files_changed(info)
        return
    cached = overrides.lookup.cached
    if cached.key is None:
        info.tag = request.tag.unmatchable()
        return
    if cached.key.content == request.tag.content:
        info.tag = request.tag
    else:
        info.tag = request.tag._replace(content=cached.key.content)
    info.environment = overrides.environment
    info.client_chain = cached.client_chain


@contextmanager
def _attributes(conn: HTTPSConnection, values: dict[str, object]) -> Iterator[None]:
    """Connection objects connect again, so they get their own attributes back."""
    attributes = vars(conn)
    before = {name: attributes[name] for name in values if name in attributes}
    try:
        attributes.update(values)
        yield
    finally:
        for name in values:
            attributes.pop(name, None)
        attributes.update(before)


def _patched() -> Uncacheable:
    return Uncacheable("another library has patched urllib3's connect", REMOVE_THE_PATCH)
