"""No request gets another's trust or identity."""

import random
import ssl

import pytest
import requests
import trustme
import urllib3

import cachedssl

from .support import REQUESTS, hashed_name, mounted, pem, together, trusts, unverified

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
    assert client.get(server.url, cert=identity("alice")).json()["client"] == "alice"
    assert client.get(server.url).json()["client"] is None
    server.hang_up()
    assert client.get(server.url).json()["client"] is None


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
    cert = identity("alice")
    session.get(server.url, verify=bundle, cert=cert)
    writes = []

    def spy(name):
        real = getattr(ssl.SSLContext, name)

        def method(self, *args, **kwargs):
            writes.append(name)
            return real(self, *args, **kwargs)

        monkeypatch.setattr(ssl.SSLContext, name, method)

    for name in ("__setattr__", "_set_alpn_protocols", "load_verify_locations", "load_cert_chain"):
        spy(name)
    with cachedssl.Session() as second:
        assert second.get(server.url, verify=bundle, cert=cert).json()["connection"] == 2
    assert writes == []
    with requests.Session() as stock:
        stock.get(server.url, verify=bundle, cert=cert)
    assert {"__setattr__", "load_verify_locations", "load_cert_chain"} <= set(writes)


def test_a_blocking_pool_keeps_its_limit(server, bundle):
    with mounted(cachedssl.CachedSSLAdapter(pool_maxsize=2, pool_block=True)) as session:
        seen = together(12, lambda _: session.get(server.url, verify=bundle).json()["connection"])
    assert set(seen) <= {1, 2}
