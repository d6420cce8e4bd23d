"""report()."""

import logging
import os
import ssl

import pytest
import requests
import urllib3
from urllib3.util.ssl_ import create_urllib3_context

import cachedssl
from cachedssl._reporting import counts

from .support import in_child, in_manager, mounted, outcome, pem, said, trusts, unverified


@pytest.fixture(autouse=True)
def _fresh_counts():
    counts.reset()


def test_it_counts_real_loads_over_every_cache(server, other_server, bundle, loads):
    before = cachedssl.report()
    cachedssl.install(cache=cachedssl.ContextCache())
    contexts = create_urllib3_context(), type("Own", (ssl.SSLContext,), {})(ssl.PROTOCOL_TLS_CLIENT)
    for _ in range(3):
        requests.get(server.url, verify=bundle)
        for context in contexts:
            with urllib3.PoolManager(ssl_context=context, ca_certs=bundle) as manager:
                manager.request("GET", server.url)
    result = cachedssl.report()
    assert (before.loads, result.loads, len(loads), result.loads_saved) == (0, 5, 5, 4)
    assert result.seconds_saved > 0
    ((reason, bypass),) = result.bypassed.items()
    assert (bypass.count, bypass.host) == (3, "localhost")
    assert bypass.source.endswith("HTTPSConnection")
    assert str(result).startswith("cachedssl: 5 CA loads, 4 saved (an estimated ")
    assert f"{reason} (3 times; " in str(result)
    assert "configure=" in str(result)


def test_a_warm_session_and_a_closed_port_save_nothing(session, server, serve, bundle):
    assert "no HTTPS connection" in str(cachedssl.report())
    closed = serve()
    closed.stop()
    assert all(trusts(session, server.url, verify=bundle) for _ in range(20))
    assert cachedssl.cache_info()[:2] == (19, 1)
    assert outcome(session.get, closed.url, verify=bundle) == "ConnectionError"
    assert (cachedssl.report().loads, cachedssl.report().loads_saved) == (1, 0)
    assert "nothing to save" in str(cachedssl.report())


@unverified
def test_verify_false_saves_the_system_stores_load(session, server):
    session.get(server.url, verify=False)
    assert (cachedssl.report().loads, cachedssl.report().loads_saved) == (0, 1)


def test_only_reuse_by_another_session_counts(call, sharer, server):
    for _ in range(3):
        sharer.get(server.url)
    assert cachedssl.report().connections_reused == 0
    call()
    call()
    assert cachedssl.report().connections_reused == 2
    assert "reused 2 times" in str(cachedssl.report())


def test_a_cache_that_thrashes_says_so_once(server, ca, write, caplog):
    cache, paths = cachedssl.ContextCache(2), [write(pem(ca) + b"#" * n) for n in range(3)]

    def one_round():
        for path in paths:
            with cachedssl.Session(cache=cache) as session:
                session.get(server.url, verify=path)
        return cachedssl.report()

    assert "ContextCache" not in str(one_round())
    one_round()
    assert (one_round().evictions, len(said(caplog))) == (7, 1)
    assert "ContextCache" in said(caplog)[0]
    assert "ContextCache" in str(cachedssl.report())


def test_it_says_why_sharing_is_off_and_holds_no_secret(call, proxy):
    url = proxy("http").proxies["https"].replace("//", "//alice:sesame@")
    call("private?token=sesame", proxies={"https": url})
    text = str(cachedssl.report()) + repr(cachedssl.report())
    assert "share_tunnels=True" in text
    assert "CachedSSLAdapter, localhost" in text
    assert not any(word in text for word in ("sesame", "alice", "private"))


def test_a_reason_is_not_used_up_while_logging_is_off(session, server, ca, caplog):
    def through_a_pipe():
        reader, writer = os.pipe()
        os.write(writer, pem(ca))
        os.close(writer)
        with open(reader):
            session.get(server.url, verify=f"/dev/fd/{reader}")

    through_a_pipe()
    caplog.set_level(logging.INFO, "cachedssl")
    through_a_pipe()
    through_a_pipe()
    (message,) = said(caplog)
    assert all(word in message for word in ("pipe", "cachedssl.CachedSSLAdapter", "localhost"))


def test_it_is_bounded(server, bundle):
    for number in range(70):
        context = type(f"Own{number}", (ssl.SSLContext,), {})(ssl.PROTOCOL_TLS_CLIENT)
        with mounted(in_manager(cachedssl.CachedSSLAdapter, ssl_context=context)()) as session:
            session.get(server.url, verify=bundle)
    assert len(cachedssl.report().bypassed) == 64


def test_a_forked_child_reports_its_own_work(session, server, bundle):
    session.get(server.url, verify=bundle)
    assert in_child(lambda: cachedssl.report().loads == 0)
    assert cachedssl.report().loads == 1
