"""report()."""

import functools
import gc
import logging
import os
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
from cachedssl._diagnostics import counts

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
def _fresh_counts(monkeypatch):
    for name in ("botocore", "httpx", "httpx2"):  # A pytest plugin may have imported them.
        monkeypatch.delitem(sys.modules, name, raising=False)
    counts.reset()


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
    ("options", "cause", "remedy"),
    [
        (lambda: {"configure": Job().tune}, "Job.tune at test_report.py:", "Define it once"),
        (
            lambda: {"configure": lambda context: None},
            "<lambda> at test_report.py:",
            "once",
        ),
        (lambda: {"configure": functools.partial(tune, password="sesame")}, " tune at ", "once"),
        (lambda: {"cache": cachedssl.ContextCache()}, "another ContextCache", "Keep one"),
    ],
)
def test_a_repeated_load_is_explained_and_logged_once(
    options, cause, remedy, server, bundle, caplog
):
    for _ in range(8):
        with cachedssl.Session(**options()) as session:
            session.get(server.url, verify=bundle)
    ((difference, repeat),) = cachedssl.report().repeated.items()
    (message,) = said(caplog)
    assert repeat.count == 7
    for text in (str(cachedssl.report()), message, difference + repeat.remedy):
        assert cause in text
        assert remedy in text
        assert "sesame" not in text
        assert "nothing to save" not in text


def test_a_new_context_each_time_names_its_adapter(base, server, bundle):
    for _ in range(3):
        with mounted(in_manager(base, ssl_context=create_urllib3_context())()) as session:
            session.get(server.url, verify=bundle)
    text = str(cachedssl.report())
    assert "2 more times: tests.support.Adapter brings a new ssl_context each time" in text
    assert "configure=" in text


def test_many_identities_are_a_cause_and_rotation_is_not(session, server, bundle, identity, write):
    for _ in range(4):
        cert, key = identity("alice")
        os.replace(cert, write(b"", "tls.crt"))
        os.replace(key, write(b"", "tls.key"))
        here = os.path.dirname(cert)
        session.get(server.url, verify=bundle, cert=(f"{here}/tls.crt", f"{here}/tls.key"))
    assert (cachedssl.report().loads, cachedssl.report().repeated) == (4, {})
    for name in ("bob", "carol"):
        session.get(server.url, verify=bundle, cert=identity(name))
    assert "2 more times: the client certificate differs" in str(cachedssl.report())


@pytest.mark.parametrize("level", [logging.INFO, logging.WARNING])
def test_a_repeat_that_cannot_be_avoided_is_no_warning(level, server, bundle, identity, caplog):
    caplog.set_level(level, "cachedssl")
    for number in range(6):
        with cachedssl.Session(configure=Job().tune if number % 2 else None) as session:
            session.get(server.url, verify=bundle, cert=identity(f"tenant{number}"))
    assert ["client certificate differs" in line for line in said(caplog)] == [True] * (
        level == logging.INFO
    )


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
