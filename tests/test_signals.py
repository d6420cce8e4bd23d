"""A signal handler can run between any two lines."""

import contextvars
import os
import sys
from pathlib import Path

import pytest

import cachedssl
from cachedssl import _locking

from .support import (
    URLLIB3,
    at_each_line,
    eventually,
    mounted,
    pem,
    run_python,
    trusts,
)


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
            # Nor between the end of `with claim:` and its release. That claim stays in this copy.
            contextvars.copy_context().run(cachedssl.get_context, path)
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


@pytest.mark.skipif(URLLIB3 < (2, 0), reason="close() can deadlock on stock too")
@pytest.mark.timeout(900)
@pytest.mark.parametrize("shares", [False, True])
def test_close_may_interrupt_any_use_of_the_queue(shares, server, bundle, ca, write):
    paths = [Path(bundle), Path(write(pem(ca) * 2))]  # They share a pool.

    def fetch():
        for path in paths:
            assert trusts(session, server.url, verify=path, headers={"Authorization": "NTLM x"})

    with cachedssl.Session(share_connections=shares, pool_maxsize=2) as session:
        assert at_each_line([f"{os.sep}queue.py", "queues.py"], session.close, fetch) > 20
    assert eventually(lambda: not server.open)


@pytest.mark.timeout(900)  # It makes a request for each line, and is slow under Wine.
def test_cache_clear_may_interrupt_any_use_of_the_cache_and_the_idle_connections(call):
    assert at_each_line(["idle.py", "cache.py"], cachedssl.cache_clear, call) > 10


@pytest.mark.parametrize("name", ["cache_clear", "uninstall", "report"])
def test_a_call_may_interrupt_the_import_of_sharing(name, server, bundle):
    run_python(
        """
        import os, sys, cachedssl
        interrupt, make = getattr(cachedssl, os.environ["NAME"]), cachedssl.Session
        lines = []

        def trace(frame, event, argument):
            if "_sharing" in frame.f_code.co_filename and frame.f_code.co_name == "<module>":
                lines.append(interrupt())
                return trace

        sys.settrace(trace)
        assert make(share_connections=True).get(os.environ["URL"]).ok
        assert len(lines) > 20
        """,
        NAME=name,
        URL=server.url,
        REQUESTS_CA_BUNDLE=bundle,
    )
