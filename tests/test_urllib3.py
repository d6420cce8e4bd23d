"""Under install(), urllib3 used directly gives what it gives without, after one load."""

import base64
import functools
import os
import ssl
from pathlib import Path

import pytest
import urllib3

import cachedssl

from .support import (
    URLLIB3,
    der,
    encrypted_key,
    fingerprint,
    needs_https_proxies,
    pem,
    stock_fails_to_load,
    unverified,
)

pytestmark = [unverified, stock_fails_to_load]
needs_urllib3_2 = pytest.mark.skipif(URLLIB3 < (2, 0), reason="needs urllib3 2")


def visit(url, proxy=None, **arguments):
    """What the server saw, or the type of the failure."""
    arguments.setdefault("ca_certs", None)  # Debian's urllib3 has a default.
    make = urllib3.PoolManager if proxy is None else lambda **a: urllib3.ProxyManager(proxy, **a)
    with make(retries=False, **arguments) as manager:
        try:
            return manager.request("GET", url).data.decode().partition(",")[2]
        except Exception as error:
            return f"refused with {type(error).__name__}"


@pytest.fixture
def same(loads):
    """Visits thrice with install() and once without. Returns the outcome, and counts our loads."""

    def same(url, **arguments):
        stock = visit(url, **arguments)
        before = len(loads)
        with cachedssl.install(share_connections=True):
            assert [visit(url, **arguments) for _ in range(3)] == [stock] * 3
        same.loads = len(loads) - before
        return stock

    return same


def is_refused(outcome):
    return outcome.startswith("refused with")


@pytest.mark.parametrize("form", ["file", "directory", "data", "system file", "system directories"])
def test_every_source_of_trust(form, same, server, other_server, ca, bundle, hashed, monkeypatch):
    if form == "data" and URLLIB3 < (2, 0):
        pytest.skip("needs urllib3 2")
    arguments = {
        "file": {"ca_certs": bundle},
        "directory": {"ca_cert_dir": hashed(ca)},
    }.get(form, {})
    monkeypatch.setenv("SSL_CERT_FILE", bundle if form == "system file" else "/no/such")
    monkeypatch.setenv(
        "SSL_CERT_DIR", f"/no{os.pathsep}{hashed(ca)}" if "directories" in form else "/no"
    )
    if form == "data":  # A PoolManager does not take it.
        pool = functools.partial(urllib3.HTTPSConnectionPool, ca_cert_data=pem(ca).decode())
        monkeypatch.setitem(urllib3.poolmanager.pool_classes_by_scheme, "https", pool)
    assert not is_refused(same(server.url, **arguments))
    first_loads = same.loads
    assert same(other_server.url, **arguments) == "refused with SSLError"
    if os.name == "nt" and "system" in form:
        assert "Windows' certificate store cannot be watched" in str(cachedssl.report())
    elif "director" in form:  # Each connection names it, which parses nothing.
        assert (first_loads, same.loads, cachedssl.cache_info().currsize) == (3, 3, 0)
    else:
        assert (first_loads, same.loads) == (1, 0)
    assert len({seen["connection"] for seen in server.log}) == 4  # None was shared.


def test_names_and_pins(same, serve, ca, leaf, bundle, other_bundle, server):
    misnamed = serve(ca.issue_cert("elsewhere.test"))
    for url, arguments, is_accepted in [
        (misnamed.url, {}, False),
        (misnamed.url, {"assert_hostname": "elsewhere.test"}, True),
        (misnamed.url, {"assert_hostname": False}, True),
        (misnamed.url, {"server_hostname": "elsewhere.test"}, True),
        (misnamed.url, {"cert_reqs": "CERT_OPTIONAL"}, False),
        (misnamed.url, {"cert_reqs": "NONE"}, True),
        (misnamed.url, {}, False),
        (server.url, {"assert_hostname": "elsewhere.test"}, False),
        (server.url, {"server_hostname": "elsewhere.test"}, False),
        (server.url, {"assert_hostname": False, "ca_certs": other_bundle}, False),
        (server.url, {"assert_fingerprint": fingerprint(leaf)}, True),
        (server.url, {"assert_fingerprint": "00" * 32}, False),
        (server.ip_url, {}, True),
    ]:
        assert is_refused(same(url, **{"ca_certs": bundle, **arguments})) != is_accepted
        assert same.loads <= 1


@needs_urllib3_2
def test_version_limits(same, server, serve, bundle):
    old = serve(maximum_version=ssl.TLSVersion.TLSv1_2)
    assert "TLSv1.2" in same(
        server.url, ca_certs=bundle, ssl_maximum_version=ssl.TLSVersion.TLSv1_2
    )
    assert same.loads == 1
    assert "TLSv1.3" in same(server.url, ca_certs=bundle)
    assert is_refused(same(old.url, ca_certs=bundle, ssl_minimum_version=ssl.TLSVersion.TLSv1_3))


def test_identities_and_passwords(same, server, bundle, client_ca, identity, write):
    issued = client_ca.issue_cert("alice")
    locked = {"cert_file": write(issued.cert_chain_pems[0].bytes()), "ca_certs": bundle}
    locked["key_file"] = write(encrypted_key(issued))
    assert '"alice"' in same(server.url, **locked, key_password="sesame")
    assert same.loads == 1
    assert '"alice"' in same(server.url, **locked, key_password=lambda: "sesame")
    assert is_refused(same(server.url, **locked, key_password="barley"))
    assert is_refused(same(server.url, **locked))
    assert is_refused(same(server.url, **{**locked, "key_file": identity("bob")[1]}))
    assert is_refused(same(server.url, **{**locked, "key_file": "/no/such"}))
    assert '"client": null' in same(server.url, ca_certs=bundle)


def test_nothing_is_repaired_even_if_the_cache_has_the_repair(
    same, server, ca, write, hashed, bundle
):
    path = write(der(ca))
    assert is_refused(same(server.url, ca_certs=path))
    cachedssl.get_context(path)
    for arguments in ({"ca_certs": path}, {"ca_certs": hashed(ca)}, {"ca_cert_dir": bundle}):
        assert is_refused(same(server.url, **arguments))
    assert is_refused(same(server.url, ca_certs="/no/such"))


@pytest.mark.parametrize("form", ["DER", "UTF-16", "base64"])
def test_nothing_is_repaired_beside_a_big_directory(
    form, same, server, ca, other_ca, write, bundle
):
    """Such a connection gets a context of its own, and never meets the cache."""
    for number in range(20):
        directory = os.path.dirname(write(pem(other_ca), f"big/{number:08x}.0"))
    data = {
        "DER": der(ca),
        "UTF-16": pem(ca).decode().encode("utf-16"),
        "base64": base64.b64encode(pem(ca)),
    }[form]
    assert is_refused(same(server.url, ca_certs=write(data), ca_cert_dir=directory))
    assert not is_refused(same(server.url, ca_certs=bundle, ca_cert_dir=directory))
    assert cachedssl.cache_info().currsize == 0


@pytest.mark.parametrize("is_system_store", [False, True])
def test_new_connections_see_a_rotation_and_open_ones_stay(
    is_system_store, server, bundle, other_ca, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    arguments = {"ca_certs": None if is_system_store else bundle}
    cachedssl.install()
    with urllib3.PoolManager(retries=False, **arguments) as manager:
        manager.request("GET", server.url)
        Path(bundle).write_bytes(pem(other_ca))
        manager.request("GET", server.url)
        assert [seen["connection"] for seen in server.log] == [1, 1]
        assert is_refused(visit(server.url, **arguments))


@needs_https_proxies
def test_an_https_proxy(same, proxy, server, ca, other_ca, bundle, identity):
    cert, key = identity("alice")
    good = proxy("https")
    assert '"alice"' in same(
        server.url, proxy=good.url, ca_certs=bundle, cert_file=cert, key_file=key
    )
    assert same.loads == (2 if URLLIB3 >= (2, 0) else 4)
    assert {entry["client"] for entry in good.log} == {None}
    for certificate in (ca.issue_cert("elsewhere.test"), other_ca.issue_cert("localhost")):
        assert is_refused(same(server.url, proxy=proxy("https", certificate).url, ca_certs=bundle))


def test_a_password_callback_is_asked_for_each_connection(server, bundle, client_ca, write):
    issued, answers = client_ca.issue_cert("alice"), ["barley", "sesame"]
    arguments = {"cert_file": write(issued.cert_chain_pems[0].bytes()), "ca_certs": bundle}
    arguments.update(key_file=write(encrypted_key(issued)), key_password=lambda: answers[-1])
    cachedssl.install()
    assert '"alice"' in visit(server.url, **arguments)
    answers.pop()
    assert is_refused(visit(server.url, **arguments))


def test_a_path_object_is_cached(same, server, other_server, bundle):
    outcome = same(server.url, ca_certs=Path(bundle))
    assert (is_refused(outcome), same.loads) == (False, 1)
    assert is_refused(same(other_server.url, ca_certs=Path(bundle)))


@needs_urllib3_2
def test_ca_data_that_openssl_refuses_is_not_passed_over(same, server, ca, bundle):
    assert is_refused(same(server.url, ca_certs=bundle, ca_cert_data="text"))
    if not is_refused(same(server.url, ca_cert_data=der(ca))):  # Not every Python loads DER.
        assert same.loads == 1
