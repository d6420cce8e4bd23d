"""requests 2.32.0 to 2.32.4 have one global context, which programs tune and replace."""

import ssl

import pytest
import requests
import urllib3
from requests.adapters import HTTPAdapter

import cachedssl

from .support import in_manager, mounted, needs_posix, pem, trusts

pytestmark = pytest.mark.skipif(
    not hasattr(requests.adapters, "_preloaded_ssl_context"), reason="needs requests 2.32.0 to .4"
)


@pytest.fixture
def replace(monkeypatch):
    def replace(bundle):
        context = urllib3.util.ssl_.create_urllib3_context()
        ssl.SSLContext.__base__.load_verify_locations(context, bundle)  # `loads` does not count it.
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
    assert (loads, cachedssl.cache_info().misses) == ([], 0)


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
