"""pickle and deepcopy."""

import copy
import pickle
from pathlib import Path

import pytest
import urllib3

import cachedssl

from .support import mounted, pem, tls_1_2, trusts


def pickled(thing):
    return pickle.loads(pickle.dumps(thing))


@pytest.mark.parametrize("clone", [pickled, copy.deepcopy])
def test_a_used_session_is_copied_with_its_options(clone, server, other_server, ca):
    with cachedssl.Session(extra_ca=pem(ca), configure=tls_1_2, share_connections=True) as session:
        first = session.get(server.url).json()
        with clone(session) as twin:
            assert type(twin) is cachedssl.Session
            assert twin.get(server.url).json() == first
            assert not trusts(twin, other_server.url)
    assert first["version"] == "TLSv1.2"
    assert cachedssl.cache_info().misses == 1


@pytest.mark.parametrize("clone", [pickled, copy.deepcopy, copy.copy])
def test_an_adapter_is_copied_with_stocks_options_and_its_own_cache(clone, server, bundle):
    adapter = clone(cachedssl.CachedSSLAdapter(3, 4, 5, True, cache=cachedssl.ContextCache(7)))
    with mounted(adapter) as session:
        assert trusts(session, server.url, verify=bundle)
    assert (adapter._pool_maxsize, adapter.max_retries.total, adapter._pool_block) == (4, 5, True)
    assert adapter._cachedssl_options.cache.cache_info() == (0, 1, 7, 1)
    assert cachedssl.cache_info().misses == 0


@pytest.mark.parametrize("maker", ["requests-2.22", "requests-2.34"])
def test_pickles_of_format_1_open_whole(maker, server, other_server, ca, write, monkeypatch):
    """Commit 9a2e989 made these. README.md beside them has the code."""
    monkeypatch.chdir(Path(write(pem(ca), "corp.pem")).parent)
    path = Path(__file__).with_name("pickles") / f"format-1-{maker}.pickle"
    cache, adapter, session, extra_der = pickle.loads(path.read_bytes())
    assert cache.cache_info() == (0, 0, 7, 0)
    assert (adapter._pool_connections, adapter._pool_maxsize, adapter.max_retries.total) == (
        3,
        4,
        5,
    )
    assert session.headers["X-Team"] == "blue"
    for client in (mounted(adapter), session):
        # A Retry does not survive a change of urllib3's version, with or without cachedssl.
        client.get_adapter("https://").max_retries = urllib3.Retry(0, read=False)
        with client:
            with client.get(server.url, stream=True) as response:
                assert extra_der in response.raw._connection.sock.context.get_ca_certs(True)
                assert response.json()["version"] == "TLSv1.2"
            assert not trusts(client, other_server.url)
    assert (cache.cache_info().misses, cachedssl.cache_info().misses) == (1, 1)
    assert len(server.open) >= 1  # The Session's connection is shared, and outlives it.
    assert session.get_adapter("https://").__getstate__()["cachedssl"]["idle_timeout"] == 30


@pytest.mark.parametrize("clone", [pickled, copy.deepcopy])
def test_later_options_and_a_client_cert_are_copied(clone, server, bundle, identity):
    options = {"share_connections": True, "share_tunnels": True, "max_age": 7}
    with cachedssl.Session(cache=cachedssl.ContextCache(), **options) as session:
        session.cert = cachedssl.ClientCert(*identity("alice"), password="unused")
        assert b"cachedssl._" not in pickle.dumps(session)
        with clone(session) as twin:
            assert twin.cert == session.cert
            assert twin.get(server.url, verify=bundle).json()["client"] == "alice"
            assert options.items() <= twin.adapters["https://"].__getstate__()["cachedssl"].items()
