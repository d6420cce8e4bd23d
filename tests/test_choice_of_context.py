"""A connection gets the context that it asked for, whatever subclass or patch takes part."""

import functools
import http.client
import socket
import ssl

import pytest
import requests
import urllib3
from requests.adapters import HTTPAdapter

import cachedssl

from .support import (
    CONNECTION,
    POOL,
    connect_with,
    der,
    in_manager,
    mounted,
    needs_https_proxies,
    once,
    outcome,
    pem,
    rename,
    stock_fails_to_load,
    tls_1_2,
    trusts,
)

SSLError = requests.exceptions.SSLError


def test_a_subclass_that_only_watches_connect_gets_the_options(server, bundle, monkeypatch):
    connect_with(monkeypatch, connect=lambda self: super(POOL.ConnectionCls, self).connect())
    with cachedssl.Session(configure=tls_1_2) as session:
        assert session.get(server.url, verify=bundle).json()["version"] == "TLSv1.2"


def test_a_connection_class_that_is_not_urllib3s_decides_for_itself(
    session, server, other_server, bundle, other_bundle, monkeypatch
):
    class Own(http.client.HTTPSConnection):
        is_verified = proxy_is_verified = True
        is_closed, proxy = True, None

        def __init__(self, host, port, **_):
            super().__init__(host, port, context=ssl.create_default_context(cafile=bundle))

        def connect(self):
            self.timeout = 30
            super().connect()
            raise NotImplementedError("it has connected")

    monkeypatch.setattr(POOL, "ConnectionCls", Own)
    assert outcome(session.get, server.url, verify=other_bundle) == "NotImplementedError"
    assert outcome(session.get, other_server.url, verify=other_bundle) == "SSLError"


def test_a_patch_above_install_that_only_watches_gets_the_options(server, bundle, monkeypatch):
    monkeypatch.setattr(CONNECTION, "connect", CONNECTION.connect)  # It is put back in the end.
    cachedssl.install()
    inner = CONNECTION.connect
    CONNECTION.connect = lambda self: inner(self)
    with cachedssl.Session(configure=tls_1_2) as session:
        assert session.get(server.url, verify=bundle).json()["version"] == "TLSv1.2"


def test_a_patch_that_swaps_the_socket_afterwards_cannot_drop_an_option(
    session, server, bundle, identity, monkeypatch
):
    def connect(self, inner=CONNECTION.connect):
        inner(self)
        self.sock.close()
        context = ssl.create_default_context(cafile=bundle)
        plain = socket.create_connection((self.host, self.port))
        self.sock = context.wrap_socket(plain, server_hostname=self.host)

    monkeypatch.setattr(CONNECTION, "connect", connect)
    with pytest.raises(SSLError, match="cannot apply ClientCert"):
        session.get(server.url, verify=bundle, cert=cachedssl.ClientCert(*identity("alice")))
    assert server.log == []
    assert trusts(session, server.url, verify=bundle)


def test_a_connection_that_a_patch_made_is_not_reused_if_its_file_changed_meanwhile(
    session, other_server, bundle, ca, other_ca, monkeypatch
):
    once(monkeypatch, CONNECTION, "connect", before=lambda: rename(bundle, pem(other_ca)))
    assert trusts(session, other_server.url, verify=bundle)
    rename(bundle, pem(ca))
    assert not trusts(session, other_server.url, verify=bundle)


@pytest.mark.parametrize("is_named", [False, True])
def test_a_subclass_that_loads_an_identity_as_it_connects_sends_it_alone(
    is_named, both, server, bundle, identity, monkeypatch
):
    cert, key = identity("alice")

    def _new_conn(self):
        self.ssl_context = self.ssl_context or urllib3.util.ssl_.create_urllib3_context()
        if is_named:
            self.ssl_context.load_cert_chain(certfile=cert, keyfile=key)
        else:
            self.ssl_context.load_cert_chain(cert, key)
        return CONNECTION._new_conn(self)

    def client(session):
        return session.get(server.url, verify=bundle).json()["client"]

    with monkeypatch.context() as patch:
        connect_with(patch, _new_conn=_new_conn)
        assert both(client) == "alice"
    assert both(client) is None


def test_a_subclass_may_change_an_argument_beside_its_own_context(
    base, serve, ca, bundle, monkeypatch
):
    def _new_conn(self):
        self.server_hostname = "elsewhere.test"
        return CONNECTION._new_conn(self)

    connect_with(monkeypatch, _new_conn=_new_conn)
    context = urllib3.util.ssl_.create_urllib3_context()
    with mounted(in_manager(base, ssl_context=context)()) as session:
        assert trusts(session, serve(ca.issue_cert("elsewhere.test")).url, verify=bundle)
        assert not trusts(session, serve().url, verify=bundle)


@stock_fails_to_load
def test_a_loader_that_was_put_on_an_own_context_runs_for_every_connection(
    base, server, serve, bundle
):
    context, calls = urllib3.util.ssl_.create_urllib3_context(), []
    load = context.load_verify_locations

    def load_only_once(*args):
        calls.append(args)
        if len(calls) > 1:
            raise ssl.SSLError("the owner's loader refuses")
        load(*args)

    context.load_verify_locations = load_only_once
    with mounted(in_manager(base, ssl_context=context)()) as session:
        assert trusts(session, server.url, verify=bundle)
        assert not trusts(session, serve().url, verify=bundle)


@needs_https_proxies
def test_an_own_context_offers_its_protocol_behind_an_https_proxy(proxy, server, bundle):
    context = urllib3.util.ssl_.create_urllib3_context()
    url = proxy("https").proxies["https"]
    with cachedssl.install(), urllib3.ProxyManager(url, ca_certs=bundle, ssl_context=context) as m:
        m.request("GET", server.url)
    assert server.log[-1]["alpn"] == "http/1.1"


@needs_https_proxies
def test_a_context_for_one_connection_keeps_the_protocols_that_configure_set(
    server, bundle, monkeypatch
):
    monkeypatch.setattr(urllib3.util.ssl_, "SSLContext", type("Other", (ssl.SSLContext,), {}))
    own = functools.partial(ssl.SSLContext.set_alpn_protocols, alpn_protocols=["x-test"])
    for configure, protocol in ((own, "x-test"), (tls_1_2, "http/1.1")):
        with cachedssl.Session(configure=configure) as session:
            assert session.get(server.url, verify=bundle).json()["alpn"] == protocol


@stock_fails_to_load
def test_a_replaced_context_class_gets_no_repair(both, server, ca, write, monkeypatch):
    monkeypatch.setattr(urllib3.util.ssl_, "SSLContext", type("Other", (ssl.SSLContext,), {}))
    assert not both(lambda session: trusts(session, server.url, verify=write(der(ca))))


def test_under_a_patched_class_a_loader_gets_the_name_as_it_was_given(
    both, server, bundle, other_bundle, tmp_path, monkeypatch
):
    def redirect(context, cafile, *rest):
        load(context, other_bundle if cafile == "bundle.pem" else cafile, *rest)

    load, wrap = ssl.SSLContext.load_verify_locations, ssl.SSLContext.wrap_socket
    monkeypatch.setattr(ssl.SSLContext, "wrap_socket", lambda *a, **k: wrap(*a, **k))
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", redirect)
    monkeypatch.chdir(tmp_path)
    assert both(lambda session: trusts(session, server.url, verify=bundle))
    assert not both(lambda session: trusts(session, server.url, verify="bundle.pem"))


def test_an_own_cert_verify_that_passes_a_client_cert_on_raises(server, bundle, identity):
    class Own(HTTPAdapter):
        def cert_verify(self, conn, url, verify, cert):
            conn.cert_reqs, conn.ca_certs, conn.cert_file = "CERT_REQUIRED", verify, cert

    with cachedssl.install(), mounted(Own()) as session:
        with pytest.raises(SSLError, match="has its own cert_verify"):
            session.get(server.url, verify=bundle, cert=cachedssl.ClientCert(*identity("alice")))
    assert server.log == []
