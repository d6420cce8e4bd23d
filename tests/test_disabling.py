"""CACHEDSSL_DISABLE turns caching off, and drops no option."""

from pathlib import Path

import pytest
import requests
import urllib3
from requests.adapters import HTTPAdapter

import cachedssl

from .support import (
    AUTO,
    FETCH,
    SAVED,
    der,
    mounted,
    outcome,
    pem,
    stock_fails_to_load,
    tls_1_2,
    trusts,
)


@pytest.fixture
def _disabled(monkeypatch):
    monkeypatch.setenv("CACHEDSSL_DISABLE", "1")


@pytest.mark.parametrize(
    ("value", "is_on"),
    [
        *((value, True) for value in ("", "0", " 0\r", '"0"', "False", "no", "OFF")),
        *((value, False) for value in ("1", "true", "Yes", "on", "'1'", "please")),
    ],
)
def test_the_switch_is_read_as_people_expect(value, is_on, server, bundle, loads, monkeypatch):
    monkeypatch.setenv("CACHEDSSL_DISABLE", value)
    before = dict(vars(HTTPAdapter))
    with cachedssl.install(other_clients=True):
        assert all(trusts(requests, server.url, verify=bundle) for _ in range(2))
        assert cachedssl.is_installed() == is_on == (dict(vars(HTTPAdapter)) != before)
    assert len(loads) == (1 if is_on else 2)


@stock_fails_to_load
@pytest.mark.usefixtures("_disabled")
def test_a_disabled_adapter_is_a_plain_one(server, other_server, ca, bundle, write, loads):
    for _ in range(2):
        with cachedssl.Session(share_connections=True) as session:
            response = session.get(server.url, verify=bundle)
            assert type(response.raw._pool) is urllib3.HTTPSConnectionPool
    assert (loads, response.json()["connection"]) == ([bundle] * 2, 2)
    with cachedssl.Session() as session:
        assert not trusts(session, other_server.url, verify=bundle)
        assert not trusts(session, server.url, verify=write(der(ca)))  # Nothing is repaired.
    cachedssl.warm_up(bundle)
    assert cachedssl.cache_info().misses == 0


@pytest.mark.usefixtures("_disabled")
def test_no_option_is_dropped_while_it_is_off(server, other_server, serve, ca, bundle, identity):
    alice = cachedssl.ClientCert(*identity("alice"))
    with cachedssl.Session(extra_ca=pem(ca), configure=tls_1_2) as session:
        assert session.get(server.url).json()["version"] == "TLSv1.2"
        assert not trusts(session, other_server.url)
    with mounted(cachedssl.CachedSSLAdapter()) as session:
        for cert in (None, alice, None, alice):
            seen = session.get(server.url, verify=bundle, cert=cert).json()
            assert seen["client"] == (cert and "alice")
    with cachedssl.Session() as session:
        assert session.get(serve(None).url, cert=alice).ok
    cachedssl.install()
    with pytest.raises(requests.exceptions.SSLError, match="CACHEDSSL_DISABLE"):
        requests.get(server.url, verify=bundle, cert=alice)
    assert len(server.log) == 5


@pytest.mark.parametrize("way", ["launcher", "auto"])
def test_the_launcher_and_auto_hook_nothing_while_it_is_off(way, run):
    source = f"""import sys; {AUTO}
assert not [finder for finder in sys.meta_path if "cachedssl" in repr(finder)]
{FETCH}
from http.client import HTTPSConnection
from requests.adapters import HTTPAdapter
for function in (HTTPAdapter.cert_verify, HTTPSConnection.__init__):
    assert not hasattr(function, "__wrapped__")
{SAVED}"""
    launcher = ["-m", "cachedssl"] * (way == "launcher")
    env = {"CACHEDSSL_DISABLE": "1", "CACHEDSSL_OPTIONS": "--other-clients --report"}
    status, output, errors = run(*launcher, "-c", source, **env)
    assert (status, output) == (0, "0\n")
    assert "CACHEDSSL_DISABLE has turned it off" in errors


def test_nothing_says_that_it_caches_while_it_is_off(launch):
    source = """
        import cachedssl, os
        for _ in range(12):
            cachedssl.Session(extra_ca=os.environ["SSL_CERT_FILE"]).get(os.environ["URL"])
    """
    assert "caching" in launch(source, flags=["--verbose"])[2]
    assert launch(source, flags=["--verbose"], CACHEDSSL_DISABLE="1") == (0, "", "")


def test_a_single_path_object_as_cert_needs_cachedssl(
    server, bundle, client_ca, write, monkeypatch
):
    def client(session):
        with session:
            return session.get(server.url, verify=bundle, cert=path).json()["client"]

    path = Path(write(client_ca.issue_cert("alice").private_key_and_cert_chain_pem.bytes()))
    assert client(cachedssl.Session()) == "alice"
    monkeypatch.setenv("CACHEDSSL_DISABLE", "1")
    assert (
        outcome(client, cachedssl.Session()) == outcome(client, requests.Session()) == "TypeError"
    )
