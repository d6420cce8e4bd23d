"""A request gets only a connection that was made for its own CAs and client certificate."""

from pathlib import Path

import pytest
import requests
import urllib3
from requests.adapters import HTTPAdapter

import cachedssl

from .support import (
    POOL,
    by_hand,
    connect_with,
    mounted,
    needs_https_proxies,
    pem,
    pool_of,
    rename,
    tls_1_2,
    together,
    trusts,
    unverified,
)

SSLError = requests.exceptions.SSLError


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("block", [False, True])
def test_a_full_pool_does_not_lend_its_connection_to_other_trust(
    block, is_traced, server, bundle, other_bundle, monkeypatch
):
    if is_traced:
        inner = urllib3.HTTPConnectionPool._get_conn
        monkeypatch.setattr(urllib3.HTTPConnectionPool, "_get_conn", lambda *a, **k: inner(*a, **k))
    with cachedssl.Session(pool_maxsize=1, pool_block=block) as session:
        assert trusts(session, server.url, verify=Path(bundle))
        assert not trusts(session, server.url, verify=Path(other_bundle))
        assert trusts(session, server.url, verify=Path(bundle))


def test_a_full_pool_does_not_lend_its_connection_to_a_replaced_identity(server, bundle, identity):
    cert = identity("alice")
    with cachedssl.Session(pool_maxsize=1) as session:
        assert session.get(server.url, verify=bundle, cert=cert).json()["client"] == "alice"
        for path, source in zip(cert, identity("bob")):
            rename(path, Path(source).read_bytes())
        assert session.get(server.url, verify=bundle, cert=cert).json()["client"] == "bob"


@pytest.mark.parametrize("step", ["nothing", "cert_verify", "a write", "a write to this pool"])
def test_a_request_keeps_its_trust_whatever_comes_between_cert_verify_and_urlopen(
    step, session, server, serve, bundle, other_bundle, monkeypatch
):
    """Another thread uses the pool then, and this thread may touch another pool."""
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    adapter, elsewhere = session.get_adapter("https://"), serve().url

    def meddle(*args, **kwargs):
        del adapter.add_headers
        assert together(1, lambda _: trusts(session, server.url, verify=Path(bundle))) == [True]
        if step == "cert_verify":
            adapter.cert_verify(pool_of(adapter, elsewhere, bundle), elsewhere, bundle, None)
        elif step == "a write":
            pool_of(adapter, elsewhere, bundle).cert_reqs = "CERT_REQUIRED"
        elif step == "a write to this pool":
            server.hang_up()  # As on stock, the pool's connections now serve any request.
            pool_of(adapter, server.url, Path(bundle)).cert_reqs = "CERT_REQUIRED"

    adapter.add_headers = meddle
    assert not trusts(session, server.url, verify=Path(other_bundle))


def test_one_pools_urlopen_does_not_end_a_request_to_another(
    session, server, serve, bundle, other_bundle
):
    adapter, urls = session.get_adapter("https://"), (server.url, serve().url)
    first, second = (pool_of(adapter, url, Path(bundle)) for url in urls)
    adapter.cert_verify(first, urls[0], bundle, None)
    adapter.cert_verify(second, urls[1], other_bundle, None)
    assert by_hand(first) is None
    assert together(1, lambda _: trusts(session, urls[1], verify=Path(bundle))) == [True]
    assert by_hand(second) == "refused"


def test_a_write_to_a_used_pool_adds_to_the_last_requests_arguments(
    session, server, bundle, identity
):
    assert trusts(session, server.url, verify=Path(bundle))
    pool = pool_of(session.get_adapter("https://"), server.url, Path(bundle))
    pool.cert_file, pool.key_file = identity("alice")
    assert by_hand(pool) == "alice"


def test_stocks_cert_verify_inherits_nothing_from_our_last_request(
    server, ca, hashed, other_bundle
):
    directory = Path(hashed(ca))
    with cachedssl.Session() as session:
        assert trusts(session, server.url, verify=directory)
        adapter = session.get_adapter("https://")
        pool = pool_of(adapter, server.url, directory)
        HTTPAdapter.cert_verify(adapter, pool, server.url, other_bundle, None)
        assert by_hand(pool) == "refused"


def test_a_write_to_the_pool_cannot_drop_an_option(server, bundle):
    class Narrowing(cachedssl.CachedSSLAdapter):
        def add_headers(self, request, **kwargs):
            pool_of(self, request.url, bundle).ca_certs = bundle

    with mounted(Narrowing(configure=tls_1_2)) as session:
        with pytest.raises(SSLError, match="other code sets ca_certs"):
            session.get(server.url, verify=bundle)
    assert server.log == []


def test_a_connection_from_before_install_is_dropped_whatever_its_class(
    server, bundle, other_ca, monkeypatch
):
    with requests.Session() as session:
        assert trusts(session, server.url, verify=bundle)
        cachedssl.install()
        connect_with(monkeypatch)
        rename(bundle, pem(other_ca))
        assert not trusts(session, server.url, verify=bundle)


@needs_https_proxies
@unverified
def test_only_the_pool_for_a_proxy_itself_may_skip_the_options(proxy, server, serve, bundle):
    tunnel, adapter = proxy("https"), cachedssl.CachedSSLAdapter(configure=tls_1_2)
    with mounted(adapter) as session:
        session.mount("http://", adapter)
        session.verify = bundle
        assert session.get(serve(None).url, proxies=tunnel.proxies).text == "forwarded"
        manager = adapter.proxy_manager_for(proxy("http").proxies["https"])
        assert by_hand(manager.connection_from_url(server.url, {"ca_certs": bundle})) == "refused"
    assert server.log == []


def test_a_patch_of_cert_verify_applies_to_a_pool_that_is_in_use(
    session, server, bundle, other_bundle, monkeypatch
):
    assert trusts(session, server.url, verify=bundle)
    inner = HTTPAdapter.cert_verify
    monkeypatch.setattr(
        HTTPAdapter,
        "cert_verify",
        lambda self, conn, url, *_: inner(self, conn, url, other_bundle, None),
    )
    assert not trusts(session, server.url, verify=bundle)


def test_a_pool_class_that_reads_its_own_attributes_finds_them(
    both, server, bundle, other_bundle, monkeypatch
):
    class Own(POOL):
        def urlopen(self, *args, **kwargs):
            if not self.ca_certs:
                raise urllib3.exceptions.SSLError("this pool insists on a bundle")
            return super().urlopen(*args, **kwargs)

    monkeypatch.setitem(urllib3.poolmanager.pool_classes_by_scheme, "https", Own)
    assert both(lambda session: trusts(session, server.url, verify=Path(bundle)))
    assert not both(lambda session: trusts(session, server.url, verify=other_bundle))


def test_odd_arguments_mean_what_they_do_on_stock(both, server, bundle, tmp_path, monkeypatch):
    def get(url, **arguments):
        return both(lambda s: s.get(url, **{"verify": bundle, **arguments}).json()["client"])

    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    assert "Could not find" in get(server.url, verify="~/bundle.pem")
    assert get(server.url, cert=(None, None)) is None


def test_a_missing_file_is_an_error_for_plain_http_too(session, serve):
    with pytest.raises(OSError, match="Could not find"):
        session.get(serve(None).url, cert="missing.pem")
