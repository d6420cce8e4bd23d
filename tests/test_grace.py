"""A file that has worked before gets a moment to come back, however the connection is made."""

import os
import ssl
import threading
from pathlib import Path

import pytest
import urllib3

import cachedssl
from cachedssl._tls import cache as _cache

from .support import eventually, move, outcome, rename, together, trusts


@pytest.fixture
def mend_in_the_first_pause(monkeypatch):
    def mend_in_the_first_pause(mend):
        def pause(patience):
            monkeypatch.setattr(_cache.Patience, "pause", stock)
            mend()
            return True

        stock = _cache.Patience.pause
        monkeypatch.setattr(_cache.Patience, "pause", pause)

    return mend_in_the_first_pause


@pytest.mark.parametrize("damage", ["missing", "half renewed"])
@pytest.mark.parametrize("way", ["a directory", "a context for each connection"])
def test_where_nothing_is_cached(
    way, damage, mend_in_the_first_pause, server, ca, bundle, hashed, identity, monkeypatch
):
    def client():
        with cachedssl.Session() as session:
            return outcome(
                lambda: session.get(server.url, verify=verify, cert=cert).json()["client"]
            )

    paths, (new_cert, new_key) = identity("alice"), identity("bob")
    verify, cert = hashed(ca), paths
    if way != "a directory":
        monkeypatch.setattr(urllib3.util.ssl_, "SSLContext", type("Other", (ssl.SSLContext,), {}))
        verify, cert = bundle, cachedssl.ClientCert(*paths)
    assert client() == "alice"
    move(new_cert, paths[0])
    if damage == "missing":
        os.remove(paths[1])
    mend_in_the_first_pause(lambda: move(new_key, paths[1]))
    assert client() == "bob"
    os.truncate(paths[1], 0)
    assert client() == "SSLError"


def test_after_a_file_has_once_been_missing_for_longer(
    mend_in_the_first_pause, session, server, bundle
):
    content = Path(bundle).read_bytes()
    assert trusts(session, server.url, verify=bundle)
    os.remove(bundle)
    assert outcome(session.get, server.url, verify=bundle) == "OSError"
    rename(bundle, content)
    assert session.get(server.url, verify=bundle).json()["connection"] == 1
    os.remove(bundle)
    mend_in_the_first_pause(lambda: rename(bundle, content))
    assert trusts(session, server.url, verify=bundle)


@pytest.fixture
def four_visits(server, bundle, monkeypatch):
    """Four threads ask for one context. `waiting` has an item for each that has got that far."""

    def count_waiters(key, load):
        four_visits.waiting.append(None)
        return single_flight(key, load)

    def four_visits(configure):
        def visit(_):
            with cachedssl.Session(configure=configure) as session:
                return trusts(session, server.url, verify=bundle)

        return together(4, visit)

    four_visits.waiting = []
    single_flight = _cache.single_flight
    monkeypatch.setattr(_cache, "single_flight", count_waiters)
    return four_visits


@pytest.mark.parametrize("error", [TimeoutError("deadline"), ConnectionRefusedError(111, "vault")])
def test_one_threads_failure_in_configure_is_its_own(error, four_visits):
    def configure(context):
        if first.acquire(blocking=False):
            assert eventually(lambda: len(four_visits.waiting) >= 4)
            raise error

    first = threading.Lock()
    assert sorted(four_visits(configure)) == [False, True, True, True]


def test_after_such_a_failure_the_waiters_do_not_take_turns(four_visits):
    def configure(context):
        if first.acquire(blocking=False):
            assert eventually(lambda: len(four_visits.waiting) >= 4)
        else:
            barrier.wait(10)
        raise TimeoutError("the secret store is down")

    first, barrier = threading.Lock(), threading.Barrier(3)
    assert four_visits(configure) == [False] * 4
