"""share_connections=True."""

import errno
import http.client
import socket
import ssl
import threading
import time
import types
from pathlib import Path

import pytest
import requests
import socks
import urllib3

import cachedssl
from cachedssl._sharing import idle as _idle

from .support import (
    eventually,
    in_child,
    in_manager,
    mounted,
    needs_https_proxies,
    needs_posix,
    pem,
    run_python,
    said,
    together,
    trusts,
    unverified,
)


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
        lambda **o: cachedssl.CachedSSLAdapter(pool_block=True, **o),
        in_manager(cachedssl.CachedSSLAdapter, source_address=("127.0.0.1", 0)),
        in_manager(
            cachedssl.CachedSSLAdapter, socket_options=[(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
        ),
    ],
)
def test_a_cap_or_other_socket_options_keep_connections_apart(adapter, call, server, bundle):
    call()
    with mounted(adapter(share_connections=True)) as session:
        assert [session.get(server.url, verify=bundle).json()["connection"] for _ in "ab"] == [2, 2]
        assert call()["connection"] == 1


@pytest.mark.parametrize("body", [lambda: None, lambda: iter([b"chunked"])])
@pytest.mark.parametrize("scheme", ["NTLM", "Negotiate", "Kerberos", "credssp"])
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


@needs_posix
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


def test_pool_sizes_do_not_matter_and_equal_socket_options_share(call, server, bundle, caplog):
    sizes = [{}, {"pool_maxsize": 50}, {"pool_connections": 20}, {"pool_maxsize": 1}]
    assert [call(options=options)["connection"] for options in sizes] == [1] * 4
    seen = []
    for address in ("127.0.0.1", "127.0.0.1", "0.0.0.0"):
        adapter = in_manager(cachedssl.CachedSSLAdapter, source_address=(address, 0))
        with mounted(adapter(share_connections=True)) as session:
            seen.append(session.get(server.url, verify=bundle).json()["connection"])
    assert (seen, caplog.messages) == ([2, 2, 3], [])


def test_a_pool_with_an_unknown_attribute_does_not_borrow(call, sharer, server):
    assert sharer.get(server.url).json()["connection"] == 1
    pools = sharer.get_adapter("https://").poolmanager.pools
    pools[next(iter(pools.keys()))].required_curve = "x25519"
    assert sharer.get(server.url).json()["connection"] == 2
    assert call()["connection"] == 1


def test_the_log_says_once_why_sharing_is_off(call, proxy, server, bundle, caplog):
    pinned = in_manager(cachedssl.CachedSSLAdapter, assert_hostname="localhost")
    proxies = proxy("http").proxies
    for _ in range(2):
        call(options={"pool_block": True})
        call(proxies=proxies)
        with mounted(pinned(share_connections=True)) as session:
            session.get(server.url, verify=bundle)
    assert len({seen["connection"] for seen in server.log}) == 6
    for message, word in zip(said(caplog), ["pool_block", "share_tunnels", "assert_hostname"]):
        assert message.startswith("Not sharing")
        assert word in message
        assert "localhost" in message
    assert len(said(caplog)) == 3


@pytest.mark.parametrize(
    "scheme", ["http", "socks5h", pytest.param("https", marks=needs_https_proxies)]
)
def test_tunnels_are_shared_only_for_the_same_proxy_and_credentials(
    scheme, call, proxy, server, other_bundle
):
    first, second = (proxy(scheme).proxies["https"] for _ in "ab")
    routes = [first, second, *(first.replace("//", f"//{u}@") for u in ("a:x", "a:y", "b:x")), None]

    def through(url, share_tunnels=True, **kwargs):
        options = {"share_tunnels": share_tunnels}
        return call(options=options, proxies=url and {"https": url}, **kwargs)["connection"]

    for _ in range(2):
        assert [through(url) for url in routes] == [1, 2, 3, 4, 5, 6]
    assert through(first, share_tunnels=False) == 7
    with pytest.raises(requests.ConnectionError):
        through(first, verify=other_bundle)
    server.script = ["drop"]  # The second try needs a new tunnel.
    assert through(first) == 8
    assert (
        call("twice", options={"share_tunnels": True}, proxies={"https": first})["connection"] == 8
    )
    assert through(first) == 9


def test_tunnels_with_other_proxy_headers_stay_apart(proxy, server, bundle):
    def connection(country):
        adapter = cachedssl.CachedSSLAdapter(share_connections=True, share_tunnels=True)
        adapter.proxy_headers = lambda url: {"X-Country": country}
        with mounted(adapter) as session:
            return session.get(server.url, verify=bundle, proxies=proxies).json()["connection"]

    proxies = proxy("http").proxies
    assert [connection(country) for country in ("de", "fr", "de")] == [1, 2, 1]


@pytest.mark.parametrize("make", [cachedssl.Session, cachedssl.CachedSSLAdapter, cachedssl.install])
def test_bad_sharing_options_fail_at_once(make):
    with pytest.raises(ValueError, match="needs share_connections"):
        make(share_tunnels=True)
    with pytest.raises(ValueError, match="max_age"):
        make(share_connections=True, max_age=0)


def test_an_attribute_that_differs_on_every_pool_is_named(call, monkeypatch, caplog):
    init, numbers = urllib3.HTTPSConnectionPool.__init__, iter([1, 1, 2, 3])

    def with_pin(self, *args, **kwargs):
        init(self, *args, **kwargs)
        self._tracer_pin = next(numbers)

    monkeypatch.setattr(urllib3.HTTPSConnectionPool, "__init__", with_pin)
    assert ([call()["connection"] for _ in "ab"], said(caplog)) == ([1, 1], [])
    assert [call()["connection"] for _ in "ab"] == [2, 3]
    (message,) = said(caplog)
    assert message.startswith("Not sharing: the pools differ in an unknown attribute, _tracer_pin")


@pytest.mark.parametrize("seam", ["socket", "create_connection", "_new_conn"])
def test_a_route_that_a_patch_chooses_is_not_shared(seam, call, proxy, monkeypatch, caplog):
    def through_socks(address, *args, **kwargs):
        sock = socks.socksocket()
        sock.connect(address)
        return sock

    first, second = proxy("socks5"), proxy("socks5")
    assert call()["connection"] == 1
    with monkeypatch.context() as patch:
        if seam == "socket":
            # In urllib3's view alone, since the test's own servers use sockets too.
            view = types.SimpleNamespace(**{**vars(socket), "socket": socks.socksocket})
            patch.setattr(urllib3.util.connection, "socket", view)
        elif seam == "create_connection":
            patch.setattr(urllib3.util.connection, seam, through_socks)
        else:
            owner = urllib3.connection.HTTPConnection
            patch.setattr(owner, seam, lambda conn: through_socks((conn.host, conn.port)))
        for relay in (first, second, first):
            patch.setattr(socks.socksocket, "default_proxy", None)
            socks.set_default_proxy(socks.SOCKS5, "127.0.0.1", relay.port)
            call()
    assert (len(first.log), len(second.log), call()["connection"]) == (2, 1, 1)
    (message,) = said(caplog)
    assert "the route is unknown" in message


def test_another_resolver_does_not_borrow_from_the_last(call, monkeypatch):
    assert call()["connection"] == 1
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args: resolve(*args))
    assert [call()["connection"] for _ in "ab"] == [2, 2]


@pytest.mark.parametrize(
    "error",
    [
        OSError("deadline"),
        ConnectionError("deadline"),
        OSError(errno.EINTR, "x"),
        ssl.SSLError("x"),
    ],
)
def test_an_error_that_is_not_the_peers_is_not_followed_by_a_resend(
    error, call, server, monkeypatch
):
    def interrupt(self):
        assert eventually(lambda: len(server.log) == 2)
        monkeypatch.undo()
        raise error

    call()
    monkeypatch.setattr(http.client.HTTPResponse, "begin", interrupt)
    with pytest.raises(requests.ConnectionError):
        call("wait")
    server.gate.set()
    assert len(server.log) == 2


def test_a_refusal_does_not_fail_the_next_borrower(call, server, other_bundle):
    """PyPy keeps OpenSSL's error, and raises it from the next read that has to wait."""
    call()
    with pytest.raises(requests.exceptions.SSLError):
        call(verify=other_bundle)
    server.script = [lambda handler: time.sleep(0.05) or handler.reply()]
    assert call(method="POST", data="x")["connection"] == 1
