"""requests 2.32.0 to 2.32.4 have one global context, which programs tune and replace."""

import ssl

import pytest
import requests
import urllib3
from requests.adapters import HTTPAdapter

import cachedssl
from benchmarks.counting import load_uncounted

from .support import (
    crl_pem,
    in_manager,
    mounted,
    needs_posix,
    outcome,
    pem,
    self_signed,
    trusted_pem,
    trusts,
)

pytestmark = pytest.mark.skipif(
    not hasattr(requests.adapters, "_preloaded_ssl_context"), reason="needs requests 2.32.0 to .4"
)

TLS_1_2 = ssl.TLSVersion.TLSv1_2


@pytest.fixture
def replace(monkeypatch):
    def replace(bundle):
        context = urllib3.util.ssl_.create_urllib3_context()
        load_uncounted(context, bundle)
        monkeypatch.setattr(requests.adapters, "_preloaded_ssl_context", context)
        return context

    return replace


@pytest.mark.parametrize("way", ["stock", "install", "shared"])
def test_it_decides_with_no_load_of_ours(
    way, replace, server, other_server, serve, bundle, other_bundle, loads, monkeypatch
):
    def verdicts():
        return [trusts(requests, each.url) for each in (server, old, other_server)]

    old = serve(maximum_version=ssl.TLSVersion.TLSv1_2)
    monkeypatch.setattr(requests.adapters, "DEFAULT_CA_BUNDLE_PATH", "/no/such/bundle.pem")
    if way != "stock":
        cachedssl.install(share_connections=way == "shared", idle_timeout=60)
    context = replace(bundle)
    assert verdicts() == verdicts() == [True, True, False]
    assert server.log[-1]["connection"] == (1 if way == "shared" else 2)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    assert verdicts() == [True, False, False]
    replace(other_bundle)
    assert verdicts() == [False, False, True]
    debians = urllib3.HTTPSConnectionPool("localhost").ca_certs  # Its urllib3 loads that file.
    assert (set(loads) - {debians}, cachedssl.cache_info().misses) == (set(), 0)


@pytest.mark.parametrize("adapter", ["plain", "with a setting", "with a cert_verify"])
def test_a_client_certificate_never_reaches_it(
    adapter, replace, server, other_server, bundle, identity, monkeypatch
):
    class Own(HTTPAdapter):
        def cert_verify(self, *args):
            super().cert_verify(*args)

    classes = {
        "plain": HTTPAdapter,
        "with a setting": in_manager(HTTPAdapter, assert_hostname=False),
    }
    monkeypatch.setattr(requests.adapters, "DEFAULT_CA_BUNDLE_PATH", bundle)
    replace(bundle)
    cachedssl.install()
    with mounted(classes.get(adapter, Own)()) as session:
        assert session.get(server.url, cert=identity("alice")).json()["client"] == "alice"
        assert not trusts(session, other_server.url, cert=identity("alice"))
    assert requests.get(server.url).json()["client"] is None


class Pinned(ssl.SSLContext):
    def wrap_socket(self, sock, **arguments):
        if sock.getpeername()[1] != self.port:
            raise ssl.SSLError("the pin does not match")
        return super().wrap_socket(sock, **arguments)


@pytest.mark.parametrize("way", ["install", "shared", "ClientCert", "patched connect", "adapter"])
@pytest.mark.parametrize(
    "tuning",
    [
        "CAs",
        "version",
        "ciphers",
        "directory",
        "self-signed",
        "CRL",
        "distrust",
        "subclass",
        "method",
    ],
)
def test_a_request_with_a_client_certificate_gets_its_verdicts(
    tuning,
    way,
    serve,
    server,
    other_server,
    ca,
    other_ca,
    bundle,
    write,
    hashed,
    identity,
    monkeypatch,
):
    def tune():
        context = urllib3.util.ssl_.create_urllib3_context()
        if tuning == "directory":
            context.load_verify_locations(capath=hashed(ca))
        else:
            context.load_verify_locations(bundle)
        if tuning == "version":
            context.minimum_version = ssl.TLSVersion.TLSv1_3
        elif tuning == "ciphers":
            context.set_ciphers("ECDHE-RSA-AES128-GCM-SHA256")
        elif tuning == "self-signed":
            context.load_verify_locations(write(own.cert_chain_pems[0].bytes()))
        elif tuning == "CRL":
            context.load_verify_locations(write(crl_pem(ca, old_leaf)))
            context.verify_flags = ssl.VERIFY_CRL_CHECK_LEAF
        elif tuning == "distrust":
            context.load_verify_locations(write(trusted_pem(other_ca, for_servers=False)))
        elif tuning == "subclass":
            context.__class__ = Pinned
            context.port = server.port
        elif tuning == "method":
            pinned = Pinned(ssl.PROTOCOL_TLS_CLIENT)
            pinned.load_verify_locations(bundle)
            pinned.port = server.port
            context.wrap_socket = lambda sock, **kwargs: pinned.wrap_socket(sock, **kwargs)
        monkeypatch.setattr(requests.adapters, "_preloaded_ssl_context", context)

    def client(url, cert):
        with mounted(adapter()) as session:
            return outcome(lambda: session.get(url, cert=cert, timeout=30).json()["client"])

    own, old_leaf, alice = self_signed(), ca.issue_cert("localhost"), identity("alice")
    old = serve(old_leaf, maximum_version=ssl.TLSVersion.TLSv1_2)
    urls = [each.url for each in (server, old, serve(own), other_server)]
    adapter = (
        in_manager(HTTPAdapter, assert_hostname="localhost") if way == "adapter" else HTTPAdapter
    )
    monkeypatch.setattr(requests.adapters, "DEFAULT_CA_BUNDLE_PATH", write(pem(ca), "wide.pem"))
    tune()
    plain = ["SSLError" if client(url, alice) == "SSLError" else "alice" for url in urls]
    assert (plain[0], plain[-1]) == ("alice", "SSLError")
    tune()
    if way == "patched connect":
        connect = urllib3.connection.HTTPSConnection.connect
        monkeypatch.setattr(urllib3.connection.HTTPSConnection, "connect", lambda c: connect(c))
    cert = cachedssl.ClientCert(*alice) if way == "ClientCert" else alice
    with cachedssl.install(share_connections=way == "shared"):
        assert [client(url, cert) for url in urls * 2] == plain * 2
        assert client(server.url, None) is None


def test_the_copy_is_loaded_once_and_follows_later_tuning(
    replace, server, serve, other_server, bundle, other_bundle, identity, monkeypatch
):
    def verdicts():
        return [trusts(requests, each.url, cert=alice) for each in (server, old, other_server)]

    context, alice = replace(bundle), identity("alice")
    monkeypatch.setattr(requests.adapters, "DEFAULT_CA_BUNDLE_PATH", bundle)
    old = serve(maximum_version=ssl.TLSVersion.TLSv1_2)
    cachedssl.install()
    with requests.Session() as session:
        assert [session.get(server.url, cert=alice).json()["connection"] for _ in "ab"] == [1, 1]
    assert verdicts() == verdicts() == [True, True, False]
    assert cachedssl.cache_info().misses == 1
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_verify_locations(other_bundle)
    assert verdicts() == [True, False, True]


def test_an_untouched_global_context_keeps_what_python_cannot_list(
    replace, serve, ca, write, identity, monkeypatch
):
    own, strict = self_signed(), {"maximum_version": TLS_1_2, "verify_mode": ssl.CERT_REQUIRED}
    bundle = write(own.cert_chain_pems[0].bytes() + trusted_pem(ca, for_servers=False))
    monkeypatch.setattr(requests.adapters, "DEFAULT_CA_BUNDLE_PATH", bundle)
    replace(bundle)
    cachedssl.install()
    assert trusts(requests, serve(own, **strict).url, cert=identity("alice"))
    assert not trusts(requests, serve(**strict).url, cert=identity("alice"))


def test_a_check_that_cannot_be_run_is_not_skipped(replace, serve, server, bundle, identity):
    class Refusing(ssl.SSLContext):
        def wrap_socket(self, sock, **arguments):
            wrapped = super().wrap_socket(sock, **arguments)
            if wrapped.version() == "TLSv1.2":
                wrapped.close()
                raise ssl.SSLError("the pin does not match")
            return wrapped

    strict = serve(maximum_version=TLS_1_2, verify_mode=ssl.CERT_REQUIRED)
    replace(bundle).__class__ = Refusing
    cachedssl.install()
    assert trusts(requests, server.url, cert=identity("alice"))
    assert not trusts(requests, strict.url, cert=identity("alice"))


def test_a_directory_counts_for_a_server_that_insists_on_a_client_certificate(
    serve, other_server, ca, hashed, identity, monkeypatch
):
    strict = serve(maximum_version=ssl.TLSVersion.TLSv1_2, verify_mode=ssl.CERT_REQUIRED)
    context = urllib3.util.ssl_.create_urllib3_context()
    context.load_verify_locations(capath=hashed(ca))
    monkeypatch.setattr(requests.adapters, "_preloaded_ssl_context", context)
    cachedssl.install()
    assert requests.get(strict.url, cert=identity("alice")).json()["client"] == "alice"
    assert not trusts(requests, other_server.url, cert=identity("alice"))


@needs_posix
def test_with_a_client_certificate_an_https_proxy_is_checked_against_the_system_store(
    replace, proxy, server, other_ca, bundle, other_bundle, identity, monkeypatch
):
    def verdicts():
        replace(bundle)
        return [
            outcome(lambda p=p: requests.get(server.url, cert=alice, proxies=p.proxies).ok)
            for p in proxies
        ]

    alice = identity("alice")
    proxies = proxy("https", other_ca.issue_cert("localhost")), proxy("https")
    monkeypatch.setattr(requests.adapters, "DEFAULT_CA_BUNDLE_PATH", bundle)
    monkeypatch.setenv("SSL_CERT_FILE", other_bundle)
    plain = verdicts()
    assert plain[0] is True is not plain[1]
    cachedssl.install()
    assert verdicts() == plain
    assert {entry["client"] for entry in proxies[0].log} == {None}


def test_a_mounted_adapter_keeps_its_own_context(
    replace, session, server, other_server, bundle, other_bundle, monkeypatch
):
    monkeypatch.setattr(requests.adapters, "DEFAULT_CA_BUNDLE_PATH", bundle)
    replace(other_bundle)
    cachedssl.install()
    for client, verdicts in [(requests, [False, True]), (session, [True, False])] * 2:
        assert [trusts(client, each.url) for each in (server, other_server)] == verdicts


@needs_posix
def test_a_swapped_global_context_trusts_the_system_alone(
    both, server, other_server, other_ca, bundle, other_bundle, monkeypatch
):
    """truststore swaps it so, and the default bundle then plays no part."""

    def verdicts(session):
        return [trusts(session, each.url) for each in (server, other_server)]

    monkeypatch.setenv("SSL_CERT_FILE", other_bundle)
    monkeypatch.setattr(urllib3.util.ssl_, "SSLContext", type("Other", (ssl.SSLContext,), {}))
    context = urllib3.util.ssl_.create_urllib3_context()
    context.load_default_certs()
    monkeypatch.setattr(requests.adapters, "_preloaded_ssl_context", context)
    monkeypatch.setattr(requests.adapters, "DEFAULT_CA_BUNDLE_PATH", bundle)
    assert both(verdicts) == [False, True]
    with cachedssl.Session(extra_ca=pem(other_ca)) as session:
        assert verdicts(session) == [False, True]


def test_an_adapters_ca_file_counts_beside_the_global_context(
    base, server, other_server, bundle, monkeypatch
):
    context = urllib3.util.ssl_.create_urllib3_context()
    monkeypatch.setattr(requests.adapters, "_preloaded_ssl_context", context)
    with mounted(in_manager(base, ca_certs=bundle)()) as session:
        assert trusts(session, server.url)
        assert not trusts(session, other_server.url)
