"""install(), uninstall() and is_installed()."""

import functools
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import requests
import urllib3
from requests.adapters import HTTPAdapter

import cachedssl

from .support import eventually, mounted, together, trusts


class TimeoutAdapter(HTTPAdapter):
    def send(self, request, **kwargs):
        return super().send(request, **{**kwargs, "timeout": 30})


@pytest.fixture
def caches(server, other_server, bundle):
    """Whether requests.get uses the cache now. Either way, its verdicts must be right."""

    def caches():
        before = cachedssl.cache_info()
        assert trusts(requests, server.url, verify=bundle)
        assert not trusts(requests, other_server.url, verify=bundle)
        return cachedssl.cache_info() != before

    return caches


def wrap(name):
    """Patch HTTPAdapter as another library would."""
    inner = getattr(HTTPAdapter, name)
    return mock.patch.object(
        HTTPAdapter, name, functools.wraps(inner)(lambda *a, **k: inner(*a, **k))
    )


def test_it_reaches_every_adapter_that_leaves_tls_alone(server, other_server, bundle, loads):
    used = requests.Session()
    used.get(server.url, verify=bundle)
    sessions = [used, mounted(HTTPAdapter(max_retries=3)), mounted(TimeoutAdapter())]
    sessions.append(cachedssl.Session())
    loads.clear()
    cachedssl.install()
    for client in (requests, *sessions):
        assert trusts(client, server.url, verify=bundle)
        assert not trusts(client, other_server.url, verify=bundle)
    for session in sessions:
        session.close()
    assert loads == [bundle]


def test_ssl_is_left_alone_and_urllib3_is_restored(server, bundle, loads):
    def members(*owners):
        return [dict(vars(owner)) for owner in owners]

    def get_twice():
        loads.clear()
        for _ in range(2):
            with urllib3.PoolManager(ca_certs=bundle) as manager:
                assert manager.request("GET", server.url).status == 200
        return len(loads)

    pool = urllib3.HTTPSConnectionPool
    untouched, hooked = [ssl, ssl.SSLContext, urllib3.connection, pool], [pool.ConnectionCls]
    before = members(*untouched), members(*hooked)
    with cachedssl.install():
        assert get_twice() == 1
        assert members(*untouched) == before[0]
    assert (members(*untouched), members(*hooked)) == before
    assert get_twice() == 2


def test_twice_is_harmless_and_uninstall_restores_everything(caches):
    before = dict(vars(HTTPAdapter))
    cachedssl.install()
    cachedssl.install()
    assert (cachedssl.is_installed(), caches()) == (True, True)
    cachedssl.uninstall()
    cachedssl.uninstall()
    assert (cachedssl.is_installed(), caches()) == (False, False)
    assert dict(vars(HTTPAdapter)) == before


def test_conflicting_options_raise_and_change_nothing(caches):
    with cachedssl.install():
        for options in ({"share_connections": True}, {"cache": cachedssl.ContextCache()}):
            with pytest.raises(RuntimeError, match="conflicting"):
                cachedssl.install(**options)
        assert caches()
    assert not cachedssl.is_installed()


@pytest.mark.parametrize("option", ["extra_ca", "configure"])
def test_options_that_change_trust_are_not_accepted(option):
    with pytest.raises(TypeError, match=option):
        cachedssl.install(**{option: None})


def test_a_nested_with_leaves_the_outer_one(caches):
    with cachedssl.install():
        with cachedssl.install():
            pass
        assert caches()
    assert not caches()
    cachedssl.install()
    with cachedssl.install():
        pass
    assert caches()


def test_a_stale_with_leaves_a_later_install(caches):
    with cachedssl.install():
        cachedssl.uninstall()
        cachedssl.install()
    assert caches()


@pytest.mark.parametrize("name", ["send", "cert_verify"])
def test_a_later_patch_survives_uninstall(name, caches, monkeypatch):
    monkeypatch.setattr(HTTPAdapter, name, vars(HTTPAdapter)[name])
    cachedssl.install()
    with wrap(name) as theirs:
        assert (cachedssl.is_installed(), caches()) == (True, True)
        cachedssl.uninstall()
        assert not cachedssl.is_installed()
        assert vars(HTTPAdapter)[name] is theirs
        assert not caches()
    assert (cachedssl.is_installed(), caches()) == (False, False)
    cachedssl.install()
    assert caches()


@pytest.mark.parametrize("name", ["send", "cert_verify"])
def test_is_installed_follows_the_facts_when_an_earlier_patch_ends(name, caches):
    with wrap(name):
        cachedssl.install()
    assert (cachedssl.is_installed(), caches()) == (name == "send", True)
    cachedssl.install()
    assert (cachedssl.is_installed(), caches()) == (True, True)


@pytest.mark.parametrize("kind", ["function", "partialmethod", "autospec"])
def test_is_installed_under_a_wrapper_that_does_not_say_what_it_wraps(kind, caches):
    cachedssl.install()
    inner = HTTPAdapter.cert_verify
    arguments = {
        "function": {"new": lambda *args: inner(*args)},
        "partialmethod": {"new": functools.partialmethod(inner)},
        "autospec": {"autospec": True, "side_effect": inner},
    }
    with mock.patch.object(HTTPAdapter, "cert_verify", **arguments[kind]):
        assert (cachedssl.is_installed(), caches()) == (True, True)


def test_a_request_in_flight_survives_both_calls(server, bundle):
    with ThreadPoolExecutor(2) as pool:
        requests_made = []
        for switch in (cachedssl.install, cachedssl.uninstall):
            requests_made.append(pool.submit(trusts, requests, f"{server.url}/wait", verify=bundle))
            assert eventually(lambda: len(server.log) == len(requests_made))
            switch()
        server.gate.set()
        assert [request.result() for request in requests_made] == [True, True]


def test_verdicts_hold_while_another_thread_keeps_switching(caches):
    finished = []

    def work(number):
        while number == 0 and len(finished) < 4:
            with cachedssl.install():
                time.sleep(0.002)
            time.sleep(0.002)
        try:
            return number and [caches() for _ in range(10)]
        finally:
            finished.append(number)

    together(5, work)
    assert cachedssl.cache_info().misses == 1
