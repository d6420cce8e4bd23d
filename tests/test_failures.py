"""What works on stock works here, and what fails there fails with the same type."""

import os
import resource
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest
import requests
import urllib3

import cachedssl
from cachedssl import _locking

from .support import (
    in_child,
    mounted,
    needs_key_log,
    outcome,
    pem,
    stock_fails_to_load,
    tls_1_2,
    trusts,
)


@stock_fails_to_load
@needs_key_log
def test_an_unwritable_key_log(both, server, bundle, monkeypatch):
    monkeypatch.setenv("SSLKEYLOGFILE", "/no/such/keys")
    assert both(lambda session: session.get(server.url, verify=bundle)) == "ConnectionError"
    with cachedssl.Session(configure=tls_1_2) as session:
        assert outcome(session.get, server.url, verify=bundle) == "ConnectionError"


@contextmanager
def no_free_descriptor():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        lowest_free = os.dup(0)
        os.close(lowest_free)
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        yield


@pytest.mark.parametrize("form", ["file", "directory"])
@pytest.mark.parametrize("options", [{}, {"share_connections": True}, {"configure": tls_1_2}])
def test_without_a_free_descriptor(options, form, server, serve, ca, bundle, hashed):
    verify, elsewhere = bundle if form == "file" else hashed(ca), serve()

    def check():
        with cachedssl.Session(**options) as session:
            first = session.get(server.url, verify=verify).json()["connection"]
            time.sleep(1.05)  # It is time to hash the file again.
            with no_free_descriptor():
                warm = session.get(server.url, verify=verify).json()["connection"]
                cold = outcome(session.get, elsewhere.url, verify=verify)
            return (warm, cold) == (first, "ConnectionError") and trusts(
                session, elsewhere.url, verify=verify
            )

    assert in_child(check)


def test_a_bad_file_raises_before_connecting_and_is_not_retried(server, proxy, write, loads):
    tunnel, path = proxy("http"), write(b"nonsense")
    with cachedssl.Session(max_retries=urllib3.Retry(5)) as session:
        for arguments in ({}, {"proxies": tunnel.proxies}, {"data": iter([b"chunked"])}):
            with pytest.raises(requests.exceptions.SSLError, match="no certificate") as raised:
                session.post(server.url, verify=path, **arguments)
            assert raised.value.request.method == "POST"
    assert (loads, tunnel.log, next(server.numbers)) == ([path] * 3, [], 1)


def test_an_interrupt_at_any_line_of_a_load_leaks_no_claim(server, ca, write, monkeypatch):
    monkeypatch.setattr(_locking, "_LOAD_PATIENCE_SECONDS", 600)  # A leak would time the test out.
    path, previous = write(pem(ca)), sys.gettrace()

    def interrupt_at(step):
        steps = iter(range(step))

        def trace(frame, event, argument):
            # A real signal cannot arrive between the end of a `with lock:` and the release.
            is_line = event == "line" and not _locking.lock._is_owned()
            if (
                is_line
                and frame.f_code.co_filename == _locking.__file__
                and next(steps, None) is None
            ):
                raise KeyboardInterrupt
            return trace

        sys.settrace(trace)
        try:
            cachedssl.get_context(path)
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(previous)
        return False

    step = 0
    while interrupt_at(step):
        cachedssl.cache_clear()
        with mounted(cachedssl.CachedSSLAdapter()) as session:
            assert trusts(session, server.url, verify=path)
        cachedssl.cache_clear()
        step += 1
    assert step > 5
