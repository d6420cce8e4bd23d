"""What works on stock works here, and what fails there fails with the same type."""

import http.client
import os
import pickle
import socket
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import requests
import urllib3

import cachedssl

from .support import (
    in_child,
    needs_key_log,
    needs_posix,
    outcome,
    pem,
    stock_fails_to_load,
    tls_1_2,
    trusts,
)


@stock_fails_to_load
@needs_key_log
def test_an_unwritable_key_log(both, server, bundle, monkeypatch):
    monkeypatch.setenv("SSLKEYLOGFILE", "/no/such/keys")
    assert both(lambda session: session.get(server.url, verify=bundle)) == "ConnectionError"
    with cachedssl.Session(configure=tls_1_2) as session:
        assert outcome(session.get, server.url, verify=bundle) == "ConnectionError"


@contextmanager
def no_free_descriptor():
    resource = pytest.importorskip("resource", reason="needs POSIX resource limits")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        lowest_free = os.dup(0)
        os.close(lowest_free)
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        yield


@pytest.mark.parametrize("form", ["file", "directory"])
@pytest.mark.parametrize("options", [{}, {"share_connections": True}, {"configure": tls_1_2}])
@needs_posix
def test_without_a_free_descriptor(options, form, server, serve, ca, bundle, hashed, monkeypatch):
    verify, elsewhere = bundle if form == "file" else hashed(ca), serve()

    def check():
        with cachedssl.Session(**options) as session:
            first = session.get(server.url, verify=verify).json()["connection"]
            monkeypatch.setattr("cachedssl._tls.files._RECHECK_SECONDS", 0)  # Time to hash again.
            with no_free_descriptor():
                warm = session.get(server.url, verify=verify).json()["connection"]
                cold = outcome(session.get, elsewhere.url, verify=verify)
            return (warm, cold) == (first, "ConnectionError") and trusts(
                session, elsewhere.url, verify=verify
            )

    assert in_child(check)


def test_a_bad_file_raises_before_connecting_and_is_not_retried(server, proxy, write, loads):
    tunnel, path = proxy("http"), write(b"nonsense")
    with cachedssl.Session(max_retries=urllib3.Retry(5)) as session:
        for arguments in ({}, {"proxies": tunnel.proxies}, {"data": iter([b"chunked"])}):
            with pytest.raises(requests.exceptions.SSLError, match="no certificate") as raised:
                session.post(server.url, verify=path, **arguments)
            assert raised.value.request.method == "POST"
    assert (loads, tunnel.log, next(server.numbers)) == ([path] * 3, [], 1)


@pytest.mark.parametrize("through_proxy", [False, True])
@pytest.mark.parametrize("way", ["adapter", "shared", "install", "urllib3"])
def test_a_connect_timeout_pickles_as_on_stock_and_holds_no_key(
    way, through_proxy, server, bundle, identity, monkeypatch
):
    def time_out(*args, **kwargs):
        raise socket.timeout

    def failure(get, **arguments):
        with pytest.raises((requests.RequestException, urllib3.exceptions.HTTPError)) as raised:
            get(server.url, **arguments)
        return raised.value

    def with_urllib3(url, **arguments):
        urllib3.PoolManager(ca_certs=bundle, retries=False).request("GET", url)

    monkeypatch.setattr(socket, "getaddrinfo", time_out)
    cert, key = (Path(path).read_bytes() for path in identity("alice"))
    arguments = {
        "verify": bundle,
        "proxies": {"https": "http://localhost:9"} if through_proxy else {},
    }
    get = with_urllib3 if way == "urllib3" else requests.get
    stock = failure(get, **arguments)
    if way in ("install", "urllib3"):
        cachedssl.install()
    else:
        get = cachedssl.Session(share_connections=way == "shared").get
    ours = failure(get, cert=cachedssl.ClientCert(cert, key, password="sesame"), **arguments)
    assert type(ours) is type(stock)
    assert outcome(lambda: type(pickle.loads(pickle.dumps(ours)))) == outcome(
        lambda: type(pickle.loads(pickle.dumps(stock)))
    )
    data = pickle.dumps(ours)
    assert not any(secret in data for secret in (key[40:80], b"sesame", b"cachedssl._"))


@needs_posix
def test_a_context_raises_os_error_without_a_free_descriptor(ca, bundle, write, monkeypatch):
    monkeypatch.setattr("cachedssl._tls.files._TICK_SECONDS", 0)
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    twin = write(pem(ca) + b"#")

    def check():
        cachedssl.install(other_clients=True)
        context = http.client.HTTPSConnection("localhost")._context
        with no_free_descriptor(), pytest.raises(OSError, match="Too many open files"):
            context.load_verify_locations(twin)
        context.load_verify_locations(twin)
        return len(context.get_ca_certs()) == 1

    assert in_child(check)
