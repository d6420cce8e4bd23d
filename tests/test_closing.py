"""close() releases sockets and keys, and disturbs nobody who is still at work."""

import gc
import os
import weakref
from pathlib import Path
from unittest import mock

import pytest
import urllib3

import cachedssl

from .support import (
    at_each_line,
    collect_garbage,
    eventually,
    mounted,
    outcome,
    pem,
    trusts,
)


def test_close_does_not_wait_for_the_collector(base, server, bundle, proxy):
    gc.disable()
    try:
        with mounted(base()) as session:
            kept = [
                session.get(server.url, verify=bundle, proxies=p)
                for p in ({}, proxy("http").proxies)
            ]
            assert len(server.open) == len(kept)
        assert eventually(lambda: not server.open)
    finally:
        gc.enable()


def test_close_reaches_a_pool_that_the_manager_has_evicted(base, serve, bundle):
    servers = [serve(), serve()]
    with mounted(base(pool_connections=1)) as session:
        kept = [session.get(server.url, verify=bundle) for server in servers]
    assert all(response.ok for response in kept)
    assert eventually(lambda: not any(server.open for server in servers))


@pytest.mark.parametrize("abort", ["close", "release_conn", "shutdown"])
def test_a_response_that_is_closed_as_it_ends_harms_no_borrower(abort, sharer, server, bundle):
    if not hasattr(urllib3.HTTPResponse, abort):
        pytest.skip("needs urllib3 2.3")
    body, later = b"x" * 50_000, []

    def send_body(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 50000\r\n\r\n")
        server.gate.wait(30)
        handler.wfile.write(body)

    def borrow_and_abort(conn):
        """All of this happens in other threads, before release_conn has let go."""
        del pool._put_conn
        pool._put_conn(conn)
        server.script = [send_body]
        later.append(borrower.get(server.url, verify=bundle, stream=True))
        getattr(first.raw, abort)()

    with cachedssl.Session(share_connections=True) as borrower:
        first = sharer.get(server.url, stream=True)
        pool = first.raw._pool
        pool._put_conn = borrow_and_abort
        assert first.json()["connection"] == 1
        server.gate.set()
        assert later[0].content == body
        assert borrower.get(server.url, verify=bundle).json()["connection"] == 1


def test_a_close_at_any_line_of_the_return_reaches_no_borrower(call, sharer, server):
    responses = []

    def fetch():
        responses.append(sharer.get(server.url, stream=True))
        responses[-1].raw.read()
        assert call("mine", method="POST")["path"] == "/mine"

    def close():
        if responses:
            responses[-1].raw.close()

    files = [os.path.join("_sharing", name) for name in ("connection.py", "lending.py")]
    assert at_each_line(files, close, fetch) > 10


def test_discarding_a_connection_leaves_its_last_response_to_its_reader(server, bundle, ca, write):
    """Two threads that close one http.client response can get a ValueError."""
    with cachedssl.Session(pool_maxsize=1, pool_block=True) as session:
        first = session.get(server.url, verify=Path(bundle), stream=True)
        with mock.patch.object(first.raw._original_response, "close") as close:
            first.raw.read()
            close.reset_mock()
            assert trusts(session, server.url, verify=Path(write(pem(ca) * 2)))
            assert not close.called
        assert eventually(lambda: len(server.open) == 1)


@pytest.mark.parametrize("shares", [False, True])
@pytest.mark.parametrize(
    ("arguments", "result"),
    [
        (lambda: {}, "Response"),
        (lambda: {"timeout": (1, 2, 3)}, "ValueError"),
        (lambda: {"data": iter([b"chunked"])}, "Response"),
        (lambda: {"data": iter([None, 1 / 2])}, "TypeError"),
    ],
)
def test_no_key_outlives_close_and_cache_clear(arguments, result, shares, server, bundle, identity):
    data = b"".join(Path(path).read_bytes() for path in identity("alice"))
    cert = cachedssl.ClientCert(data)
    reference = weakref.ref(cert)
    with cachedssl.Session(share_connections=shares) as session:
        answer = outcome(session.post, server.url, verify=bundle, cert=cert, **arguments())
        assert (answer if isinstance(answer, str) else "Response") == result
    cachedssl.cache_clear()
    del cert, answer
    collect_garbage()
    assert reference() is None
    # On PyPy, this very call's arguments are among the holders.
    assert not [held for held in gc.get_referrers(data) if isinstance(held, tuple) and held[1:]]
