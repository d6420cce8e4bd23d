"""What a forked child keeps, and what it leaves."""

import sys
import threading

import pytest

import cachedssl

from .support import IS_PYPY, in_child, needs_posix, run_python, trusts

pytestmark = needs_posix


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


@pytest.mark.skipif(IS_PYPY, reason="a limit on PyPy, which docs/security.md states")
def test_a_child_forked_while_openssl_is_parsing_does_not_hang(bundle):
    run_python(
        """
        import os, signal, threading, cachedssl
        from cachedssl import get_context

        get_context()  # With lazy imports, a fork could otherwise fall into one of them.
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


@pytest.mark.skipif(IS_PYPY, reason="needs CPython's C API")
@pytest.mark.skipif("t" in getattr(sys, "abiflags", ""), reason="free-threaded CPython dies of it")
def test_a_host_that_calls_only_the_hook_for_after_the_fork(server, bundle):
    result = run_python(
        """
        import _imp, ctypes, os, sys, cachedssl
        def fetch():
            return cachedssl.Session().get(os.environ["URL"], verify=os.environ["CA"]).ok
        fetch()
        if sys.version_info >= (3, 13):
            _imp.acquire_lock()  # Or CPython itself dies in the child.
        if ctypes.PyDLL(None).fork() == 0:
            ctypes.pythonapi.PyOS_AfterFork_Child()
            print(fetch(), cachedssl.report().loads, flush=True)
            os._exit(0)
        os.wait()
        """,
        URL=server.url,
        CA=bundle,
    )
    assert result.stdout == "True 0\n"
    assert "cachedssl" not in result.stderr  # On Python 3.8, logging has the same fault.
