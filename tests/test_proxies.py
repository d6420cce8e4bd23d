import pytest
import requests

import cachedssl

from .support import in_proxy_manager, mounted, needs_https_proxies, pem, trusts, unverified

SCHEMES = ["http", "socks5h", pytest.param("https", marks=needs_https_proxies)]
REFUSED = (requests.exceptions.SSLError, requests.exceptions.ProxyError)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_one_load_serves_both_legs(scheme, proxy, server, other_server, bundle, loads):
    tunnel = proxy(scheme)
    for url in (server.url, server.ip_url):
        with cachedssl.Session() as session:
            assert trusts(session, url, verify=bundle, proxies=tunnel.proxies)
            with pytest.raises(REFUSED):
                session.get(other_server.url, verify=bundle, proxies=tunnel.proxies)
    assert len(tunnel.log) == 4
    assert loads == [bundle]


@unverified
@pytest.mark.parametrize("scheme", SCHEMES)
def test_tunnels_keep_identities_and_trusts_apart(
    scheme, proxy, session, server, bundle, other_bundle, identity
):
    tunnel = proxy(scheme)
    session.proxies = tunnel.proxies
    assert (
        session.get(server.url, verify=bundle, cert=identity("alice")).json()["client"] == "alice"
    )
    assert session.get(server.url, verify=bundle).json()["client"] is None
    assert session.get(server.url, verify=False).ok
    with pytest.raises(REFUSED):
        session.get(server.url, verify=other_bundle)
    assert {entry["client"] for entry in tunnel.log} == {None}


@needs_https_proxies
@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_the_proxys_name_is_checked(host, proxy, session, server, ca, bundle):
    good, bad = (proxy("https", ca.issue_cert(name), host) for name in (host, "elsewhere.test"))
    assert trusts(session, server.url, verify=bundle, proxies=good.proxies)
    with pytest.raises(REFUSED, match="match"):
        session.get(server.url, verify=bundle, proxies=bad.proxies)
    assert bad.log == []


@needs_https_proxies
def test_the_proxy_is_checked_against_verify_and_not_the_system_store(
    proxy, session, server, ca, other_ca, bundle, other_bundle, write, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", other_bundle)
    monkeypatch.setattr(requests.adapters, "DEFAULT_CA_BUNDLE_PATH", bundle)
    session.proxies = proxy("https", other_ca.issue_cert("localhost")).proxies
    assert trusts(session, server.url, verify=write(pem(ca) + pem(other_ca)))
    for verify in (bundle, True):
        with pytest.raises(REFUSED, match="CERTIFICATE_VERIFY_FAILED"):
            session.get(server.url, verify=verify)


@needs_https_proxies
def test_extra_ca_reaches_the_proxy_leg_and_configure_does_not(
    proxy, server, other_ca, bundle, identity
):
    tunnel = proxy("https", other_ca.issue_cert("localhost"))
    cert = identity("alice")
    with cachedssl.Session(
        extra_ca=pem(other_ca), configure=lambda c: c.load_cert_chain(*cert)
    ) as session:
        seen = session.get(server.url, verify=bundle, proxies=tunnel.proxies).json()
    assert (seen["client"], tunnel.log[0]["client"]) == ("alice", None)


@pytest.mark.parametrize("scheme", [SCHEMES[0], SCHEMES[2]])
@unverified
def test_plain_http_through_a_proxy_is_stocks(scheme, proxy, serve, bundle):
    with cachedssl.install(), requests.Session() as session:
        session.verify = bundle
        assert session.get(serve(None).url, proxies=proxy(scheme).proxies).text == "forwarded"
    assert cachedssl.cache_info().misses == 0


@needs_https_proxies
def test_a_forwarding_proxy_is_left_to_stock(proxy, server, bundle, other_bundle):
    forwarder = proxy("https")
    adapter = in_proxy_manager(cachedssl.CachedSSLAdapter, use_forwarding_for_https=True)
    with mounted(adapter()) as session:
        assert session.get(server.url, verify=bundle, proxies=forwarder.proxies).text == "forwarded"
    assert cachedssl.cache_info().misses == 0
    with mounted(adapter(extra_ca=bundle)) as session, pytest.raises(
        OSError, match="for the proxy"
    ):
        session.get(server.url, verify=other_bundle, proxies=forwarder.proxies)
