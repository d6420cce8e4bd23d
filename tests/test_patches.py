"""Other libraries' patches still decide, and a seam that is missing or changed fails safe."""

import logging
import ssl
from contextlib import closing

import pytest
import requests
import urllib3

import cachedssl
from cachedssl import _compat

from .clients import patch_context_class, patch_loaders
from .support import (
    URLLIB3,
    eventually,
    mounted,
    outcome,
    pem,
    said,
    self_signed,
    stock_fails_to_load,
    tls_1_2,
    trusts,
    unverified,
)

CONNECTION = urllib3.HTTPSConnectionPool.ConnectionCls
SSLError = requests.exceptions.SSLError


@pytest.fixture
def patch_connect(monkeypatch):
    monkeypatch.setattr(
        CONNECTION, "connect", CONNECTION.connect
    )  # Whatever happens, it is put back.

    def patch_connect(**attributes):
        inner = CONNECTION.connect

        def connect(self):
            vars(self).update(attributes)
            inner(self)

        CONNECTION.connect = connect

    return patch_connect


@pytest.fixture(params=["patch, install", "install, patch", "patch, adapter"])
def patched(request, patch_connect):
    """patched(**attributes) is a Session under a `connect` that sets those."""

    def patched(**attributes):
        for step in request.param.split(", "):
            if step == "patch":
                patch_connect(**attributes)
            elif step == "install":
                cachedssl.install(share_connections=True)
        is_adapter = "adapter" in request.param
        return cachedssl.Session(share_connections=True) if is_adapter else requests.Session()

    return patched


def test_a_patched_connect_decides_the_trust(patched, server, other_server, bundle, other_bundle):
    with patched(ca_certs=other_bundle) as session:
        assert trusts(session, other_server.url, verify=bundle)
        assert not trusts(session, server.url, verify=bundle)
    assert eventually(lambda: not other_server.open)  # Nor is its connection lent.


@pytest.mark.skipif(URLLIB3 < (2, 0), reason="needs urllib3 2")
def test_a_patched_connect_decides_the_version(patched, server, bundle):
    with patched(ssl_maximum_version=ssl.TLSVersion.TLSv1_2) as session:
        assert session.get(server.url, verify=bundle).json()["version"] == "TLSv1.2"


def test_a_patch_made_after_install_is_still_cached(patch_connect, server, bundle, loads, caplog):
    caplog.set_level(logging.INFO, "cachedssl")
    cachedssl.install()
    patch_connect()
    assert all(trusts(requests, server.url, verify=bundle) for _ in range(3))
    assert (loads, said(caplog)) == ([bundle], [])


@stock_fails_to_load
def test_options_apply_under_a_patched_connect_or_raise(
    patch_connect, server, bundle, other_bundle
):
    def version():
        with cachedssl.Session(configure=tls_1_2) as session:
            return outcome(lambda: session.get(server.url, verify=bundle).json()["version"])

    patch_connect()
    assert version() == "TLSv1.2"
    harmless = CONNECTION.connect
    for change in ({"ca_certs": other_bundle}, {"ssl_context": ssl.create_default_context()}):
        CONNECTION.connect = harmless
        patch_connect(**change)
        assert (version(), len(server.log)) == ("SSLError", 1)


def wrap(owner, name):
    inner = getattr(owner, name)
    return lambda monkeypatch: monkeypatch.setattr(owner, name, lambda *a, **k: inner(*a, **k))


def rename_context_class(monkeypatch):
    """As a urllib3 that no longer has the name would be."""
    factory = urllib3.util.ssl_.create_urllib3_context
    moved = type(factory)(factory.__code__, dict(factory.__globals__), None, factory.__defaults__)
    monkeypatch.setattr(urllib3.connection, "create_urllib3_context", moved)
    monkeypatch.delattr(urllib3.util.ssl_, "SSLContext")


def add_a_setting(monkeypatch):
    new_conn = urllib3.HTTPSConnectionPool._new_conn

    def with_curves(self):
        conn = new_conn(self)
        conn.ssl_curves = ["x25519"]
        return conn

    monkeypatch.setattr(urllib3.HTTPSConnectionPool, "_new_conn", with_curves)


SEAMS = {
    "has no SSLContext": rename_context_class,
    "has no resolve_ssl_version": lambda m: m.delattr(urllib3.util.ssl_, "resolve_ssl_version"),
    "TLS functions": wrap(urllib3.connection, "ssl_wrap_socket"),
    "replaced urllib3's TLS": wrap(urllib3.connection, "create_urllib3_context"),
    "unknown setting, ssl_curves": add_a_setting,
    "urllib3 3": lambda m: m.setattr(_compat, "_VERSION", ["3", "0", "0"]),
    "urllib3.future": lambda m: m.setattr(_compat, "URLLIB3_FUTURE", True),
}


@pytest.mark.parametrize("reason", SEAMS)
def test_a_changed_seam_means_stock_with_a_reason(
    reason, base, server, other_server, bundle, ca, loads, monkeypatch, caplog
):
    caplog.set_level(logging.INFO, "cachedssl")
    SEAMS[reason](monkeypatch)
    with mounted(base()) as session:
        assert trusts(session, server.url, verify=bundle)
        assert not trusts(session, other_server.url, verify=bundle)
    assert loads == [bundle] * 2
    assert said(caplog)
    assert all(reason in message and "localhost" in message for message in said(caplog))
    with cachedssl.Session(extra_ca=pem(ca)) as session, pytest.raises(SSLError, match=reason):
        session.get(server.url)


@unverified
@stock_fails_to_load
def test_a_write_that_we_did_not_foresee_goes_to_stock(
    session, server, other_server, bundle, monkeypatch
):
    monkeypatch.setattr(urllib3.connection, "resolve_cert_reqs", lambda name: ssl.CERT_OPTIONAL)
    assert trusts(session, server.url, verify=bundle)
    assert not trusts(session, other_server.url, verify=bundle)
    assert "Not caching: other code changes the connection's TLS" in cachedssl.report().bypassed


def test_a_connection_class_of_its_own(base, server, other_server, bundle, other_bundle, loads):
    class Own(CONNECTION):
        def connect(self):
            self.ca_certs = other_bundle
            super().connect()

    pool = type("Pool", (urllib3.HTTPSConnectionPool,), {"ConnectionCls": Own})
    for _ in range(2):
        adapter = base()
        adapter.poolmanager.pool_classes_by_scheme = {"https": pool}
        with mounted(adapter) as session:
            assert trusts(session, other_server.url, verify=bundle)
            assert not trusts(session, server.url, verify=bundle)
    assert loads == [other_bundle]


@pytest.mark.skipif(URLLIB3 < (2, 0), reason="needs urllib3 2")
def test_a_setting_that_is_made_during_connect(server, bundle):
    class Late(CONNECTION):
        def _new_conn(self):
            self.ssl_maximum_version = ssl.TLSVersion.TLSv1_2
            return super()._new_conn()

    with cachedssl.install(), closing(Late("localhost", server.port, ca_certs=bundle)) as conn:
        conn.connect()
        assert conn.sock.version() == "TLSv1.2"


def test_a_default_bundle_that_is_not_where_we_look(session, server, bundle, monkeypatch):
    monkeypatch.setattr(_compat, "default_bundle", lambda: "")
    assert trusts(session, server.url, verify=bundle)
    assert not trusts(session, server.url)
    with cachedssl.Session(extra_ca=bundle) as wider, pytest.raises(SSLError, match="DEFAULT_CA"):
        wider.get(server.url)


def test_a_patch_made_during_a_load_poisons_nothing(session, server, bundle, loads, monkeypatch):
    loads.after = lambda source: monkeypatch.setattr(urllib3.util.ssl_, "OP_NO_TICKET", 0, False)
    assert trusts(session, server.url, verify=bundle)
    assert cachedssl.cache_info().currsize == 0


@pytest.mark.parametrize("member", ["__new__", "wrap", "_wrap"])
@pytest.mark.parametrize("is_warm", [False, True])
def test_a_patch_of_the_context_class_decides_while_it_lasts(
    member, is_warm, server, other_server, ca, bundle, identity, monkeypatch
):
    def seen(make):
        with make() as session:
            assert not trusts(session, other_server.url, verify=bundle)
            answer = session.get(server.url, verify=bundle).json()
        return answer["client"], answer["version"]

    ours = [cachedssl.Session, lambda: cachedssl.Session(extra_ca=pem(ca))]
    plain = seen(ours[0] if is_warm else requests.Session)
    with monkeypatch.context() as patch:
        patch_context_class(patch, member, identity("alice"))
        assert seen(ours[0]) == seen(ours[1]) == seen(requests.Session) != plain
        assert cachedssl.get_context(bundle) is not cachedssl.get_context(bundle)
    assert cachedssl.cache_info().currsize == is_warm
    assert seen(ours[0]) == seen(ours[1]) == plain
    assert cachedssl.cache_info().currsize == 2
    assert "has replaced SSLContext." in str(cachedssl.report())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("check_hostname", False),
        ("verify_mode", property(lambda self: ssl.CERT_REQUIRED, lambda self, value: None)),
        ("options", ssl.SSLContext.options.setter(lambda self, value: None)),
        ("sslsocket_class", type("Own", (ssl.SSLSocket,), {})),
        ("load_cert_chain", lambda *args: None),
        ("__init__", lambda *args: None),
        ("hostname_checks_common_name", True),
        ("sslobject_class", "text"),
    ],
)
def test_every_kind_of_member_counts(name, value, bundle, monkeypatch):
    monkeypatch.setattr(ssl.SSLContext, name, value)
    cachedssl.get_context(bundle)
    assert cachedssl.cache_info().currsize == 0
    assert f"Not caching: other code has replaced SSLContext.{name}" in cachedssl.report().bypassed


@pytest.mark.parametrize("name", ["_FALLBACK", "label", "load_count"])
@pytest.mark.parametrize("value", ["text", 0, None, {}])
def test_a_new_data_attribute_is_no_patch(name, value, bundle, monkeypatch):
    monkeypatch.setattr(ssl.SSLContext, name, value, raising=False)
    assert cachedssl.get_context(bundle) is cachedssl.get_context(bundle)
    assert getattr(cachedssl.get_context(bundle), name) == value


@pytest.mark.parametrize("name", ["set_ciphers", "wrap_socket"])
def test_a_member_that_was_put_back_is_no_patch(name, bundle, monkeypatch):
    monkeypatch.setattr(ssl.SSLContext, name, getattr(ssl.SSLContext, name))
    assert cachedssl.get_context(bundle) is cachedssl.get_context(bundle)


@pytest.mark.parametrize("change", ["adds", "swaps", "drops", "adds a directory"])
def test_what_a_patched_loader_does_is_not_kept(
    change, serve, other_server, other_ca, hashed, write, monkeypatch
):
    def verdicts():
        with cachedssl.Session() as session:
            return [trusts(session, each.url, verify=bundle) for each in servers]

    def with_a_directory(context, cafile):
        stock(context, cafile, directory)

    right, wrong, stock = self_signed(), self_signed(), ssl.SSLContext.load_verify_locations
    bundle, extra = (write(each.cert_chain_pems[0].bytes()) for each in (right, wrong))
    servers, directory = (serve(right), serve(wrong), other_server), hashed(other_ca)
    paths = {"adds": [bundle, extra], "swaps": [extra], "drops": []}.get(change, [bundle])
    with monkeypatch.context() as patch:
        if change == "adds a directory":
            patch.setattr(ssl.SSLContext, "load_verify_locations", with_a_directory)
            assert verdicts() == [True, False, True]
        else:
            patch_loaders(patch, paths)
            assert verdicts() == [bundle in paths, extra in paths, False]
            paths[:] = [bundle]
            assert verdicts() == [True, False, False]
    assert verdicts() == [True, False, False]
