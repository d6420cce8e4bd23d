"""A request has its extra_ca, configure and ClientCert applied, or it raises."""

import copy
import http.client
import os
import socket
import ssl
import weakref

import pytest
import requests
import urllib3
from requests.adapters import HTTPAdapter

import cachedssl

from .support import (
    IS_PYPY,
    mounted,
    needs_posix,
    pem,
    tls_1_2,
    together,
    trusts,
)

SSLError = requests.exceptions.SSLError


@pytest.mark.parametrize("is_first", [True, False])
def test_a_send_that_skips_cert_verify_cannot_drop_the_options(is_first, server, ca, bundle):
    class Other(HTTPAdapter):
        def send(self, request, **kwargs):
            pool = self.poolmanager.connection_from_url(request.url, {"ca_certs": bundle})
            return self.build_response(request, pool.urlopen("GET", "/", preload_content=False))

    bases = (cachedssl.CachedSSLAdapter, Other)
    both = type("Both", bases if is_first else bases[::-1], {})
    for options in ({"configure": tls_1_2}, {"extra_ca": pem(ca)}):
        with mounted(both(**options)) as session:
            errors = requests.exceptions if is_first else urllib3.exceptions
            with pytest.raises(errors.SSLError, match="cannot apply"):
                session.get(server.url)
    assert server.log == []
    with mounted(both()) as session:
        assert trusts(session, server.url)


def test_a_send_with_its_own_transport_cannot_hide_it(server, bundle):
    class Other(HTTPAdapter):
        def send(self, request, **kwargs):
            return requests.get(request.url, verify=bundle)

    both = type("Both", (cachedssl.CachedSSLAdapter, Other), {})
    with mounted(both(configure=tls_1_2)) as session:
        with pytest.raises(requests.exceptions.SSLError, match="Both has its own send"):
            session.get(server.url)


@pytest.mark.parametrize("place", ["another thread", "this thread"])
def test_another_request_is_no_proof_for_this_one(place, server, bundle, identity):
    class Other(HTTPAdapter):
        def send(self, request, **kwargs):
            if not request.url.endswith("own"):
                return super().send(request, **kwargs)
            if place == "this thread":
                session.get(server.url, verify=bundle)
            else:
                together(1, lambda _: session.get(server.url, verify=bundle, cert=alice))
            return requests.get(request.url, verify=bundle)

    alice = cachedssl.ClientCert(*identity("alice"))
    with mounted(type("Both", (cachedssl.CachedSSLAdapter, Other), {})()) as session:
        assert session.get(server.url, verify=bundle, cert=alice).json()["client"] == "alice"
        with pytest.raises(SSLError, match="Both has its own send"):
            session.get(f"{server.url}/own", verify=bundle, cert=alice)


CONNECTION = urllib3.HTTPSConnectionPool.ConnectionCls


@pytest.fixture
def attempt(server, other_server, ca, client_ca, identity, write):
    """What the server saw of a request that needs all three options, or None if it raised."""
    arguments = {"verify": write(pem(client_ca)), "cert": cachedssl.ClientCert(*identity("alice"))}

    def attempt(**changes):
        with cachedssl.Session(extra_ca=pem(ca), configure=tls_1_2) as session:
            assert not trusts(session, other_server.url, **{**arguments, **changes})
            before = len(server.log)
            try:
                seen = session.get(server.url, **{**arguments, **changes}).json()
            except SSLError as error:
                assert ("cannot apply" in str(error), len(server.log)) == (True, before)
                return None
        assert (seen["client"], seen["version"]) == ("alice", "TLSv1.2")
        return seen

    return attempt


@needs_posix
def test_with_a_pipe(attempt, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert attempt(verify=tmp_path / "pipe") is None  # Nobody writes to it, so it cannot load.


def test_a_replaced_context_class_gets_one_context_for_each_connection(attempt, loads, monkeypatch):
    monkeypatch.setattr(urllib3.util.ssl_, "SSLContext", type("Other", (ssl.SSLContext,), {}))
    assert attempt()
    assert (len(loads), cachedssl.cache_info().currsize) == (4, 0)
    assert any("replaced SSLContext" in reason for reason in cachedssl.report().bypassed)


@pytest.mark.parametrize("default", [False, 0.25, "auto", [], None])
def test_a_new_attribute_at_its_default_asks_for_nothing(default, attempt, monkeypatch):
    init = CONNECTION.__init__

    def __init__(self, *args, **kwargs):
        init(self, *args, **kwargs)
        self.happy_eyeballs = copy.copy(default)

    monkeypatch.setattr(CONNECTION, "__init__", __init__)
    assert attempt()
    assert cachedssl.cache_info().misses == 1


def strict_context():
    context = urllib3.util.ssl_.create_urllib3_context()
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    return context


def wrapping(inner):
    def connect(self):
        if self.ssl_context is None:
            self.ssl_context = strict_context()
        inner(self)

    return connect


def rewriting(inner):
    def connect(self):
        self.sock = self._new_conn()
        context = self.ssl_context or strict_context()
        context.load_verify_locations(self.ca_certs)
        self.sock = context.wrap_socket(self.sock, server_hostname=self.host)
        self.is_verified = True

    return connect


def dialling(inner):
    def connect(self):
        context = self.ssl_context or strict_context()
        context.load_verify_locations(self.ca_certs)
        sock = socket.create_connection((self.host, self.port))
        self.sock = context.wrap_socket(sock, server_hostname=self.host)
        self.is_verified = True

    return connect


@pytest.mark.parametrize("place", ["class", "before install", "after install", "subclass"])
@pytest.mark.parametrize("patch", [wrapping, rewriting, dialling])
def test_a_connect_that_makes_its_own_context_is_not_displaced(
    patch, place, serve, server, ca, bundle, monkeypatch
):
    monkeypatch.setattr(CONNECTION, "connect", CONNECTION.connect)  # It is put back in the end.
    if place == "after install":
        cachedssl.install()
    if place == "subclass":
        own = type("Own", (CONNECTION,), {})
        own.connect = patch(lambda self: super(own, self).connect())
        monkeypatch.setattr(urllib3.HTTPSConnectionPool, "ConnectionCls", own)
    else:
        CONNECTION.connect = patch(CONNECTION.connect)
    if place == "before install":
        cachedssl.install()
    old = serve(maximum_version=ssl.TLSVersion.TLSv1_2)
    with cachedssl.Session() as plain, cachedssl.Session(extra_ca=pem(ca)) as wider:
        assert trusts(plain, server.url, verify=bundle)
        assert not trusts(plain, old.url, verify=bundle)
        assert not trusts(wider, old.url, verify=bundle)
    with cachedssl.Session(configure=tls_1_2) as session:
        assert not trusts(session, server.url, verify=bundle)  # The two ask for other versions.


@pytest.mark.parametrize("scheme", [None, "http", "socks5h"])
def test_they_are_applied_under_a_patch_that_only_watches(scheme, attempt, proxy, monkeypatch):
    inner = CONNECTION.connect
    monkeypatch.setattr(CONNECTION, "connect", lambda self: inner(self))
    assert attempt(proxies=scheme and proxy(scheme).proxies)


def test_with_a_connection_class_that_is_not_urllib3s(attempt, monkeypatch):
    class Own(http.client.HTTPSConnection):
        def __init__(self, host, port, **_):
            super().__init__(host, port)

    monkeypatch.setattr(urllib3.HTTPSConnectionPool, "ConnectionCls", Own)
    assert attempt() is None  # It has no ssl_context to be given.


@pytest.mark.parametrize("clone", [lambda session: session, copy.deepcopy])
@pytest.mark.parametrize("prefix", ["https://", "https://localhost"])
def test_a_later_mount_cannot_drop_a_sessions_configure(prefix, clone, server, ca, bundle):
    with clone(cachedssl.Session(configure=tls_1_2)) as session:
        ours = cachedssl.CachedSSLAdapter
        for adapter in (HTTPAdapter(max_retries=3), ours(max_retries=3), ours(extra_ca=pem(ca))):
            session.mount(prefix, adapter)
            with pytest.raises(SSLError, match=r"cannot apply configure.*Adapter\(configure="):
                session.get(server.url, verify=bundle)
        assert server.log == []
        session.mount(prefix, ours(max_retries=3, configure=tls_1_2))
        assert trusts(session, server.url, verify=bundle)


def test_a_later_mount_that_lacks_extra_ca_just_trusts_less(server, other_server, ca, other_bundle):
    with cachedssl.Session(extra_ca=pem(ca)) as session:
        assert trusts(session, server.url, verify=other_bundle)
        for adapter in (cachedssl.CachedSSLAdapter(configure=tls_1_2), HTTPAdapter()):
            session.adapters["https://"].close()
            session.mount("https://", adapter)
            assert trusts(session, other_server.url, verify=other_bundle)
            assert not trusts(session, server.url, verify=other_bundle)


def test_a_mount_that_drops_nothing_works(server, serve, bundle):
    with cachedssl.Session() as plain, cachedssl.Session(configure=tls_1_2) as strict:
        plain.mount("https://", HTTPAdapter())
        strict.mount("http://", HTTPAdapter())
        assert trusts(plain, server.url, verify=bundle)
        assert strict.get(serve(None).url).ok


def test_a_later_base_gets_only_the_arguments_that_were_given(server, other_server, bundle):
    class Theirs(HTTPAdapter):
        def __init__(self, pool_maxsize=50, timeout=5):
            super().__init__(pool_maxsize=pool_maxsize, max_retries=timeout)

    both = type("Both", (cachedssl.CachedSSLAdapter, Theirs), {})
    assert (both()._pool_maxsize, both(pool_maxsize=3)._pool_maxsize) == (50, 3)
    with pytest.raises(TypeError, match="pool_block"):
        both(pool_block=False)
    with mounted(both(timeout=0, configure=tls_1_2)) as session:
        assert session.get(server.url, verify=bundle).json()["version"] == "TLSv1.2"
        assert not trusts(session, other_server.url, verify=bundle)


def test_code_that_takes_a_client_cert_for_a_path_or_a_pair_fails(
    session, server, bundle, identity
):
    cert = cachedssl.ClientCert(*identity("alice"))
    assert isinstance(cert, tuple)  # Or botocore would pass over it.
    with pytest.raises(SSLError, match="cannot apply ClientCert"):
        cert[0]
    # PyPy's ssl takes no PathLike but pathlib's, and so raises an error of its own.
    kind, cause = (TypeError, "certfile") if IS_PYPY else (SSLError, "only requests takes one")
    with pytest.raises(kind, match=cause):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(*cert)
    with pytest.raises(ValueError, match="unpack"):
        _, _ = cert
    with pytest.raises(TypeError):
        os.fspath(cert)
    with pytest.raises(TypeError, match=r"extra_ca must be a path.*not ClientCert"):
        cachedssl.Session(extra_ca=cert)
    for client in (session, requests):
        with pytest.raises((IndexError, SSLError)):
            client.get(server.url, verify=bundle, cert=tuple(cert))
    assert server.log == []


def test_extra_ca_takes_a_proxy_for_a_list(server, other_server, ca):
    """Lazy settings pass for a list as a ClientCert passes for a tuple."""

    class Sources(list):  # A plain list can have no weak reference.
        pass

    sources = Sources([pem(ca)])
    with cachedssl.Session(extra_ca=weakref.proxy(sources)) as session:
        assert trusts(session, server.url)
        assert not trusts(session, other_server.url)


@pytest.mark.parametrize("style", ["calls super", "unpacks"])
def test_an_own_cert_verify_is_named_as_the_cause(style, base, server, bundle, identity):
    class Own(base):
        def cert_verify(self, conn, url, verify, cert):
            if style == "unpacks":
                conn.cert_file, conn.key_file = cert[0], cert[1]
            super().cert_verify(conn, url, verify, cert)

    with mounted(Own()) as session, pytest.raises(SSLError, match="has its own cert_verify"):
        session.get(server.url, verify=bundle, cert=cachedssl.ClientCert(*identity("alice")))
    assert server.log == []
