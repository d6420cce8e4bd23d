"""No request gets another's trust or identity."""

import random
import ssl
from contextlib import closing
from pathlib import Path

import pytest
import requests
import trustme
import urllib3

import cachedssl

from .support import (
    REQUESTS,
    hashed_name,
    mounted,
    outcome,
    pem,
    pool_of,
    together,
    trusts,
    unverified,
)

pytestmark = unverified


@pytest.fixture(params=["adapter", "install", "shared", "uncached"])
def client(request, monkeypatch):
    if request.param == "uncached":

        class ForeignContext(ssl.SSLContext):
            pass

        monkeypatch.setattr(urllib3.util.ssl_, "SSLContext", ForeignContext)
    if request.param == "install":
        cachedssl.install()
        session = requests.Session()
    else:
        session = cachedssl.Session(share_connections=request.param == "shared")
    with session:
        yield session
    assert (cachedssl.cache_info().misses == 0) == (request.param == "uncached")


def test_an_unverified_connection_never_serves_a_verified_request(client, server, other_bundle):
    assert trusts(client, server.url, verify=False)
    assert not trusts(client, server.url, verify=other_bundle)
    assert not trusts(client, server.url)


@pytest.mark.skipif(REQUESTS >= (2, 32), reason="CVE-2024-35195 is fixed in requests 2.32")
def test_stock_has_the_leak_that_we_close(server, other_bundle):
    with requests.Session() as stock:
        assert trusts(stock, server.url, verify=False)
        assert trusts(stock, server.url, verify=other_bundle)


def test_path_objects_do_not_share_a_connection(client, server, bundle, other_bundle, tmp_path):
    assert trusts(client, server.url, verify=tmp_path / bundle)
    assert not trusts(client, server.url, verify=tmp_path / other_bundle)
    assert not trusts(client, server.url, verify=True)


def test_an_identity_does_not_stick_to_the_default_bundle(
    client, server, bundle, identity, monkeypatch
):
    monkeypatch.setattr(requests.adapters, "DEFAULT_CA_BUNDLE_PATH", bundle)
    if hasattr(requests.adapters, "_preloaded_ssl_context"):
        preloaded = ssl.create_default_context(cafile=bundle)
        monkeypatch.setattr(requests.adapters, "_preloaded_ssl_context", preloaded)
    assert client.get(server.url, cert=identity("alice")).json()["client"] == "alice"
    assert client.get(server.url).json()["client"] is None
    server.hang_up()
    assert client.get(server.url).json()["client"] is None


@pytest.mark.usefixtures("small_system_store")
def test_mixed_identity_thread_stress(
    client, server, other_server, ca, bundle, other_bundle, hashed, identity
):
    verifies = {bundle: [server], hashed(ca): [server], other_bundle: [other_server]}
    verifies[False] = [server, other_server]
    certs = {None: None, "alice": identity("alice"), "bob": identity("bob")}

    def mix(seed):
        choose = random.Random(seed).choice
        for _ in range(12):
            verify, name = choose(list(verifies)), choose(list(certs))
            target = choose([server, other_server])
            try:
                seen = client.get(target.url, verify=verify, cert=certs[name]).json()["client"]
            except requests.exceptions.SSLError:
                seen = "refused"
            assert seen == (name if target in verifies[verify] else "refused")

    # urllib3 1.x closes a pool that it evicts while other threads use it, with or without us.
    client.get_adapter("https://").init_poolmanager(50, 10)
    together(16, mix)


def test_threads_on_a_cold_hashed_directory(serve, write, tmp_path):
    """OpenSSL adds a directory's entries to the shared store in the middle of handshakes."""
    authorities = [trustme.CA() for _ in range(8)]
    urls = [serve(ca.issue_cert("localhost")).url for ca in authorities]
    for ca in authorities[1:]:
        write(pem(ca), f"many/{hashed_name(ca)}")

    def visit(number):
        with cachedssl.Session() as session:
            return trusts(session, urls[number % 8], verify=tmp_path / "many")

    for _ in range(3):
        cachedssl.cache_clear()
        assert together(16, visit) == [False, *[True] * 7] * 2


def test_no_native_write_reaches_a_shared_context(session, server, bundle, identity, monkeypatch):
    cert, writes = identity("alice"), []
    monkeypatch.setattr("cachedssl._tls.cache.require_unpatched", lambda context_class: None)

    def spy(name):
        real = getattr(ssl.SSLContext, name)

        def method(self, *args, **kwargs):
            writes.append(name)
            return real(self, *args, **kwargs)

        monkeypatch.setattr(ssl.SSLContext, name, method)

    for name in ("__setattr__", "_set_alpn_protocols", "load_verify_locations", "load_cert_chain"):
        spy(name)
    session.get(server.url, verify=bundle, cert=cert)
    writes.clear()
    with cachedssl.Session() as second:
        assert second.get(server.url, verify=bundle, cert=cert).json()["connection"] == 2
    assert writes == []
    with requests.Session() as stock:
        stock.get(server.url, verify=bundle, cert=cert)
    assert {"__setattr__", "load_verify_locations", "load_cert_chain"} <= set(writes)


def test_a_logged_in_connection_serves_only_its_own_trust_and_identity(
    sharer, server, bundle, other_bundle, identity
):
    login = {"headers": {"Authorization": "NTLM hello"}, "verify": Path(bundle)}
    assert trusts(sharer, server.url, **login)
    assert not trusts(sharer, server.url, **{**login, "verify": Path(other_bundle)})
    certs = {name: identity(name) for name in ("alice", "bob")}
    for name in ("alice", "bob", "alice"):
        assert sharer.get(server.url, cert=certs[name], **login).json()["client"] == name
    assert [seen["connection"] for seen in server.log] == [1, 2, 3, 2]


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("method", ["urlopen", "_new_conn"])
@pytest.mark.usefixtures("small_system_store")
def test_verify_is_obeyed_under_a_wrapper_on_the_pool(
    method, is_warm, client, server, bundle, other_bundle
):
    if is_warm:
        assert trusts(client, server.url, verify=Path(bundle))
    pool = pool_of(client.get_adapter("https://"), server.url, Path(bundle))
    inner = getattr(pool, method)
    setattr(pool, method, lambda *args, **kwargs: inner(*args, **kwargs))
    for _ in range(2):
        assert trusts(client, server.url, verify=Path(bundle))
        assert not trusts(client, server.url, verify=Path(other_bundle))
        assert trusts(client, server.url, verify=0)


def test_one_connection_object_reconnects_with_other_trust(
    server, bundle, other_bundle, ca, other_ca
):
    def reconnect(path):
        conn.close()
        conn.ca_certs = path
        return outcome(conn.connect) is None

    cachedssl.install()
    with closing(urllib3.HTTPSConnectionPool("localhost", server.port)._new_conn()) as conn:
        assert [reconnect(path) for path in (bundle, other_bundle, bundle)] == [True, False, True]
        assert not trusts(requests, server.url, verify=other_bundle)
        Path(bundle).write_bytes(pem(other_ca))
        assert not reconnect(bundle)
        Path(other_bundle).write_bytes(pem(ca))
        assert reconnect(other_bundle)
    assert not trusts(requests, server.url, verify=bundle)


@pytest.mark.parametrize("place", ["add_headers", "retry"])
def test_a_nested_request_does_not_change_the_outer_one(place, base, server, bundle, identity):
    def nest(*args, **kwargs):
        if not nested:
            nested.append(True)
            assert session.get(server.url, verify=Path(bundle)).json()["client"] is None

    class Retry(urllib3.Retry):
        sleep = nest

    nested, adapter = [], base(max_retries=Retry(1))
    if place == "add_headers":
        adapter.add_headers = nest
    server.script = ["drop"] * (place == "retry")
    with mounted(adapter) as session:
        seen = session.get(server.url, verify=Path(bundle), cert=identity("alice")).json()
    assert (nested, seen["client"]) == ([True], "alice")


def test_nothing_noted_outlives_uninstall(server, other_bundle):
    with requests.Session() as session:
        with cachedssl.install():
            assert trusts(session, server.url, verify=0)
            assert outcome(session.get, server.url, verify=0, timeout=(1, 2, 3)) == "ValueError"
        assert not trusts(session, server.url, verify=Path(other_bundle))
