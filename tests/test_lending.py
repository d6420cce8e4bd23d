"""A connection is lent only when it is known to be clean."""

import io
import os
import socket
import ssl
import sys
import threading
import time
from http.client import HTTPConnection

import pytest
import requests
import trustme
import urllib3

import cachedssl

from .support import (
    CONNECTION,
    changed_leaf,
    connect_with,
    eventually,
    in_manager,
    mounted,
    needs_posix,
    outcome,
    pem,
    refused_login,
    reissue,
    said,
    together,
    trusts,
)

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
EXTRA = OK + b"Content-Length: 2\r\n\r\n{}"


def raw(*pieces):
    return lambda handler: [handler.wfile.write(piece) for piece in pieces]


def test_the_answer_after_early_hints_reaches_nobody_else(server, bundle):
    cachedssl.install(share_connections=True)
    outcome(requests.get, f"{server.url}/hints", verify=bundle, timeout=(30, 1))
    second = requests.get(f"{server.url}/mine", verify=bundle)
    assert (second.json()["path"], dict(second.cookies)) == ("/mine", {})


def test_bytes_that_tls_has_buffered_reach_nobody_else(call):
    assert call("twice")["path"] == "/twice"
    assert call("mine")["path"] == "/mine"


@pytest.mark.parametrize(
    ("method", "answer", "is_lent"),
    [
        ("GET", OK + b"Content-Length: 2\r\n\r\nhi", True),
        ("GET", OK + b"Content-Length: 0\r\n\r\n", True),
        ("GET", CHUNKED + b"2\r\nhi\r\n0\r\n\r\n", True),
        ("GET", CHUNKED + b"2\r\n\r\n\r\n0\r\nTrailer: x\r\n\r\n", True),
        ("GET", b"HTTP/1.1 100 Continue\r\n\r\n" + EXTRA, True),
        ("GET", b"HTTP/1.1 204 No Content\r\n\r\n", True),
        ("GET", b"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n", True),
        ("GET", b"HTTP/1.1 500 Oops\r\nContent-Length: 0\r\n\r\n", True),
        ("HEAD", OK + b"Content-Length: 9\r\n\r\n", True),
        ("HEAD", CHUNKED, True),
        ("GET", b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: x\r\n\r\n", False),
        ("GET", b"HTTP/1.1 101 Switching Protocols\r\nContent-Length: 0\r\n\r\n", False),
        ("GET", b"HTTP/1.1 102 Processing\r\nContent-Length: 0\r\n\r\n", False),
        ("GET", b"HTTP/1.1 204 No Content\r\nContent-Length: 9\r\n\r\n", False),
        ("GET", b"HTTP/1.1 421 Misdirected\r\nContent-Length: 0\r\n\r\n", False),
        ("GET", b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n", False),
        ("GET", EXTRA + EXTRA, False),
        ("GET", CHUNKED + b"0\r\n\r\n" + EXTRA, False),
        ("HEAD", EXTRA, False),
        ("GET", OK + b"Connection: x\r\nConnection: Close\r\nContent-Length: 0\r\n\r\n", False),
        ("GET", OK + b"Content-Length: 0\r\nContent-Length: 0\r\n\r\n", False),
        ("GET", OK + b"Content-Length: +0\r\n\r\n", False),
        ("GET", OK + b"Content-Length: 5\r\n" + CHUNKED[len(OK) :] + b"0\r\n\r\n", False),
        ("GET", OK + b"Content-Length: 0\r\nbroken\r\nConnection: close\r\n\r\n", False),
        ("GET", OK + b"Content-Length: 0\r\nKeep-Alive: timeout=0\r\n\r\n", False),
    ],
)
def test_only_a_finished_answer_with_nothing_behind_it(
    method, answer, is_lent, call, sharer, server
):
    server.script = [raw(answer)]
    outcome(sharer.request, method, server.url, timeout=(30, 1))
    seen = call("mine")
    assert (seen["path"], seen["connection"]) == ("/mine", 1 if is_lent else 2)


def test_a_chunked_answer_closed_behind_urllib3s_back(call, sharer, server):
    server.script = [raw(CHUNKED + b"2\r\nhi\r\n")]
    response = sharer.get(server.url, stream=True)
    assert next(response.iter_content(2)) == b"hi"
    response.raw._original_response.close()
    response.raw.release_conn()
    assert call()["connection"] == 2


@pytest.mark.parametrize(
    ("method", "body", "headers", "is_lent"),
    [
        ("POST", lambda: "text", {}, True),
        ("PUT", lambda: io.BytesIO(b"file"), {}, True),
        ("GET", lambda: None, {"Connection": "keep-alive"}, True),
        ("GET", lambda: None, {"Connection": "close"}, False),
        ("GET", lambda: None, {"connection": b"TE, Close"}, False),
        ("GET", lambda: "unread", {}, False),
        ("POST", lambda: b"longer", {"Content-Length": "2"}, False),
        ("POST", lambda: b"0\r\n\r\n", {"Transfer-Encoding": "chunked"}, False),
    ],
)
def test_only_a_finished_request(method, body, headers, is_lent, call, sharer, server):
    server.script = ["reply" if is_lent else "linger"]
    request = requests.Request(method, server.url, data=body()).prepare()
    request.headers.update(headers)
    assert sharer.send(request, timeout=30).ok
    assert call(method="POST")["connection"] == (1 if is_lent else 2)


@pytest.mark.parametrize("header", ["Authorization", "authorization", "Proxy-Authorization"])
def test_only_schemes_that_are_known_to_be_per_request(header, call):
    for scheme in ("Basic", "bearer", "Digest", "Token", "ApiKey", "AWS4-HMAC-SHA256", "Signature"):
        assert call(headers={header: f"{scheme} x"})["connection"] == 1
    for number, value in enumerate(("CredSSP x", "Kerberos x", "Basically x", "x", "NTLM\tx"), 1):
        assert call(headers={header: value})["connection"] == number
    assert call()["connection"] == 6


def test_a_login_is_seen_however_it_is_added(call, monkeypatch):
    end_headers = HTTPConnection.endheaders

    def with_login(self, *args, **kwargs):
        self.putheader("Authorization", "NTLM x")
        end_headers(self, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(HTTPConnection, "endheaders", with_login)
        assert call()["authorization"] == "NTLM x"
    assert call()["connection"] == 2


@pytest.mark.skipif(urllib3.__version__ < "2", reason="1.x takes headers only as a keyword")
def test_a_login_is_seen_if_urllib3_passes_headers_by_position(call, monkeypatch):
    def urlopen(self, method, url, body, headers, **kwargs):
        conn = self._get_conn()
        return self._make_request(
            conn, method, url, body, headers, response_conn=conn, preload_content=False
        )

    with monkeypatch.context() as patch:
        patch.setattr(urllib3.HTTPSConnectionPool, "urlopen", urlopen)
        assert call(headers={"Authorization": "NTLM x"})["connection"] == 1
    assert call()["connection"] == 2


def test_a_408_on_a_reused_connection_is_resent_once_if_that_is_safe(call, sharer, server):
    def status(method, *script):
        call()
        server.script[:], server.log[:] = script, []
        return sharer.request(method, server.url).status_code, len(server.log)

    assert status("GET", "timeout") == (200, 2)
    assert status("GET", "timeout", "timeout") == (408, 2)
    assert status("POST", "timeout") == (408, 1)
    server.script = ["timeout"]
    assert sharer.get(server.url).status_code == 408  # This connection is new.


@pytest.mark.parametrize(
    "which", ["server", "intermediate", "root", pytest.param("client", marks=refused_login)]
)
def test_no_connection_outlives_a_certificate(which, serve, client_ca, write):
    if which in ("intermediate", "root") and not (
        sys.version_info >= (3, 10) and sys.implementation.name == "cpython"
    ):
        pytest.skip("Python shows the chain from 3.10")
    root = trustme.CA()
    middle, alice = root.create_child_ca(), client_ca.issue_cert("alice")
    end = {
        name: 6 if name == which else 86400 for name in ("server", "intermediate", "root", "client")
    }
    chain = [reissue(root, pem(middle), end=end["intermediate"])]
    server = serve(changed_leaf(middle, middle.issue_cert("localhost"), chain, end=end["server"]))
    alice = changed_leaf(client_ca, alice, end=end["client"])
    arguments = {
        "verify": write(reissue(root, pem(root), end=end["root"])),
        "cert": write(alice.private_key_and_cert_chain_pem.bytes()),
    }
    deadline = time.time() + 7.1
    cachedssl.install(share_connections=True)
    assert [requests.get(server.url, **arguments).json()["connection"] for _ in "ab"] == [1, 1]
    while time.time() < deadline:
        outcome(requests.get, server.url, **arguments)
        time.sleep(0.2)
    with pytest.raises(requests.ConnectionError):
        requests.get(server.url, **arguments)


@pytest.mark.parametrize("timeout", [urllib3.Timeout(read=30), urllib3.Timeout(connect=30), None])
def test_every_form_of_timeout_works_on_a_borrowed_connection(timeout, call):
    assert [call(timeout=timeout)["connection"] for _ in "ab"] == [1, 1]


def test_max_age_ends_a_busy_connection(call, server):
    assert [call()["connection"] for _ in "ab"] == [1, 1]
    time.sleep(0.06)
    assert call(options={"max_age": 0.05})["connection"] == 2  # The borrower's limit.
    assert eventually(lambda: not server.open)  # The lender's.


def test_the_servers_keep_alive_hint_is_honoured_with_a_margin(call, server):
    server.script = [lambda handler, n=n: handler.reply(Keep_Alive=f"timeout={n}") for n in (60, 1)]
    assert [call()["connection"] for _ in "ab"] == [1, 1]
    time.sleep(0.8)
    assert call(method="POST")["connection"] == 2


@pytest.mark.parametrize("failure", ["wait", "reset", "halves"])
def test_one_failure_drops_the_origins_other_idle_connections(failure, call, sharer, server, serve):
    elsewhere = serve()
    assert trusts(sharer, elsewhere.url)
    server.barrier = threading.Barrier(3)
    together(3, lambda _: call("together"))
    with pytest.raises(requests.RequestException):
        call(failure, method="POST", timeout=(30, 0.1))
    assert call()["connection"] == 4
    assert sharer.get(elsewhere.url).json()["connection"] == 1


@pytest.mark.parametrize("has_started", [False, True])
def test_an_interrupt_does_not_lose_the_sweeper(has_started, call, server, monkeypatch):
    assert eventually(lambda: "cachedssl-idle" not in [t.name for t in threading.enumerate()])
    start = threading.Thread.start

    def interrupted(thread):
        if has_started or thread.name != "cachedssl-idle":
            start(thread)
        if thread.name == "cachedssl-idle":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", interrupted)
        with pytest.raises(KeyboardInterrupt):
            call()
    call(options={"idle_timeout": 0.05})
    assert eventually(lambda: not server.open)


def test_a_connection_in_doubt_stays_with_its_session_as_on_stock(call, sharer, server):
    assert [sharer.get(server.url, data="unread?").json()["connection"] for _ in "ab"] == [1, 1]
    assert call()["connection"] == 2


def test_nothing_is_borrowed_past_a_patch_of_connect(call, monkeypatch):
    def refuse(self):
        raise ssl.SSLError("the pin does not match")

    assert call()["connection"] == 1
    monkeypatch.setattr(CONNECTION, "connect", refuse)
    assert outcome(call) == "SSLError"


def test_a_connection_of_another_class_is_not_lent(call, monkeypatch):
    connect_with(monkeypatch)
    assert [call()["connection"] for _ in range(2)] == [1, 2]


def test_socket_options_that_are_changed_in_place_end_the_sharing(server, bundle):
    def connection():
        adapter = in_manager(cachedssl.CachedSSLAdapter, socket_options=options)
        with mounted(adapter(share_connections=True, idle_timeout=60)) as session:
            return session.get(server.url, verify=bundle).json()["connection"]

    options = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
    assert [connection(), connection()] == [1, 1]
    options.append((socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1))
    assert connection() == 2


@needs_posix
def test_the_log_says_that_a_pipe_prevents_sharing(call, ca, caplog):
    reader, writer = os.pipe()
    os.write(writer, pem(ca))
    os.close(writer)
    with open(reader):
        call(verify=f"/dev/fd/{reader}")
    assert any("Not sharing" in line and "cannot be watched" in line for line in said(caplog))
