"""pickle, deepcopy and fork."""

import copy
import pickle
import ssl
import threading

import pytest
from requests.adapters import HTTPAdapter

import cachedssl

from .support import in_child, mounted, pem, run_python, trusts


def tls_1_2(context):
    context.maximum_version = ssl.TLSVersion.TLSv1_2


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


def test_the_pickled_form_of_the_first_release_opens(server, bundle):
    adapter = pickle.loads(b"ccachedssl\nCachedSSLAdapter\n.").__new__(cachedssl.CachedSSLAdapter)
    options = {"cache": None, "extra_ca": (bundle,), "configure": tls_1_2}
    options.update(share_connections=False, idle_timeout=4.0)
    adapter.__setstate__({**HTTPAdapter().__getstate__(), "cachedssl": options})
    with mounted(adapter) as session:
        assert session.get(server.url).json()["version"] == "TLSv1.2"
    assert b"cachedssl._" not in pickle.dumps(cachedssl.Session(cache=cachedssl.ContextCache()))


def test_a_child_forked_during_a_stuck_load_loads_for_itself(session, server, bundle, loads):
    started, finish = threading.Event(), threading.Event()
    loads.before = lambda source: len(loads) == 1 and (started.set(), finish.wait(30))
    loader = threading.Thread(target=cachedssl.get_context, args=(bundle,))
    loader.start()
    assert started.wait(30)
    try:
        assert in_child(lambda: trusts(session, server.url, verify=bundle))
    finally:
        finish.set()
        loader.join()


def test_a_child_forked_while_openssl_is_parsing_does_not_hang(bundle):
    run_python(
        """
        import os, signal, threading, cachedssl
        from cachedssl import get_context

        done = threading.Event()
        def load():
            while not done.is_set():
                get_context(cache=cachedssl.ContextCache())
        threading.Thread(target=load, daemon=True).start()
        for _ in range(15):
            done.wait(0.01)
            if not (pid := os.fork()):
                signal.alarm(20)
                get_context(os.environ["CA"])
                os._exit(0)
            assert os.waitpid(pid, 0)[1] == 0
        os._exit(0)
        """,
        CA=bundle,
    )


@pytest.mark.parametrize("share", [False, True])
def test_a_child_keeps_the_context_and_leaves_the_sockets(share, server, bundle, loads):
    def connection():
        return session.get(server.url, verify=bundle).json()["connection"]

    with cachedssl.Session(share_connections=share) as session:
        assert connection() == 1
        assert in_child(lambda: connection() == 2 and len(loads) == 1)
        assert connection() == 1
