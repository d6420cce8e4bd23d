"""An adapter that manages TLS itself behaves as it does without cachedssl, after one load."""

import socket
import ssl
from functools import partial

import pytest
import requests
import urllib3
from requests.adapters import HTTPAdapter

import cachedssl

from .support import (
    POOL_GETTER,
    fingerprint,
    in_manager,
    in_proxy_manager,
    mounted,
    needs_https_proxies,
    needs_pool_key_hook,
    pem,
    pool_of,
    trusts,
)

WRONG_PIN = "00" * 32


def in_pool_key(base, **arguments):
    class Adapter(base):
        def build_connection_pool_key_attributes(self, *args, **kwargs):
            host, pool = super().build_connection_pool_key_attributes(*args, **kwargs)
            return host, {**pool, **arguments}

    return Adapter


def in_cert_verify(base, **arguments):
    class Adapter(base):
        def cert_verify(self, conn, *args):
            super().cert_verify(conn, *args)
            vars(conn).update(arguments)

    return Adapter


def in_getter(base, **arguments):
    def getter(self, *args, **kwargs):
        pool = getattr(base, POOL_GETTER)(self, *args, **kwargs)
        vars(pool).update(arguments)
        return pool

    return type("Adapter", (base,), {POOL_GETTER: getter})


def in_later_base(base, **arguments):
    later = in_cert_verify(HTTPAdapter, **arguments)
    return later if base is HTTPAdapter else type("Adapter", (base, later), {})


def in_send(base, **arguments):
    class Adapter(base):
        def send(self, request, **kwargs):
            pool = pool_of(self, request.url, kwargs["verify"])
            assert isinstance(pool, urllib3.HTTPSConnectionPool)
            for name, value in arguments.items():
                setattr(pool, name, value)
            return super().send(request, **kwargs)

    return Adapter


def in_pool_class(base, **arguments):
    class HTTPSConnectionPool(urllib3.HTTPSConnectionPool):
        def _new_conn(self):
            connection = super()._new_conn()
            vars(connection).update(arguments)
            return connection

    class Adapter(base):
        def init_poolmanager(self, *args, **kwargs):
            super().init_poolmanager(*args, **kwargs)
            self.poolmanager.pool_classes_by_scheme = {"https": HTTPSConnectionPool}

    return Adapter


PLACES = [in_manager, in_proxy_manager, pytest.param(in_pool_key, marks=needs_pool_key_hook)]
PLACES += [in_cert_verify, in_getter, in_later_base, in_send, in_pool_class]


@pytest.mark.parametrize("place", PLACES)
def test_a_pin_holds_wherever_it_is_set(place, base, server, leaf, bundle, proxy, loads):
    proxies = proxy("http").proxies if place is in_proxy_manager else None
    for pin, verdict in ((fingerprint(leaf), True), (WRONG_PIN, False)):
        with mounted(place(base, assert_fingerprint=pin)()) as session:
            assert trusts(session, server.url, verify=bundle, proxies=proxies) is verdict
    assert loads == [bundle]


@pytest.mark.parametrize("place", PLACES)
def test_options_raise_where_they_cannot_be_applied(place, server, leaf, ca, proxy):
    proxies = proxy("http").proxies if place is in_proxy_manager else None
    adapter = place(cachedssl.CachedSSLAdapter, assert_fingerprint=fingerprint(leaf))
    for options in ({"extra_ca": pem(ca)}, {"configure": id}):
        with mounted(adapter(**options)) as session:
            with pytest.raises(requests.exceptions.SSLError, match="cannot apply"):
                session.get(server.url, proxies=proxies)
    assert server.log == []


def test_an_unchecked_name_affects_no_other_caller(base, serve, ca, bundle):
    url = serve(ca.issue_cert("elsewhere.test")).url
    for name in (False, "elsewhere.test"):
        with mounted(in_manager(base, assert_hostname=name)()) as lax, mounted(base()) as strict:
            assert not trusts(strict, url, verify=bundle)
            assert trusts(lax, url, verify=bundle)
            assert not trusts(strict, url, verify=bundle)


def test_its_own_context_is_used(base, server, bundle):
    context = ssl.create_default_context(cafile=bundle)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with mounted(in_manager(base, ssl_context=context)()) as own, mounted(base()) as plain:
        assert own.get(server.url).json()["version"] == "TLSv1.2"
        assert plain.get(server.url, verify=bundle).json()["version"] == "TLSv1.3"
        assert not trusts(plain, server.url)


@pytest.mark.filterwarnings("ignore:.*ssl_version.*", "ignore:ssl.PROTOCOL")
def test_its_own_protocol_version_is_used(base, server, bundle):
    with mounted(in_manager(base, ssl_version=ssl.PROTOCOL_TLSv1_2)()) as session:
        assert session.get(server.url, verify=bundle).json()["version"] == "TLSv1.2"


def test_files_in_the_pool_arguments_stay_in_effect(
    base, server, ca, bundle, other_bundle, hashed, identity
):
    cert, key = identity("alice")
    with mounted(in_manager(base, cert_file=cert, key_file=key)()) as session:
        assert session.get(server.url, verify=bundle).json()["client"] == "alice"
    with mounted(in_manager(base, ca_cert_dir=hashed(ca))()) as session:
        assert trusts(session, server.url, verify=other_bundle)
    with mounted(in_manager(base, ca_certs=bundle)()) as session:  # Stock writes over this one.
        assert not trusts(session, server.url, verify=other_bundle)


def test_its_own_server_name_is_checked(base, server, bundle, loads):
    for name, verdict in (("localhost", True), ("elsewhere.test", False)):
        with mounted(in_manager(base, server_hostname=name)()) as session:
            assert trusts(session, server.url, verify=bundle) is verdict
    assert loads == [bundle]


def test_socket_options_are_cached_and_kept(base, server, bundle):
    option = (socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    with mounted(in_manager(base, socket_options=[(*option, 1)])()) as session:
        with session.get(server.url, verify=bundle, stream=True) as response:
            assert response.raw._connection.sock.getsockopt(*option)
    assert cachedssl.cache_info().misses == 1


@needs_https_proxies
def test_its_own_proxy_context_is_used(base, server, bundle, other_bundle, other_ca, proxy):
    proxies = proxy("https", other_ca.issue_cert("localhost")).proxies
    context = ssl.create_default_context(cafile=other_bundle)
    with mounted(in_proxy_manager(base, proxy_ssl_context=context)()) as session:
        assert trusts(session, server.url, verify=bundle, proxies=proxies)
    with mounted(in_proxy_manager(base, proxy_ssl_context=ssl.create_default_context())()) as s:
        with pytest.raises(requests.ConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
            s.get(server.url, verify=bundle, proxies=proxies)


def test_a_method_replaced_on_the_instance(base, server, bundle):
    adapter = base()
    adapter.cert_verify = partial(in_cert_verify(base, assert_fingerprint=WRONG_PIN)().cert_verify)
    with mounted(adapter) as session:
        assert not trusts(session, server.url, verify=bundle)


def test_a_patched_context_factory_is_obeyed(session, call, server, bundle, monkeypatch):
    create = urllib3.connection.create_urllib3_context

    def create_tls_1_2(*args, **kwargs):
        context = create(*args, **kwargs)
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        return context

    assert session.get(server.url, verify=bundle).json()["version"] == "TLSv1.3"
    assert call()["version"] == "TLSv1.3"
    monkeypatch.setattr(urllib3.connection, "create_urllib3_context", create_tls_1_2)
    assert call()["version"] == "TLSv1.2"  # It does not borrow what was made before.
    server.script = [lambda handler: handler.reply(Connection="close")]
    versions = [session.get(server.url, verify=bundle).json()["version"] for _ in "ab"]
    assert versions == ["TLSv1.3", "TLSv1.2"]  # As on stock, an open connection stays.
