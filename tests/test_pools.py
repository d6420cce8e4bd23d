"""Pools are real, keep stock's connections, and serve each request with its own settings."""

import copy
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
import requests
import urllib3
from requests.adapters import HTTPAdapter

import cachedssl

from .support import eventually, mounted, outcome, pem, pool_of, tls_1_2, trusts, unverified

pytestmark = unverified


def test_a_pool_is_a_real_pool(base, server, bundle):
    adapter = base()
    with mounted(adapter) as session:
        session.get(server.url, verify=bundle)
        pool = pool_of(adapter, server.url, bundle)
        assert pool is pool_of(adapter, server.url, bundle)
        assert type(pool) is pool.__class__
        assert isinstance(copy.copy(pool), urllib3.HTTPSConnectionPool)
        with mock.patch.object(pool, "urlopen", wraps=pool.urlopen) as spy:
            session.get(server.url, verify=bundle)
        assert (spy.call_count, pool.num_connections, pool.num_requests) == (1, 1, 2)
        with pool:
            assert len(server.open) == 1
        assert eventually(lambda: not server.open)


def test_close_does_not_wait_for_the_collector(base, server, bundle, proxy):
    gc.disable()
    try:
        with mounted(base()) as session:
            kept = [
                session.get(server.url, verify=bundle, proxies=p)
                for p in ({}, proxy("http").proxies)
            ]
            assert len(server.open) == len(kept)
        assert eventually(lambda: not server.open)
    finally:
        gc.enable()


def test_close_reaches_a_pool_that_the_manager_has_evicted(base, serve, bundle):
    servers = [serve(), serve()]
    with mounted(base(pool_connections=1)) as session:
        kept = [session.get(server.url, verify=bundle) for server in servers]
    assert all(response.ok for response in kept)
    assert eventually(lambda: not any(server.open for server in servers))


def test_eviction_closes_no_connection(server, bundle, identity, loads):
    cache = cachedssl.ContextCache(maxsize=2)
    sessions = {
        f"t{n}": cachedssl.Session(cache=cache) for n in range(70)
    }  # Over what it has seen.
    for name, session in sessions.items():
        session.cert = identity(name)
    passes = [[s.get(server.url, verify=bundle).json() for s in sessions.values()] for _ in "ab"]
    assert passes[0] == passes[1]
    assert [seen["client"] for seen in passes[1]] == list(sessions)
    assert len(loads) == 70
    for session in sessions.values():
        session.close()


def test_each_trust_keeps_its_own_connection_in_one_pool(session, server, ca, write):
    paths = [Path(write(pem(ca) + b"#" * n)) for n in range(3)]  # requests gives them one pool.
    for _ in range(2):
        assert [session.get(server.url, verify=p).json()["connection"] for p in paths] == [1, 2, 3]


def test_pool_block_keeps_its_cap_through_a_rotation(server, bundle, ca):
    with cachedssl.Session(pool_maxsize=1, pool_block=True) as session, ThreadPoolExecutor(
        3
    ) as pool:
        futures = []
        for number in range(3):
            Path(bundle).write_bytes(pem(ca) + b"#" * number)
            futures.append(pool.submit(trusts, session, f"{server.url}/wait", verify=bundle))
            assert eventually(lambda: server.log)
            threading.Event().wait(0.1)
        at_once = len(server.log)
        server.gate.set()
        assert (at_once, [future.result() for future in futures]) == (1, [True] * 3)


@pytest.mark.parametrize("place", ["add_headers", "retry"])
def test_a_nested_request_does_not_change_the_outer_one(place, base, server, bundle, identity):
    def nest(*args, **kwargs):
        if not nested:
            nested.append(True)
            assert session.get(server.url, verify=Path(bundle)).json()["client"] is None

    class Retry(urllib3.Retry):
        sleep = nest

    nested, adapter = [], base(max_retries=Retry(1))
    if place == "add_headers":
        adapter.add_headers = nest
    server.script = ["drop"] * (place == "retry")
    with mounted(adapter) as session:
        seen = session.get(server.url, verify=Path(bundle), cert=identity("alice")).json()
    assert (nested, seen["client"]) == ([True], "alice")


def test_nothing_noted_outlives_uninstall(server, other_bundle):
    with requests.Session() as session:
        with cachedssl.install():
            assert trusts(session, server.url, verify=0)
            assert outcome(session.get, server.url, verify=0, timeout=(1, 2, 3)) == "ValueError"
        assert not trusts(session, server.url, verify=Path(other_bundle))


def test_a_pool_can_be_used_by_hand_after_cert_verify(base, server, bundle, other_bundle):
    def status(pool):
        return outcome(lambda: pool.urlopen("GET", "/", retries=False).status)

    adapter = base()
    pool = pool_of(adapter, server.url, bundle)
    adapter.cert_verify(pool, server.url, bundle, None)
    with ThreadPoolExecutor(1) as thread:
        assert [status(pool), status(pool), thread.submit(status, pool).result()] == [200] * 3
    pool.ca_certs = other_bundle
    assert status(pool) == "SSLError"
    adapter.close()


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


def test_a_session_takes_the_adapters_keywords():
    with cachedssl.Session(pool_connections=3, pool_maxsize=4, max_retries=5, pool_block=True) as s:
        for a in s.adapters.values():
            assert (a._pool_connections, a._pool_maxsize, a.max_retries.total) == (3, 4, 5)
            assert a._pool_block


def test_a_setting_made_on_a_pool_in_use_is_obeyed(base, server, bundle):
    context = urllib3.util.ssl_.create_urllib3_context()
    tls_1_2(context)
    with mounted(base()) as session:
        session.get(server.url, verify=bundle)
        pool = pool_of(session.get_adapter("https://"), server.url, bundle)
        pool.conn_kw["ssl_context"] = context
        server.script = ["drop"]
        assert outcome(session.get, server.url, verify=bundle) == "ConnectionError"
        closing = {"verify": bundle, "headers": {"Connection": "close"}}
        server.script = [lambda handler: handler.reply(Connection="close")]
        assert session.get(server.url, **closing).json()["version"] == "TLSv1.2"
        pool.assert_fingerprint = "00" * 32
        pool._get_conn().close()  # A connection object keeps the settings that it was made with.
        assert not trusts(session, server.url, verify=bundle)
