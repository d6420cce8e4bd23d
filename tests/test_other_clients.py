"""other_clients=True for http.client and urlopen. Plain Python is the oracle."""

import gc
import http.client
import os
import ssl
import sys
import time
import weakref

import pytest

import cachedssl

from .clients import EveryClient, HTTPClient, as_plain, is_plain, is_success, urlopen, verdict
from .support import (
    IS_PYPY,
    collect_garbage,
    der,
    hashed_name,
    needs_key_log,
    pem,
    run_python,
    trusted_pem,
)

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's system store of files")


@pytest.fixture(autouse=True)
def _system_store(bundle, tmp_path, monkeypatch, _clean_process):
    (tmp_path / "certs").mkdir()
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "certs"))


class TestHTTPClient(EveryClient):
    @pytest.fixture
    def new(self):
        return HTTPClient


def test_urlopen_directly_and_through_a_proxy(server, other_server, proxy, loads):
    proxies = proxy("http").proxies

    def scenario():
        return [
            verdict(lambda url=url, route=route: urlopen(url, **route))
            for route in ({}, proxies)
            for url in (server.url, other_server.url)
        ]

    assert list(map(is_success, as_plain(scenario))) == [True, False] * 2
    assert len(loads) == 4 + 1


def test_the_environment_is_read_for_each_client(server, bundle, other_bundle, monkeypatch):
    def scenario():
        results = []
        for path in (bundle, other_bundle, bundle + ".missing", bundle):
            monkeypatch.setenv("SSL_CERT_FILE", path)
            results.append(is_success(verdict(HTTPClient(server).get)))
        return results

    assert as_plain(scenario) == [True, False, False, True]


def test_a_directory_is_read_at_the_handshake(other_server, other_ca, write):
    def scenario():
        early, late = HTTPClient(other_server), HTTPClient(other_server)
        entry = write(pem(other_ca), f"certs/{hashed_name(other_ca)}")
        first, waiting = verdict(early.get), HTTPClient(other_server)
        second = verdict(HTTPClient(other_server).get)
        os.remove(entry)
        return list(map(is_success, (first, second, verdict(waiting.get), verdict(late.get))))

    assert as_plain(scenario) == [True, True, False, False]


def test_a_restriction_survives_a_write(server, ca, write):
    def scenario():
        results = []
        for for_servers in (True, False):
            write(trusted_pem(ca, for_servers=for_servers), "bundle.pem")
            client = HTTPClient(server)
            results.append(verdict(client.get))
            client.context.set_ciphers("DEFAULT")
            results.append(verdict(client.get))
        return list(map(is_success, results))

    assert as_plain(scenario) == [True, True, False, False]


def test_turning_the_checks_off_affects_that_client_alone(other_server):
    def scenario():
        lax, strict = HTTPClient(other_server), HTTPClient(other_server)
        lax.context.check_hostname = False
        lax.context.verify_mode = ssl.CERT_NONE
        return is_success(verdict(lax.get)), is_success(verdict(strict.get))

    assert as_plain(scenario) == (True, False)


def test_the_context_behind_a_socket_is_read_only(server, other_bundle):
    with cachedssl.install(other_clients=True):
        connection = HTTPClient(server).connection
        connection.connect()
        with pytest.raises(RuntimeError, match="shared"):
            connection.sock.context.load_verify_locations(other_bundle)
        connection.close()


def test_a_programs_own_context_is_not_touched(server):
    with cachedssl.install(other_clients=True):
        for context in (ssl.create_default_context(), ssl._create_default_https_context()):
            connection = http.client.HTTPSConnection("localhost", server.port, context=context)
            assert connection._context is context
            assert is_plain(context)


@pytest.mark.parametrize("name", ["_create_default_https_context", "create_default_context"])
@pytest.mark.parametrize("is_earlier", [False, True])
def test_another_patch_decides(name, is_earlier, server, other_server, other_bundle, monkeypatch):
    stock = ssl.create_default_context

    def scenario():
        return [is_success(verdict(HTTPClient(each).get)) for each in (server, other_server)]

    if not is_earlier:
        cachedssl.install(other_clients=True)
        assert scenario() == [True, False]
    for each in {name, "_create_default_https_context"}:
        monkeypatch.setattr(ssl, each, lambda: stock(cafile=other_bundle))
    cachedssl.install(other_clients=True)
    assert scenario() == [False, True]
    assert any(name in reason for reason in cachedssl.report().bypassed)


def test_pep_476s_way_to_turn_checks_off(other_server, monkeypatch):
    cachedssl.install(other_clients=True)
    assert not is_success(verdict(HTTPClient(other_server).get))
    monkeypatch.setattr(ssl, "_create_default_https_context", ssl._create_unverified_context)
    assert is_success(verdict(HTTPClient(other_server).get))


def test_cas_from_an_unwatched_place_are_not_shared(other_server, write, ca, other_ca, monkeypatch):
    calls = []

    def load_default_certs(context, purpose):
        calls.append(None)
        context.load_verify_locations(extra)

    def scenario():
        results = []
        for issuer in (other_ca, ca):
            write(pem(issuer), "extra.pem")
            results.append(is_success(verdict(HTTPClient(other_server).get)))
        return results

    extra = write(b"", "extra.pem")
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", load_default_certs)
    assert as_plain(scenario) == [True, False]
    assert len(calls) == 6 + 1  # It is tried once.
    assert any("does not watch" in reason for reason in cachedssl.report().bypassed)


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="cert_file is gone")
@pytest.mark.filterwarnings("ignore:key_file, cert_file")
def test_an_identity_given_to_the_constructor(server, identity):
    alice, bob = identity("alice"), identity("bob")

    def name(cert=None, key=None):
        client = HTTPClient(server)
        client.connection = http.client.HTTPSConnection("localhost", server.port, key, cert)
        return client.get()["client"]

    assert as_plain(lambda: [name(*alice), name(), name(*bob)]) == ["alice", None, "bob"]
    assert not is_success(as_plain(lambda: verdict(lambda: name(alice[0], bob[1]))))


@needs_key_log
def test_the_key_log_is_in_the_key(server, tmp_path, monkeypatch):
    log = tmp_path / "keys"
    cachedssl.install(other_clients=True)
    HTTPClient(server).get()
    monkeypatch.setenv("SSLKEYLOGFILE", str(log))
    HTTPClient(server).get()
    written = log.read_text()
    monkeypatch.delenv("SSLKEYLOGFILE")
    HTTPClient(server).get()
    assert "SECRET" in written
    assert log.read_text() == written


def test_a_file_swapped_during_the_load_poisons_nothing(
    server, other_server, ca, other_ca, write, monkeypatch
):
    load = ssl.SSLContext.load_default_certs

    def swapped(context, purpose):
        if not swaps:
            swaps.append(write(pem(other_ca), "bundle.pem"))
            load(context, purpose)
            time.sleep(0.03)
            write(pem(ca), "bundle.pem")
        else:
            load(context, purpose)

    swaps = []
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", swapped)
    cachedssl.install(other_clients=True)
    for _ in range(2):
        assert not is_success(verdict(HTTPClient(other_server).get))
        assert is_success(verdict(HTTPClient(server).get))


def test_a_conflicting_install_and_nested_blocks(server):
    with cachedssl.install(other_clients=True):
        with pytest.raises(RuntimeError, match="other_clients=True"):
            cachedssl.install()
        with cachedssl.install(other_clients=True):
            pass
        assert not is_plain(HTTPClient(server).context)
    assert is_plain(HTTPClient(server).context)


def test_it_leaves_no_trace_and_the_default_path_does_not_import_it():
    run_python("""
        import http.client, ssl, sys, cachedssl, requests
        def state():
            owners = ssl, ssl.SSLContext, http.client, http.client.HTTPSConnection
            found = [{name: getattr(o, name) for name in list(vars(o))} for o in owners]
            return found, list(sys.meta_path)
        before = state() and state()  # The first call resolves any lazy imports.
        with cachedssl.install():
            assert "cachedssl._clients" not in sys.modules
        with cachedssl.install(other_clients=True):
            assert state()[0][:2] == before[0][:2] and state() != before
            assert not {"botocore", "httpx", "httpx2"} & set(sys.modules)
        assert state() == before
    """)


@pytest.mark.parametrize("content", [b"", None])
def test_a_directory_beside_a_useless_file_survives_a_write(content, server, ca, write, bundle):
    write(pem(ca), f"certs/{hashed_name(ca)}")
    os.remove(bundle) if content is None else write(content, "bundle.pem")

    def scenario():
        client = HTTPClient(server)
        client.context.set_ciphers("DEFAULT")
        return verdict(client.get)

    assert is_success(as_plain(scenario))


@pytest.mark.parametrize("place", ["file", "URI", "DER entry", "gap", "capitals", "CRL's name"])
def test_trust_that_a_client_could_not_be_given_later_is_left_alone(
    place, other_server, other_ca, other_bundle, write, monkeypatch
):
    name = hashed_name(other_ca)
    entries = {"DER entry": name, "gap": name[:-1] + "1", "capitals": name.upper()}
    assert entries["capitals"] != name, "The CA needs a name whose hash has a letter in it."
    if place in ("file", "URI"):
        monkeypatch.setenv("SSL_CERT_DIR", "file:" * (place == "URI") + other_bundle)
        reason = "SSL_CERT_DIR names what is not a directory"
    else:
        data = der(other_ca) if place == "DER entry" else pem(other_ca)
        entry = write(data, "certs/" + entries.get(place, name[:-1] + "r0"))
        reason = f"the CA directory entry {entry} is misnamed, or is not just one PEM certificate"

    def scenario():
        client = HTTPClient(other_server)
        client.context.set_ciphers("DEFAULT")
        return verdict(client.get), verdict(HTTPClient(other_server).get)

    written_to, untouched = as_plain(scenario)
    assert is_success(written_to) == is_success(untouched)
    assert cachedssl.cache_info().currsize == 0  # Which of these is trusted varies with OpenSSL.
    assert list(cachedssl.report().bypassed) == [f"Not caching: {reason}"]


@pytest.mark.skipif(IS_PYPY, reason="PyPy frees nothing promptly")
def test_a_dropped_client_is_freed_without_the_collector(server):
    cachedssl.install(other_clients=True)
    gc.disable()
    try:
        client = HTTPClient(server)
        client.get()
        reference = weakref.ref(client.context)
        del client
        assert reference() is None
    finally:
        gc.enable()


def test_a_method_that_outlives_its_context(server, ca):
    cachedssl.install(other_clients=True)
    get_ca_certs = HTTPClient(server).context.get_ca_certs
    wrap_bio = HTTPClient(server).context.wrap_bio
    collect_garbage()
    assert get_ca_certs(binary_form=True) == [der(ca)]
    with pytest.raises(ReferenceError, match="Keep a reference"):
        wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname="localhost")


def test_a_wrapped_loader_may_look_at_the_context(server, monkeypatch):
    def load(context, *args):
        stock(context, *args)
        counts.append(context.cert_store_stats()["x509"])

    stock, counts = ssl.SSLContext.load_verify_locations, []
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", load)
    cachedssl.install(other_clients=True)
    client = HTTPClient(server)
    client.context.set_ciphers("DEFAULT")
    assert (is_success(verdict(client.get)), counts) == (True, [1])
