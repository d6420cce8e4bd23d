"""Connections are kept and capped as on stock."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cachedssl

from .support import (
    eventually,
    mounted,
    pem,
    together,
    trusts,
)


def test_eviction_closes_no_connection(server, bundle, identity, loads):
    cache = cachedssl.ContextCache(maxsize=2)
    sessions = {
        f"t{n}": cachedssl.Session(cache=cache) for n in range(70)
    }  # Over what it has seen.
    for name, session in sessions.items():
        session.cert = identity(name)
    passes = [[s.get(server.url, verify=bundle).json() for s in sessions.values()] for _ in "ab"]
    assert passes[0] == passes[1]
    assert [seen["client"] for seen in passes[1]] == list(sessions)
    assert len(loads) == 70
    for session in sessions.values():
        session.close()


def test_each_trust_keeps_its_own_connection_in_one_pool(session, server, ca, write):
    paths = [Path(write(pem(ca) + b"#" * n)) for n in range(3)]  # requests gives them one pool.
    for _ in range(2):
        assert [session.get(server.url, verify=p).json()["connection"] for p in paths] == [1, 2, 3]


def test_pool_block_keeps_its_cap_through_a_rotation(server, bundle, ca):
    with cachedssl.Session(pool_maxsize=1, pool_block=True) as session, ThreadPoolExecutor(
        3
    ) as pool:
        futures = []
        for number in range(3):
            Path(bundle).write_bytes(pem(ca) + b"#" * number)
            futures.append(pool.submit(trusts, session, f"{server.url}/wait", verify=bundle))
            assert eventually(lambda: server.log)
            threading.Event().wait(0.1)
        at_once = len(server.log)
        server.gate.set()
        assert (at_once, [future.result() for future in futures]) == (1, [True] * 3)


def test_a_blocking_pool_keeps_its_limit(server, bundle):
    with mounted(cachedssl.CachedSSLAdapter(pool_maxsize=2, pool_block=True)) as session:
        seen = together(12, lambda _: session.get(server.url, verify=bundle).json()["connection"])
    assert set(seen) <= {1, 2}
