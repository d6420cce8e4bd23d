"""The promises hold on the requests and urllib3 that Linux distributions have patched.

The patches are imitated, so that these tests run on every stack.
"""

import functools
import inspect
import os
import ssl
import types
from pathlib import Path

import pytest
import requests
import trustme
import urllib3
from requests.adapters import HTTPAdapter

import cachedssl

from .support import (
    POOL,
    in_manager,
    mounted,
    needs_https_proxies,
    needs_posix,
    outcome,
    pem,
    rename,
    stock_fails_to_load,
    tls_1_2,
    trusts,
    unverified,
)

HAS_GLOBAL_CONTEXT = hasattr(requests.adapters, "_preloaded_ssl_context")
needs_global_context = pytest.mark.skipif(
    not HAS_GLOBAL_CONTEXT, reason="needs requests 2.32.0 to .4"
)


@pytest.fixture(scope="module")
def system_ca():
    return trustme.CA()


@pytest.fixture
def system_server(serve, system_ca):
    return serve(system_ca.issue_cert("localhost"))


@pytest.fixture
def servers(server, system_server, other_server):
    return server, system_server, other_server


@pytest.fixture
def debian(monkeypatch, write, system_ca):
    """Debian 11 and 12 give each pool the system's file. Returns that file."""
    path = write(pem(system_ca), "ca-certificates.crt")
    parameters = inspect.signature(POOL.__init__).parameters.values()
    defaults = {
        each.name: each.default
        for each in parameters
        if each.kind is each.POSITIONAL_OR_KEYWORD and each.default is not each.empty
    }
    defaults.update(cert_reqs="CERT_REQUIRED", ca_certs=path)
    monkeypatch.setattr(POOL.__init__, "__defaults__", tuple(defaults.values()))
    return path


@pytest.fixture
def default_bundle(monkeypatch, bundle):
    """`verify=True` means `bundle`."""
    monkeypatch.setattr(requests.adapters, "DEFAULT_CA_BUNDLE_PATH", bundle)
    if HAS_GLOBAL_CONTEXT:
        context = urllib3.util.ssl_.create_urllib3_context()
        context.load_verify_locations(bundle)
        monkeypatch.setattr(requests.adapters, "_preloaded_ssl_context", context)


@pytest.fixture(params=["adapter", "install"])
def client(request):
    if request.param == "install":
        cachedssl.install()
    with requests.Session() if request.param == "install" else cachedssl.Session() as session:
        yield session


def verdicts(session, servers, **kwargs):
    return [trusts(session, each.url, **kwargs) for each in servers]


def urllib3_trusts(url, **arguments):
    with urllib3.PoolManager(retries=False, **arguments) as manager:
        try:
            return manager.request("GET", url).status == 200
        except urllib3.exceptions.SSLError:
            return False


@pytest.mark.parametrize("has_identity", [False, True])
@pytest.mark.parametrize("form", ["file", "directory", "Path", "default"])
def test_debians_file_is_trusted_just_where_stock_trusts_it(
    form, has_identity, debian, default_bundle, both, servers, ca, bundle, hashed, identity
):
    cert = identity("alice") if has_identity else None
    verify = {"file": bundle, "directory": hashed(ca), "Path": Path(hashed(ca))}.get(form, True)
    found = both(lambda session: verdicts(session, servers, verify=verify, cert=cert))
    is_in_force = HAS_GLOBAL_CONTEXT if form == "default" else form != "file"
    assert found == [True, is_in_force, False]


def test_an_adapter_that_clears_debians_file_does_not_get_it(debian, base, servers, ca, hashed):
    class Adapter(base):
        def cert_verify(self, conn, *args):
            conn.ca_certs = None
            super().cert_verify(conn, *args)

    with mounted(Adapter()) as session:
        assert verdicts(session, servers, verify=hashed(ca)) == [True, False, False]


def test_a_pool_that_was_made_without_debians_file_does_not_get_it(
    debian, base, servers, ca, hashed
):
    with mounted(base()) as session:
        assert verdicts(session, servers, verify=hashed(ca)) == [True, True, False]
    with mounted(in_manager(base, ca_certs=None)()) as session:
        assert verdicts(session, servers[1::-1], verify=hashed(ca)) == [False, True]


def test_an_adapters_own_file_still_replaces_debians(
    debian, base, servers, ca, hashed, other_bundle
):
    with mounted(in_manager(base, ca_certs=other_bundle)()) as session:
        assert verdicts(session, servers, verify=hashed(ca)) == [True, False, True]


@unverified
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_requests_stay_apart_beside_debians_file(
    is_wrapped, debian, client, server, other_server, ca, hashed, identity, monkeypatch
):
    if is_wrapped:  # As a tracer would.
        init = POOL.__init__
        monkeypatch.setattr(POOL, "__init__", functools.wraps(init)(lambda *a, **k: init(*a, **k)))
    client.verify = hashed(ca)
    assert client.get(server.url, cert=identity("alice")).json()["client"] == "alice"
    assert client.get(server.url).json()["client"] is None
    assert trusts(client, other_server.url, verify=False)
    assert not trusts(client, other_server.url)


@pytest.mark.parametrize("form", ["directory", "default"])
def test_the_options_apply_beside_debians_file(
    form, debian, default_bundle, servers, serve, ca, hashed, other_bundle, identity
):
    stranger = serve(trustme.CA().issue_cert("localhost"))
    with cachedssl.Session(extra_ca=other_bundle) as session:
        session.verify = hashed(ca) if form == "directory" else True
        session.cert = cachedssl.ClientCert(*identity("alice"))
        is_in_force = form == "directory" or HAS_GLOBAL_CONTEXT
        assert verdicts(session, [*servers, stranger]) == [True, is_in_force, True, False]
    assert servers[0].log[-1]["client"] == "alice"


@pytest.mark.parametrize("form", ["directory", "default"])
def test_connections_are_shared_beside_debians_file(form, debian, default_bundle, call, ca, hashed):
    verify = hashed(ca) if form == "directory" else True
    assert [call(verify=verify)["connection"] for _ in range(3)] == [1, 1, 1]


def test_debians_file_is_watched(debian, client, servers, ca, other_ca, hashed):
    client.verify = hashed(ca)
    assert verdicts(client, servers) == [True, True, False]
    rename(debian, pem(other_ca))
    assert verdicts(client, servers) == [True, False, True]


@needs_https_proxies
def test_a_proxy_is_checked_against_debians_file_too(
    debian, both, server, proxy, ca, system_ca, other_ca, hashed
):
    proxies = [proxy("https", each.issue_cert("localhost")) for each in (ca, system_ca, other_ca)]

    def reached(session):
        get = functools.partial(session.get, server.url, verify=hashed(ca))
        return [not isinstance(outcome(get, proxies=each.proxies), str) for each in proxies]

    assert both(reached) == [True, True, False]


@needs_posix
@needs_global_context
def test_debians_file_counts_beside_a_swapped_global_context(
    debian, default_bundle, both, servers, other_bundle, monkeypatch
):
    """truststore swaps it for one that trusts the system store."""
    monkeypatch.setenv("SSL_CERT_FILE", other_bundle)
    monkeypatch.setattr(urllib3.util.ssl_, "SSLContext", type("Other", (ssl.SSLContext,), {}))

    def with_a_new_global_context(session):
        context = urllib3.util.ssl_.create_urllib3_context()
        context.load_default_certs()
        monkeypatch.setattr(requests.adapters, "_preloaded_ssl_context", context)
        return verdicts(session, servers)

    assert both(with_a_new_global_context) == [False, True, True]


@stock_fails_to_load
def test_without_debians_file_the_error_is_stocks(debian, both, server, ca, bundle, hashed):
    os.remove(debian)
    assert both(lambda session: session.get(server.url, verify=hashed(ca))) == "SSLError"
    assert both(lambda session: session.get(server.url, verify=debian)).startswith("OSError")
    assert both(lambda session: trusts(session, server.url, verify=bundle))


@pytest.mark.parametrize("form", ["directory", "default"])
def test_warm_up_loads_debians_file_too(form, debian, default_bundle, session, server, ca, hashed):
    verify = hashed(ca) if form == "directory" else True
    cachedssl.warm_up(verify)
    assert cachedssl.cache_info().misses == 1
    assert trusts(session, server.url, verify=verify)
    assert cachedssl.cache_info().misses == 1


@pytest.mark.parametrize("is_installed", [False, True])
@pytest.mark.parametrize("form", ["file", "directory"])
def test_get_context_does_not_gain_debians_file(
    form, is_installed, debian, servers, ca, bundle, hashed
):
    if is_installed:
        cachedssl.install()
    context = cachedssl.get_context(bundle if form == "file" else hashed(ca))
    found = [urllib3_trusts(each.url, ssl_context=context) for each in servers]
    assert found == [True, False, False]


def test_get_context_still_refuses_cas_that_were_asked_for(
    debian, server, ca, other_ca, bundle, hashed
):
    context = cachedssl.get_context(hashed(ca))
    assert urllib3_trusts(server.url, ssl_context=context, ca_cert_dir=hashed(ca))
    with pytest.raises(RuntimeError, match="is shared"):
        context.load_verify_locations(debian, hashed(other_ca, "other"))
    with pytest.raises(RuntimeError, match="is shared"):
        context.load_verify_locations(os.path.join(*os.path.split(debian)))


@pytest.fixture
def no_bundle(monkeypatch, bundle, tmp_path):
    """requests' default bundle is missing, and the system store trusts `server`."""
    monkeypatch.setattr(requests.adapters, "DEFAULT_CA_BUNDLE_PATH", str(tmp_path / "missing.pem"))
    monkeypatch.setenv("SSL_CERT_FILE", bundle)


@pytest.fixture
def fedora(no_bundle, monkeypatch):
    """Without a bundle, Fedora's requests 2.32.3 has no global context, and names no CA."""
    stock = HTTPAdapter.cert_verify

    def cert_verify(self, conn, url, verify, cert, stock=stock):
        stock(self, conn, url, verify is not True and verify, cert)
        if verify is True:
            conn.cert_reqs = "CERT_REQUIRED"

    # A distribution edits the source, so the function belongs to requests' module.
    edited = types.FunctionType(cert_verify.__code__, vars(requests.adapters), None, (stock,))
    monkeypatch.setattr(HTTPAdapter, "cert_verify", edited)
    monkeypatch.setattr(requests.adapters, "_preloaded_ssl_context", None, raising=False)
    yield
    cachedssl.uninstall()


@pytest.mark.parametrize("has_identity", [False, True])
def test_fedora_falls_back_to_the_system_store(
    has_identity, fedora, both, server, other_server, identity
):
    cert = identity("alice") if has_identity else None
    assert both(lambda s: verdicts(s, [server, other_server], cert=cert)) == [True, False]
    assert server.log[-1]["client"] == ("alice" if has_identity else None)


@unverified
def test_fedoras_fallback_gets_no_unverified_connection(fedora, client, other_server):
    assert trusts(client, other_server.url, verify=False)
    assert not trusts(client, other_server.url)


@pytest.mark.parametrize("option", ["extra_ca", "configure", "ClientCert"])
def test_fedoras_fallback_drops_no_option(option, fedora, server, other_bundle, identity):
    options = {"extra_ca": {"extra_ca": other_bundle}, "configure": {"configure": tls_1_2}}
    cert = cachedssl.ClientCert(*identity("alice")) if option == "ClientCert" else None
    with cachedssl.Session(**options.get(option, {})) as session:
        with pytest.raises(OSError, match="Could not find a suitable TLS CA"):
            session.get(server.url, cert=cert)
    assert server.log == []


def test_elsewhere_a_missing_bundle_does_not_mean_the_system_store(no_bundle, both, server):
    found = both(lambda session: session.get(server.url))
    assert found.startswith("SSLError" if HAS_GLOBAL_CONTEXT else "OSError: Could not find")


@needs_global_context
def test_a_missing_bundle_puts_no_identity_in_the_global_context(
    default_bundle, no_bundle, session, server, identity
):
    outcome(session.get, server.url, cert=identity("alice"))
    assert requests.get(server.url).json()["client"] is None
