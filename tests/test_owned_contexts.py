"""A context that an adapter brings stays its own, and loads each CA file once."""

import ssl
import threading
import weakref
from pathlib import Path

import pytest
import requests
import urllib3
from urllib3.util.ssl_ import create_urllib3_context

import cachedssl

from .support import (
    URLLIB3,
    collect_garbage,
    crl_pem,
    der,
    in_manager,
    mounted,
    outcome,
    pem,
    stock_fails_to_load,
    together,
    trusted_pem,
)

CIPHER = "ECDHE-ECDSA-AES128-GCM-SHA256"


@pytest.fixture
def get(base):
    def get(context, url, **kwargs):
        """One request on a new connection."""
        with mounted(in_manager(base, ssl_context=context)()) as session:
            return outcome(lambda: session.get(url, **kwargs).json())

    return get


def test_the_cipher_recipe_loads_once_per_context(base, get, serve, other_server, bundle, loads):
    server = serve(maximum_version=ssl.TLSVersion.TLSv1_2)

    def cipher(context):  # Not through `get`, so that a failure shows its cause.
        with mounted(in_manager(base, ssl_context=context)()) as session:
            return session.get(server.url, verify=bundle).json()["cipher"]

    for _ in range(2):
        context = create_urllib3_context(ciphers=CIPHER)
        assert together(10, lambda _, c=context: cipher(c)) == [CIPHER] * 10
        assert get(context, other_server.url, verify=bundle) == "SSLError"
    assert loads == [bundle] * 2
    assert type(context) is ssl.SSLContext
    context.set_ciphers("ECDHE-ECDSA-AES256-GCM-SHA384")
    assert get(context, server.url, verify=bundle)["cipher"] == "ECDHE-ECDSA-AES256-GCM-SHA384"
    assert cachedssl.cache_info().currsize == 0


def test_it_is_not_kept_alive(server, bundle):
    context = create_urllib3_context()
    with cachedssl.install(), urllib3.PoolManager(ssl_context=context, ca_certs=bundle) as manager:
        assert manager.request("GET", server.url).status == 200
    reference = weakref.ref(context)
    del context, manager
    collect_garbage()
    assert reference() is None


def test_a_changed_file_adds_to_it_as_on_stock(get, server, other_server, bundle, other_ca, loads):
    context = create_urllib3_context()
    assert get(context, other_server.url, verify=bundle) == "SSLError"
    Path(bundle).write_bytes(pem(other_ca))
    for url in (other_server.url, server.url):
        assert get(context, url, verify=bundle)["method"] == "GET"
    assert loads == [bundle] * 2
    assert get(create_urllib3_context(), server.url, verify=bundle) == "SSLError"


def test_an_identity_is_loaded_every_time(get, server, bundle, identity):
    context, certs = create_urllib3_context(), {name: identity(name) for name in ("alice", "bob")}
    for name in ("alice", "bob", "alice"):
        assert get(context, server.url, verify=bundle, cert=certs[name])["client"] == name


@stock_fails_to_load
def test_nothing_is_added_by_a_repair_or_before_there_is_a_socket(get, serve, ca, bundle, write):
    context, closed = create_urllib3_context(), serve()
    assert get(context, closed.url, verify=write(der(ca))) == "SSLError"
    closed.stop()
    assert get(context, closed.url, verify=bundle) == "ConnectionError"
    assert context.get_ca_certs() == []


def test_a_class_with_its_own_behaviour_gets_every_load(get, server, other_server, bundle, loads):
    context = type("Own", (ssl.SSLContext,), {})(ssl.PROTOCOL_TLS_CLIENT)
    assert get(context, server.url, verify=bundle)["method"] == "GET"
    assert get(context, other_server.url, verify=bundle) == "SSLError"
    assert loads == [bundle] * 2


def test_options_raise_there(server, ca, bundle, identity):
    adapter = in_manager(cachedssl.CachedSSLAdapter, ssl_context=create_urllib3_context())
    alice = cachedssl.ClientCert(*identity("alice"))
    for options, cert in (({"extra_ca": pem(ca)}, None), ({"configure": id}, None), ({}, alice)):
        with mounted(adapter(**options)) as session:
            with pytest.raises(requests.exceptions.SSLError, match="cannot apply"):
                session.get(server.url, verify=bundle, cert=cert)
    assert server.log == []


@stock_fails_to_load
def test_get_context_works_as_an_ssl_context(
    get, server, other_server, bundle, other_bundle, loads
):
    context = cachedssl.get_context(bundle)
    loads.clear()
    assert get(context, server.url, verify=bundle)["method"] == "GET"
    assert get(context, other_server.url, verify=bundle) == "SSLError"
    assert loads == []
    assert get(context, other_server.url, verify=other_bundle) == "SharedContextError"


def test_a_shared_context_takes_only_what_it_holds(ca, other_ca, client_ca, bundle, write, hashed):
    directory = hashed(ca)
    context = cachedssl.get_context(bundle, extra_ca=[pem(other_ca), directory])
    context.load_verify_locations(write(pem(ca)), directory)
    context.load_verify_locations(cadata=pem(other_ca).decode())
    for source in [
        {"cafile": write(pem(ca) + pem(client_ca))},
        {"cafile": write(pem(ca) + crl_pem(ca))},
        {"cafile": write(trusted_pem(ca, for_servers=False))},
        {"cafile": write(b"nonsense")},
        {"cafile": "/no/such"},
        {"capath": hashed(ca, "copy")},
        {"cafile": bundle, "cadata": pem(client_ca).decode()},
        {},
    ]:
        with pytest.raises(RuntimeError, match="shared"):
            context.load_verify_locations(**source)
    assert set(context.get_ca_certs(binary_form=True)) == {der(ca), der(other_ca)}


@pytest.mark.skipif(URLLIB3 < (1, 26), reason="urllib3 1.25 sets no ALPN list")
def test_its_alpn_list_is_not_rewritten_under_a_handshake(get, server, bundle, monkeypatch):
    context, writes = create_urllib3_context(), []
    wrap, write = ssl.SSLContext.wrap_socket, ssl.SSLContext.set_alpn_protocols
    barrier = threading.Barrier(3)

    def wrap_together(self, *args, **kwargs):
        if self is context:
            barrier.wait(30)
        return wrap(self, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(ssl.SSLContext, "wrap_socket", wrap_together)
        patch.setattr(ssl.SSLContext, "set_alpn_protocols", lambda *a: writes.append(write(*a)))
        seen = together(3, lambda _: get(context, server.url, verify=bundle)["alpn"])
    assert (seen, len(writes)) == (["http/1.1"] * 3, 1)
    context.set_alpn_protocols(["x-test"])  # As on stock, urllib3's list replaces it.
    assert get(context, server.url, verify=bundle)["alpn"] == "http/1.1"
