"""What is loaded, how often, and what the cache keeps."""

import logging
import os
import random
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import certifi
import pytest
import requests
import urllib3

import cachedssl

from .support import (
    REQUESTS,
    URLLIB3,
    collect_garbage,
    mounted,
    needs_linux,
    needs_posix,
    pem,
    run_python,
    said,
    together,
    trusts,
    unverified,
)


def get(url, **kwargs):
    with cachedssl.Session() as session:
        return session.get(url, timeout=30, **kwargs)


def test_stock_loads_for_every_connection_and_we_load_once(server, bundle, loads):
    for _ in range(3):
        with requests.Session() as stock:
            stock.get(server.url, verify=bundle)
    assert loads == [bundle] * 3
    loads.clear()
    for _ in range(3):
        get(server.url, verify=bundle)
    assert loads == [bundle]
    assert cachedssl.cache_info()._asdict() == {
        "hits": 2,
        "misses": 1,
        "maxsize": 64,
        "currsize": 1,
    }


def test_threads_that_start_cold_together_load_once_per_identity(server, bundle, identity, loads):
    certs = [None, identity("alice"), identity("bob")]
    seen = together(
        30, lambda n: get(server.url, verify=bundle, cert=certs[n % 3]).json()["client"]
    )
    assert seen == [None, "alice", "bob"] * 10
    assert loads == [bundle] * 3


def test_a_slow_load_holds_up_no_other(server, other_server, bundle, other_bundle, loads):
    started, finish = threading.Event(), threading.Event()
    loads.before = lambda source: source == bundle and (started.set(), finish.wait(30))
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(get, server.url, verify=bundle)
        assert started.wait(30)
        assert get(other_server.url, verify=other_bundle).ok
        assert not slow.done()
        finish.set()
        assert slow.result().ok


def test_construction_and_plain_http_load_nothing(serve, loads):
    with cachedssl.Session(extra_ca="/no/such/file") as session:
        session.mount("http://", session.get_adapter("https://"))
        assert session.get(serve(None).url).ok
    assert loads == []
    assert cachedssl.cache_info().misses == 0


def test_a_bare_import_brings_in_neither_ssl_nor_requests():
    run_python("""
        import sys
        before = set(sys.modules)  # Some releases of coverage import socket at start-up.
        import cachedssl
        assert not {"ssl", "requests", "urllib3", "socket"} & (set(sys.modules) - before)
        assert set(cachedssl.__all__) <= set(dir(cachedssl))
        assert not hasattr(cachedssl, "Spec")
        assert all(callable(getattr(cachedssl, name)) for name in cachedssl.__all__)
        assert cachedssl.cache_info().misses == 0
    """)


def test_a_plain_request_imports_nothing_that_is_for_options_or_errors(server, bundle):
    run_python(
        """
        import os, sys, cachedssl, requests
        cachedssl.install()
        assert requests.get(os.environ["URL"], verify=os.environ["CA"]).ok
        assert cachedssl.cache_info().misses == 1
        for name in ("_sharing", "_clients", "_launcher", "_formats.convert", "_tls.client_cert"):
            assert f"cachedssl.{name}" not in sys.modules, name
        """,
        URL=server.url,
        CA=bundle,
    )


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize("form", ["file", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "default"])
def test_every_form_of_a_bundle_is_cached(
    form, kind, server, other_server, bundle, loads, monkeypatch
):
    path = bundle
    verify = kind(path) if form == "file" else True
    if form == "default":
        monkeypatch.setattr(requests.adapters, "DEFAULT_CA_BUNDLE_PATH", kind(path))
    elif form.isupper():
        monkeypatch.setenv(form, path)
    for _ in range(2):
        with cachedssl.Session() as session:
            assert trusts(session, server.url, verify=verify)
            assert not trusts(session, other_server.url, verify=verify)
    # Debian's urllib3 adds its own file to the global context of requests 2.32.0 to 2.32.4.
    debians = urllib3.HTTPSConnectionPool("localhost").ca_certs
    has_both = debians and form == "default" and (2, 32) <= REQUESTS < (2, 32, 5)
    assert loads == ([debians, path] if has_both else [path])


def test_verify_true_means_certifi(session, server, loads):
    assert not trusts(session, server.url)
    assert loads == [os.path.realpath(certifi.where())]


def test_verify_false_loads_no_ca_and_still_warns(server, loads):
    for _ in range(2):
        with pytest.warns(urllib3.exceptions.InsecureRequestWarning):
            assert get(server.url, verify=False).ok
    assert loads == []
    assert cachedssl.cache_info().misses == 1


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize("form", ["pair", "combined", "combined in a pair"])
def test_every_form_of_cert_is_cached(form, kind, server, bundle, identity, write, loads):
    pair = identity("alice")
    combined = kind(write(b"".join(Path(path).read_bytes() for path in pair)))
    cert = {"pair": tuple(map(kind, pair)), "combined": combined}.get(form, (combined, None))
    for _ in range(2):
        assert get(server.url, verify=bundle, cert=cert).json()["client"] == "alice"
    assert loads == [bundle]
    assert get(server.url, verify=bundle).json()["client"] is None


def test_equal_files_share_a_context(session, server, ca, other_bundle, write, loads):
    for _ in range(5):
        path = write(pem(ca))
        assert trusts(session, server.url, verify=path)
        os.remove(path)
    assert len(loads) == 1
    assert not trusts(session, server.url, verify=other_bundle)


def test_the_context_that_was_used_last_is_kept(server, ca, write, loads):
    cache = cachedssl.ContextCache(maxsize=2)
    a, b, c = (write(pem(ca) + b"#" * n) for n in range(3))
    for path in (a, b, a, c, a, b):
        with mounted(cachedssl.CachedSSLAdapter(cache=cache)) as session:
            assert trusts(session, server.url, verify=path)
    assert loads == [a, b, c, b]
    assert cache.cache_info() == (2, 4, 2, 2)
    assert cachedssl.cache_info().currsize == 0


@pytest.mark.skipif(URLLIB3 < (2, 0), reason="there get_context takes two places for each")
@pytest.mark.timeout(600)  # It is slow under Wine.
def test_a_few_too_many_identities_still_hit_and_a_busy_bundle_stays(
    server, bundle, other_bundle, identity
):
    certs, busy = [identity(f"tenant{n}") for n in range(70)], cachedssl.get_context(other_bundle)
    made, hits = {}, 0
    for cert in certs * 20:
        assert cachedssl.get_context(other_bundle) is busy
        earlier, made[cert] = made.get(cert), cachedssl.get_context(bundle, cert)
        hits += made[cert] is earlier
    assert hits / 1400 >= 0.6
    for number in (0, 69):
        seen = get(server.url, verify=bundle, cert=certs[number]).json()
        assert seen["client"] == f"tenant{number}"


def test_eviction_leaves_the_programs_random_numbers_alone(ca, write):
    cache, state = cachedssl.ContextCache(4), random.getstate()
    for number in range(8):
        cachedssl.get_context(write(pem(ca) + b"#" * number), cache=cache)
    assert (cache.cache_info().currsize, random.getstate()) == (4, state)


@pytest.mark.parametrize("maxsize", [0, -1, None, "64"])
def test_a_cache_must_have_a_bound(maxsize):
    with pytest.raises(ValueError, match="maxsize"):
        cachedssl.ContextCache(maxsize)


def test_a_long_lived_session_holds_few_contexts_paths_and_sockets(server, ca, write):
    cache = cachedssl.ContextCache(maxsize=2)
    contexts = weakref.WeakSet()
    with cachedssl.Session(cache=cache, configure=contexts.add) as session:
        for number in range(80):
            assert trusts(session, server.url, verify=write(pem(ca) + b"#" * number))
        collect_garbage()
        assert 2 <= len(contexts) <= 16
        assert len(cache._tables._keys) == 2


def test_cache_clear_forces_a_load_on_a_live_session(session, server, bundle, loads):
    session.get(server.url, verify=bundle)
    cachedssl.cache_clear()
    assert cachedssl.cache_info() == (0, 0, 64, 0)
    session.get(server.url, verify=bundle)
    assert loads == [bundle] * 2


@needs_posix
def test_a_pipe_goes_to_stock(session, server, ca, other_ca):
    for authority, verdict in ((ca, True), (other_ca, False)):
        reader, writer = os.pipe()  # The second pipe gets the first one's number.
        os.write(writer, pem(authority))
        os.close(writer)
        try:
            assert trusts(session, server.url, verify=f"/dev/fd/{reader}") is verdict
        finally:
            os.close(reader)
    assert cachedssl.cache_info().misses == 0


@needs_linux
def test_a_deleted_file_is_cached_through_its_descriptor(server, bundle, loads):
    with open(bundle) as file:
        os.remove(bundle)
        for _ in range(2):
            assert get(server.url, verify=f"/dev/fd/{file.fileno()}").ok
    assert len(loads) == 1


@unverified
def test_the_log_says_what_why_and_how_long(session, server, bundle, ca, caplog):
    caplog.set_level(logging.DEBUG, "cachedssl")
    session.get(server.url, verify=bundle)
    session.get(server.url, verify=bundle)
    Path(bundle).write_bytes(pem(ca) * 2)
    session.get(server.url, verify=bundle)
    first, second = said(caplog)
    assert first.startswith(f"Loaded {bundle} in ")
    assert first.endswith(" ms: first use")
    assert second.endswith(" ms: a file changed")


def test_a_log_handler_may_make_a_request(server, bundle, loads, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "cachedssl")
    handler = logging.Handler()
    handler.emit = lambda record: get(server.url, verify=bundle)
    handler.addFilter(lambda record: record.levelno == logging.DEBUG)  # Not a process's progress.
    monkeypatch.setattr(logging.getLogger("cachedssl"), "handlers", [handler])
    get(server.url, verify=bundle)
    assert (len(server.log), len(loads)) == (2, 1)
