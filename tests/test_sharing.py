"""share_connections=True."""

import socket
import threading
import time
from pathlib import Path

import pytest
import requests

import cachedssl
from cachedssl import _idle

from .support import (
    eventually,
    in_child,
    in_manager,
    mounted,
    pem,
    run_python,
    together,
    trusts,
    unverified,
)


@pytest.fixture
def call(server, bundle):
    """One request from a new Session that opted in. Returns what the server saw."""

    def call(path="", method="GET", options=(), **kwargs):
        with cachedssl.Session(
            **{"share_connections": True, "idle_timeout": 60, **dict(options)}
        ) as session:
            response = session.request(
                method, f"{server.url}/{path}", **{"verify": bundle, "timeout": 30, **kwargs}
            )
        return server.log[-1] if method == "HEAD" else response.json()

    return call


@pytest.fixture
def sharer(bundle):
    with cachedssl.Session(share_connections=True, idle_timeout=60) as session:
        session.verify = bundle
        yield session


def test_a_connection_outlives_its_session_and_serves_only_those_who_opt_in(
    call, session, server, bundle
):
    assert [call()["connection"] for _ in range(3)] == [1, 1, 1]
    assert session.get(server.url, verify=bundle).json()["connection"] == 2
    with cachedssl.install(share_connections=True):
        assert requests.get(server.url, verify=bundle).json()["connection"] == 1
    assert eventually(lambda: len(server.open) == 1)


@unverified
def test_only_the_same_origin_and_context_key(
    call, sharer, server, ca, other_bundle, identity, write
):
    alice, bob = identity("alice"), identity("bob")
    kinds = [{}, {"verify": False}, {"cert": alice}, {"cert": bob}, {"options": {"configure": id}}]
    kinds.append({"options": {"extra_ca": other_bundle}})
    for _ in range(2):
        assert [call(**kind)["connection"] for kind in kinds] == [1, 2, 3, 4, 5, 6]
    assert call(verify=write(pem(ca)))["connection"] == 1
    assert sharer.get(server.ip_url).json()["connection"] == 7
    assert not trusts(sharer, server.url, verify=other_bundle)


def test_cookies_and_auth_stay_with_their_session(call, sharer, server):
    sharer.auth = ("alice", "secret")
    sharer.get(f"{server.url}/cookie")
    assert sharer.get(server.url).json()["cookie"] == "flavour=oat"
    seen = call()
    assert (seen["connection"], seen["cookie"], seen["authorization"]) == (1, None, None)


@pytest.mark.parametrize("scheme", ["http", "socks5h"])
def test_proxied_connections_are_not_shared(scheme, call, proxy):
    proxies = proxy(scheme).proxies
    assert [call(proxies=p)["connection"] for p in (None, proxies, proxies, None)] == [1, 2, 3, 1]


@pytest.mark.parametrize(
    "adapter",
    [
        lambda **o: cachedssl.CachedSSLAdapter(pool_maxsize=3, **o),
        lambda **o: cachedssl.CachedSSLAdapter(pool_connections=3, **o),
        lambda **o: cachedssl.CachedSSLAdapter(pool_block=True, **o),
        in_manager(cachedssl.CachedSSLAdapter, source_address=("127.0.0.1", 0)),
        in_manager(
            cachedssl.CachedSSLAdapter, socket_options=[(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
        ),
    ],
)
def test_own_pool_or_socket_options_keep_own_pools(adapter, call, server, bundle):
    call()
    with mounted(adapter(share_connections=True)) as session:
        assert [session.get(server.url, verify=bundle).json()["connection"] for _ in "ab"] == [2, 2]
        assert call()["connection"] == 1


@pytest.mark.parametrize("body", [lambda: None, lambda: iter([b"chunked"])])
@pytest.mark.parametrize("scheme", ["NTLM", "Negotiate", "ntlm"])
def test_an_authenticated_connection_stays_with_its_session(scheme, body, call, sharer, server):
    url = f"{server.url}/login"
    assert sharer.get(url).status_code == 401
    for token in ("hello", "alice"):
        sharer.post(url, data=body(), headers={"Authorization": f"{scheme} {token}".encode()})
        assert call()["connection"] == 2
    assert sharer.get(url).json()["user"] == "alice"
    assert call()["user"] is None
    sharer.close()
    assert eventually(lambda: len(server.open) == 1)


def test_idle_connections_expire_with_no_further_call(call, server):
    call(options={"idle_timeout": 0.05})
    assert eventually(lambda: not server.open)
    assert eventually(lambda: "cachedssl-idle" not in [t.name for t in threading.enumerate()])


def test_a_borrower_applies_its_own_idle_timeout(call):
    call()
    time.sleep(0.02)
    assert call(options={"idle_timeout": 0.01})["connection"] == 2


def test_a_connection_closed_while_idle_is_not_used(call, server):
    call()
    server.hang_up()
    assert eventually(lambda: not server.open)
    assert call(method="POST", data="x")["connection"] == 2


@pytest.mark.parametrize("death", ["drop", "reset"])
@pytest.mark.parametrize("method", ["GET", "HEAD", "OPTIONS"])
def test_a_safe_request_is_sent_once_more_on_a_fresh_connection(method, death, call, server):
    server.barrier = threading.Barrier(2)
    together(2, lambda _: call("together"))
    server.script = [death]
    assert call(method=method)["connection"] == 3
    server.script = [death, death]
    with pytest.raises(requests.ConnectionError):
        call(method=method)
    assert len(server.log) == 6


@pytest.mark.parametrize(
    ("script", "arguments"),
    [
        ("drop", {"method": "POST"}),
        ("drop", {"method": "PUT"}),
        ("drop", {"method": "DELETE"}),
        ("drop", {"data": "body"}),
        ("stammer", {}),
        ("wait", {"timeout": 0.05}),
    ],
)
def test_nothing_else_is_sent_twice(script, arguments, call, server):
    call()
    server.script = [script]
    try:
        call(**arguments)
    except (requests.RequestException, ValueError):  # A cut head can read as an empty response.
        assert eventually(lambda: len(server.log) == 2)
    else:
        pytest.fail("the request was answered")


def test_a_fresh_connection_is_not_retried(call, server):
    server.script = ["drop"]
    with pytest.raises(requests.ConnectionError):
        call()
    assert len(server.log) == 1


def test_one_sessions_timeout_does_not_bind_the_next(call, server):
    call(timeout=(30, 0.3))
    threading.Timer(0.5, server.gate.set).start()
    assert call("wait", method="POST", data=iter([b"x"]))["connection"] == 1


def test_200_threads_need_no_tuning(sharer, server, caplog):
    server.barrier = threading.Barrier(200)
    for _ in range(2):
        assert all(together(200, lambda _: sharer.get(f"{server.url}/together").ok))
    assert max(seen["connection"] for seen in server.log) == 200
    assert caplog.messages == []


def test_idle_sockets_are_capped_over_all_hosts(sharer, serve, monkeypatch):
    monkeypatch.setattr(_idle, "MAX_IDLE", 3)
    servers = [serve() for _ in range(6)]
    for server in servers:
        sharer.get(server.url)
    assert eventually(lambda: [len(server.open) for server in servers] == [0, 0, 0, 1, 1, 1])


def test_closing_one_session_harms_no_other(call, sharer, server):
    download = sharer.get(f"{server.url}/halves", stream=True)
    assert call()["connection"] == 2
    sharer.close()
    server.gate.set()
    assert download.content == b"firstlater"
    assert call()["connection"] == 1


@pytest.mark.parametrize("abandon", [lambda r: r.close(), lambda r: r.raw.release_conn()])
def test_a_half_read_response_is_never_reused(abandon, call, sharer, server):
    with sharer.get(f"{server.url}/halves", stream=True) as response:
        assert response.raw.read(5) == b"first"
        abandon(response)
        assert call()["connection"] == 2


def test_a_download_finished_in_a_child_is_not_lent_there(call, sharer, server):
    download = sharer.get(f"{server.url}/halves", stream=True)
    server.gate.set()
    assert in_child(lambda: download.content and call()["connection"] == 2)
    download.close()


def test_rotation_retires_old_connections(call, server, bundle, ca, other_ca):
    call()
    Path(bundle).write_bytes(pem(ca) + pem(other_ca))
    assert call()["connection"] == 2
    assert eventually(lambda: len(server.open) == 1)
    Path(bundle).write_bytes(pem(other_ca))
    with pytest.raises(requests.exceptions.SSLError):
        call()
    assert eventually(lambda: not server.open)


@pytest.mark.parametrize("reset", [cachedssl.cache_clear, cachedssl.uninstall])
def test_idle_connections_can_be_closed(reset, call, server):
    call()
    assert len(server.open) == 1
    reset()
    assert eventually(lambda: not server.open)


def test_exit_gives_no_resource_warning(server, bundle):
    result = run_python(
        """
        import os, requests, cachedssl
        cachedssl.install(share_connections=True, idle_timeout=600)
        for _ in range(2):
            assert requests.get(os.environ["URL"]).json()["connection"] == 1
        """,
        "-Walways::ResourceWarning",
        URL=server.url,
        REQUESTS_CA_BUNDLE=bundle,
    )
    assert result.stderr == ""
