"""A pool is urllib3's own, and code that handles it directly sees no difference."""

import copy
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import urllib3

from .support import eventually, mounted, outcome, pool_of, tls_1_2, trusts, unverified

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
