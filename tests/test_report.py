"""report()."""

import functools
import gc
import logging
import os
import re
import ssl
import sys
import time
import types
import weakref

import pytest
import requests
import urllib3
from urllib3.util.ssl_ import create_urllib3_context

import cachedssl

from .clients import urlopen
from .support import (
    in_child,
    in_manager,
    mounted,
    needs_posix,
    outcome,
    pem,
    said,
    trusts,
    unverified,
)


@pytest.fixture(autouse=True)
def _no_other_clients(monkeypatch):
    for name in ("botocore", "httpx", "httpx2"):  # A pytest plugin may have imported them.
        monkeypatch.delitem(sys.modules, name, raising=False)


def test_it_counts_real_loads_over_every_cache(server, other_server, bundle, loads):
    def until_the_clock_ticks(source):
        started = time.thread_time()  # On Windows, it does so every 16 ms.
        while time.thread_time() == started:
            pass

    loads.after = until_the_clock_ticks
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
    assert isinstance(cachedssl.report(), cachedssl.Report)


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


@needs_posix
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


@needs_posix
def test_a_forked_child_reports_its_own_work(session, server, bundle):
    session.get(server.url, verify=bundle)
    assert in_child(lambda: cachedssl.report().loads == 0)
    assert (cachedssl.report().loads, cachedssl.report().forks) == (1, 1)
    assert "forked 1 time," in str(cachedssl.report())
    assert "nothing to save" not in str(cachedssl.report())


class Job:
    def tune(self, context):
        pass


def tune(context, password=None):
    pass


@pytest.mark.parametrize(
    "adapter",
    [
        lambda: cachedssl.CachedSSLAdapter(configure=Job().tune),
        lambda: cachedssl.CachedSSLAdapter(configure=functools.partial(tune, password="sesame")),
        lambda: cachedssl.CachedSSLAdapter(cache=cachedssl.ContextCache()),
        lambda: in_manager(cachedssl.CachedSSLAdapter, ssl_context=create_urllib3_context())(),
    ],
)
def test_a_repeated_load_is_explained_and_logged_once(adapter, server, bundle, caplog):
    for _ in range(8):
        with mounted(adapter()) as session:
            session.get(server.url, verify=bundle)
    ((difference, repeat),) = cachedssl.report().repeated.items()
    (message,) = said(caplog)
    assert repeat.count == 7
    for text in (str(cachedssl.report()), message, difference + repeat.remedy):
        assert re.search("ssl_context, configure= function or ContextCache.*--trace-loads", text)
        assert "sesame" not in text
        assert "nothing to save" not in text


def test_rotation_and_other_identities_are_no_repeat(session, server, ca, bundle, identity, write):
    for number in range(4):
        write(pem(ca) + b"#" * number, "bundle.pem")
        session.get(server.url, verify=bundle)
        session.get(server.url, verify=bundle, cert=identity(f"tenant{number}"))
    assert (cachedssl.report().loads, cachedssl.report().repeated) == (8, {})


def test_it_names_a_plain_adapter_that_was_mounted_on_our_session(session, server, bundle):
    class Theirs(requests.adapters.HTTPAdapter):
        pass

    session.mount("https://", Theirs())
    with cachedssl.install():
        assert trusts(session, server.url, verify=bundle)
    assert cachedssl.report().bypassed == {}
    assert trusts(session, server.url, verify=bundle)
    text = str(cachedssl.report())
    assert re.search(r"mounted on a cachedssl.Session.*test_report.Theirs.*install\(\)", text)
    assert "no HTTPS connection" not in text


@pytest.mark.parametrize("way", ["urllib3", "its own context", "an adapter's own TLS"])
def test_it_says_when_a_client_is_cached_without_isolation(way, server, bundle):
    cachedssl.install()
    assert trusts(requests, server.url, verify=bundle)
    assert "isolation" not in str(cachedssl.report())
    if "adapter" in way:
        with mounted(in_manager(requests.adapters.HTTPAdapter, assert_hostname=False)()) as session:
            assert trusts(session, server.url, verify=bundle)
    else:  # The second is how Elasticsearch's client connects.
        context = create_urllib3_context() if "context" in way else None
        with urllib3.PoolManager(ca_certs=bundle, ssl_context=context) as manager:
            assert manager.request("GET", server.url).status == 200
    (client,) = cachedssl.report().not_isolated
    assert client.startswith("localhost (urllib3.connection.")
    assert f"No isolation for {client}" in str(cachedssl.report())


def test_one_function_and_one_context_are_no_repeat(server, bundle, caplog):
    job, context = Job(), create_urllib3_context()
    for _ in range(6):
        with cachedssl.Session(configure=job.tune) as session:
            session.get(server.url, verify=bundle)
        with mounted(in_manager(cachedssl.CachedSSLAdapter, ssl_context=context)()) as session:
            session.get(server.url, verify=bundle)
    assert (cachedssl.report().repeated, said(caplog)) == ({}, [])


def test_it_keeps_no_function_alive(bundle):
    job = Job()
    reference = weakref.ref(job)
    cachedssl.get_context(bundle, configure=job.tune, cache=cachedssl.ContextCache())
    del job
    gc.collect()
    assert reference() is None


def test_it_names_what_it_cannot_see(session, server, bundle, monkeypatch):
    session.get(server.url, verify=bundle)
    monkeypatch.setitem(sys.modules, "botocore", types.ModuleType("botocore"))
    text = str(cachedssl.report())
    assert "not covered: botocore." in text
    assert "nothing to save" not in text
    with cachedssl.install(other_clients=True):
        assert cachedssl.report().not_covered == ()


def test_time_spent_waiting_is_not_claimed(server, bundle, loads, monkeypatch):
    elapsed = [0.0]
    for name in ("perf_counter", "monotonic", "time"):
        clock = getattr(time, name)
        monkeypatch.setattr(time, name, lambda clock=clock: clock() + elapsed[0])
    loads.after = lambda source: elapsed.__setitem__(0, 1000.0)
    for _ in range(2):
        with cachedssl.Session() as session:
            session.get(server.url, verify=bundle)
    assert cachedssl.report().loads_saved == 1
    assert cachedssl.report().seconds_saved < 1000


def test_a_repair_is_said_once(server, ca, bundle, write, caplog):
    path = write(pem(ca).decode().encode("utf-16"))
    for verify in (path, path, bundle):
        with cachedssl.Session(cache=cachedssl.ContextCache()) as session:
            session.get(server.url, verify=verify)
    (message,) = said(caplog)
    assert message.startswith(f"{path} was repaired")
    assert cachedssl.report().repaired == (path,)
    assert str(cachedssl.report()).count(f"{path} was repaired") == 1


@pytest.mark.skipif(os.name != "nt", reason="needs Windows' certificate store")
def test_urlopen_on_windows_is_left_alone(server, other_server, bundle, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    cachedssl.install(other_clients=True)
    assert urlopen(server.url)["client"] is None
    assert outcome(urlopen, other_server.url) == "URLError"
    assert "Windows' certificate store cannot be watched" in str(cachedssl.report())


def test_a_connection_that_needed_no_load_is_still_seen(server, bundle):
    context = create_urllib3_context()
    context.load_verify_locations(bundle)

    class Own(in_manager(cachedssl.CachedSSLAdapter, ssl_context=context)):
        def cert_verify(self, conn, url, verify, cert):
            conn.cert_reqs = "CERT_REQUIRED"

    with mounted(Own()) as session:
        assert trusts(session, server.url, verify=bundle)
    assert "no HTTPS connection" not in str(cachedssl.report())
