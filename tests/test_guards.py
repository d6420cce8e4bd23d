"""Checks that only a race, a full pool or an unusual subclass reaches."""

import contextlib
import functools
import http.client
import io
import json
import os
import socket
import ssl
import sys
import time
from pathlib import Path

import pytest
import requests
import urllib3
from requests.adapters import HTTPAdapter

import cachedssl
from cachedssl._tls import files as _files
from cachedssl._tls.trust_store import TrustStore

from .clients import HTTPClient, is_success, patch_loaders, verdict
from .support import (
    block,
    crl_pem,
    der,
    hashed_name,
    in_manager,
    mounted,
    needs_https_proxies,
    needs_posix,
    needs_symlinks,
    outcome,
    pem,
    pool_of,
    said,
    stock_fails_to_load,
    tls_1_2,
    together,
    trusts,
    unverified,
)
from .test_rotation import point, rename

SSLError = requests.exceptions.SSLError
POOL = urllib3.HTTPSConnectionPool
CONNECTION = POOL.ConnectionCls


def once(monkeypatch, owner, name, before=lambda: None, after=lambda: None):
    """Run `before` and `after` around the next call of owner.name."""
    inner = getattr(owner, name)

    def wrapper(*args, **kwargs):
        monkeypatch.setattr(owner, name, inner)
        before()
        try:
            return inner(*args, **kwargs)
        finally:
            after()

    monkeypatch.setattr(owner, name, wrapper)


def before_the_load(monkeypatch, action):
    """Once the cache key is made."""
    once(monkeypatch, _files.Snapshot, "wait_until_settled", after=action)


def connect_with(monkeypatch, **members):
    monkeypatch.setattr(POOL, "ConnectionCls", type("Own", (CONNECTION,), members))


def by_hand(pool):
    """Whom the server took the pool for, or "refused"."""
    try:
        return "alice" if b'"alice"' in pool.urlopen("GET", "/", retries=False).data else None
    except urllib3.exceptions.SSLError:
        return "refused"


# Which connection serves a request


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


# Which context a connection gets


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


# What a cached context holds


def test_a_directory_that_a_wrapper_adds_during_the_load_is_not_kept(
    session, server, other_server, bundle, other_ca, hashed, monkeypatch
):
    def add_a_directory(context, *args, **kwargs):
        load(context, *args, **kwargs)
        load(context, capath=directory)

    def wrap():
        patch.setattr(ssl.SSLContext, "load_verify_locations", add_a_directory)

    load, directory = ssl.SSLContext.load_verify_locations, hashed(other_ca)
    with monkeypatch.context() as patch:
        before_the_load(monkeypatch, wrap)
        assert trusts(session, server.url, verify=bundle)
    assert not trusts(session, other_server.url, verify=bundle)


def test_a_crl_that_a_wrapper_adds_is_not_kept(server, ca, bundle, write, monkeypatch):
    def check_crl(context):
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT

    def is_trusted():
        with cachedssl.Session(configure=check_crl) as session:
            return trusts(session, server.url, verify=bundle)

    paths = [bundle, write(crl_pem(ca))]
    patch_loaders(monkeypatch, paths)
    assert is_trusted()
    paths.pop()
    assert not is_trusted()  # With no CRL, nobody passes the check.


def test_a_ca_that_a_wrapper_loads_in_place_of_a_broken_one_is_not_kept(
    server, bundle, write, monkeypatch
):
    broken, paths = write(block("CERTIFICATE", b"\x30\x03\x02\x01\x00")), [bundle]
    patch_loaders(monkeypatch, paths)
    cachedssl.install()
    assert trusts(requests, server.url, verify=broken)
    paths.clear()
    assert not trusts(requests, server.url, verify=broken)


@needs_posix
@pytest.mark.parametrize("client", ["urllib3", "http.client"])
def test_a_system_directory_that_is_named_during_the_load_is_not_kept(
    client, other_server, bundle, other_ca, hashed, tmp_path, monkeypatch
):
    def is_trusted():
        if client == "http.client":
            return is_success(verdict(HTTPClient(other_server).get))
        with urllib3.PoolManager() as manager:
            return by_hand(manager.connection_from_url(other_server.url)) != "refused"

    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "none"))
    cachedssl.install(other_clients=True)
    before_the_load(monkeypatch, lambda: monkeypatch.setenv("SSL_CERT_DIR", hashed(other_ca)))
    is_trusted()  # Either verdict is right while the variable changes.
    assert is_trusted()
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "none"))
    assert not is_trusted()


@needs_posix
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="needs http.client's cert_file")
@pytest.mark.filterwarnings("ignore:key_file, cert_file and check_hostname are deprecated")
def test_a_client_does_not_send_an_identity_that_was_swapped_in_during_its_look_up(
    server, bundle, client_ca, write, monkeypatch
):
    def swap(name):
        rename(path, issued[name].private_key_and_cert_chain_pem.bytes())

    issued, path = {name: client_ca.issue_cert(name) for name in ("alice", "bob")}, write(b"")
    swap("alice")
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    monkeypatch.setenv("SSL_CERT_DIR", "")
    cachedssl.install(other_clients=True)
    once(monkeypatch, cachedssl.ContextCache, "_get", lambda: swap("bob"), lambda: swap("alice"))
    connection = http.client.HTTPSConnection("localhost", server.port, cert_file=path)
    with contextlib.closing(connection):
        connection.request("GET", "/")
        assert json.load(connection.getresponse())["client"] == "alice"


@needs_posix
@pytest.mark.parametrize("directory", ["", "none"])
@pytest.mark.parametrize("content", ["a CA", "text", "no file"])
def test_a_client_that_leaves_the_cache_keeps_just_its_cas(
    content, directory, server, bundle, tmp_path, monkeypatch
):
    if content == "text":
        Path(bundle).write_text("text")
    elif content == "no file":
        os.remove(bundle)
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    monkeypatch.setenv("SSL_CERT_DIR", directory and str(tmp_path / directory))
    cachedssl.install(other_clients=True)
    client = HTTPClient(server)
    assert cachedssl.cache_info().currsize == 1
    client.context.set_ciphers("DEFAULT")
    assert is_success(verdict(client.get)) == (content == "a CA")


@needs_posix
@unverified
def test_a_system_store_that_is_no_file_is_left_to_stock(both, server, identity, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)
    alice = identity("alice")
    assert both(lambda s: s.get(server.url, verify=False, cert=alice).json()["client"]) == "alice"
    assert not both(lambda session: trusts(session, server.url, cert=alice))


@needs_posix
def test_a_uri_as_the_system_directory_is_not_cached(server, bundle, monkeypatch):
    """OpenSSL 3 would read it during handshakes, and we cannot watch it."""
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    monkeypatch.setenv("SSL_CERT_DIR", "file:certs")
    with cachedssl.install(), urllib3.PoolManager() as manager:
        assert by_hand(manager.connection_from_url(server.url)) is None
    assert cachedssl.cache_info().currsize == 0


@needs_posix
@pytest.mark.parametrize("has_extra_ca", [False, True])
def test_a_colon_in_verify_names_a_list_of_directories_as_on_stock(
    has_extra_ca, server, other_server, ca, other_ca, client_ca, hashed, tmp_path, monkeypatch
):
    def is_trusted(each):
        with cachedssl.Session(extra_ca=pem(client_ca) if has_extra_ca else None) as session:
            return trusts(session, each.url, verify="a:b")

    monkeypatch.chdir(tmp_path)
    hashed(other_ca, "a:b")
    entry = Path(hashed(ca, "a"), hashed_name(ca))
    assert (is_trusted(server), is_trusted(other_server)) == (True, False)
    entry.unlink()
    assert not is_trusted(server)


@needs_symlinks
def test_a_link_that_is_swapped_while_it_is_hashed_does_not_lend_its_signature(
    session, other_server, bundle, other_bundle, tmp_path, monkeypatch
):
    link = tmp_path / "link.pem"
    point(link, bundle)
    time.sleep(0.05)
    cachedssl.get_context(other_bundle)
    monkeypatch.setattr(_files, "_RECHECK_SECONDS", 600)
    away, back = (functools.partial(point, link, path) for path in (other_bundle, bundle))
    once(monkeypatch, _files, "read_file", before=away, after=back)
    assert not trusts(session, other_server.url, verify=link)


def test_a_write_within_one_tick_of_the_last_applies_to_the_next_request(
    session, server, bundle, other_ca, monkeypatch
):
    """On this file system the tick does not end, so the times never change."""
    monkeypatch.setattr(_files, "_signature", lambda status: (0,))
    monkeypatch.setattr(_files.Snapshot, "wait_until_settled", lambda self: None)
    for name in ("_TICK_SECONDS", "_RECHECK_SECONDS"):
        monkeypatch.setattr(_files, name, 600)
    assert all(trusts(session, server.url, verify=bundle) for _ in range(2))
    Path(bundle).write_bytes(pem(other_ca))
    assert not trusts(session, server.url, verify=bundle)


@needs_symlinks
@pytest.mark.parametrize("folder", ["plain", "10:00"])
def test_openssl_is_given_a_name_that_no_link_can_change(
    folder, session, server, other_server, ca, other_ca, write, tmp_path, monkeypatch
):
    write(pem(ca), f"{folder}/old/ca.crt")
    write(pem(other_ca), f"{folder}/new/ca.crt")
    link = tmp_path / folder / "..data"
    point(link, "old")
    away, back = (functools.partial(point, link, name) for name in ("new", "old"))
    once(monkeypatch, TrustStore, "try_load", before=away, after=back)
    assert not trusts(session, other_server.url, verify=link / "ca.crt")
    assert trusts(session, server.url, verify=link / "ca.crt")


@pytest.mark.parametrize(
    ("owner", "name", "is_known"),
    [(os, "stat", True), (io, "FileIO", True), (_files.real_os, "fstat", False)],
)
def test_a_deadline_that_falls_in_a_look_at_a_file_is_not_swallowed(
    is_known, owner, name, bundle, monkeypatch
):
    def deadline():
        raise TimeoutError("deadline")

    monkeypatch.setattr(_files, "_TICK_SECONDS", 0)
    monkeypatch.setattr(_files, "_RECHECK_SECONDS", 0)
    if is_known:
        _files.snapshot(bundle)
    once(monkeypatch, owner, name, before=deadline)
    with pytest.raises(TimeoutError, match="deadline"):
        _files.snapshot(bundle)


def test_a_frozen_context_takes_only_data_that_it_has(ca, other_ca, bundle):
    context = cachedssl.get_context(bundle)
    context.load_verify_locations(cadata=pem(ca).decode())
    for data in (pem(other_ca).decode(), der(other_ca)):
        with pytest.raises(RuntimeError, match="is shared"):
            context.load_verify_locations(cadata=data)
    with pytest.raises(RuntimeError, match="is shared"):
        context.set_npn_protocols(["http/1.1"])


def test_a_frozen_context_does_not_take_a_replaced_identity_for_a_repeat(bundle, identity):
    cert, key = map(os.path.realpath, identity("alice"))
    context = cachedssl.get_context(bundle, (cert, key))
    for path, source in zip((cert, key), identity("bob")):
        os.replace(source, path)
    with pytest.raises(RuntimeError, match="is shared"):
        context.load_cert_chain(cert, key, b"")


def test_a_frozen_context_is_not_fooled_by_a_file_that_changes_as_it_is_compared(
    ca, other_ca, bundle, write, loads
):
    context, path = cachedssl.get_context(bundle), write(pem(other_ca))
    loads.before = lambda source: rename(path, pem(ca))
    outcome(context.load_verify_locations, path)
    loads.before = lambda source: None
    with pytest.raises(RuntimeError, match="is shared"):
        context.load_verify_locations(write(pem(other_ca)))


# Which connection may be borrowed


def test_nothing_is_borrowed_past_a_patch_of_connect(call, monkeypatch):
    def refuse(self):
        raise ssl.SSLError("the pin does not match")

    assert call()["connection"] == 1
    monkeypatch.setattr(CONNECTION, "connect", refuse)
    assert outcome(call) == "SSLError"


def test_a_connection_of_another_class_is_not_lent(call, monkeypatch):
    connect_with(monkeypatch)
    assert [call()["connection"] for _ in range(2)] == [1, 2]


def test_socket_options_that_are_changed_in_place_end_the_sharing(server, bundle):
    def connection():
        adapter = in_manager(cachedssl.CachedSSLAdapter, socket_options=options)
        with mounted(adapter(share_connections=True, idle_timeout=60)) as session:
            return session.get(server.url, verify=bundle).json()["connection"]

    options = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
    assert [connection(), connection()] == [1, 1]
    options.append((socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1))
    assert connection() == 2


@needs_posix
def test_the_log_says_that_a_pipe_prevents_sharing(call, ca, caplog):
    reader, writer = os.pipe()
    os.write(writer, pem(ca))
    os.close(writer)
    with open(reader):
        call(verify=f"/dev/fd/{reader}")
    assert any("Not sharing" in line and "cannot be watched" in line for line in said(caplog))
