"""warm_up() loads ahead of the first request."""

import pytest
import requests

import cachedssl

from .clients import urlopen
from .support import (
    in_child,
    needs_posix,
    trusts,
)


@needs_posix
def test_warm_up_loads_in_the_cache_in_force(server, other_server, bundle, loads, monkeypatch):
    def job():
        assert urlopen(server.url)["client"] is None
        assert trusts(requests, server.url)
        assert not trusts(requests, other_server.url)
        return len(loads) == count

    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(name, bundle)
    monkeypatch.setenv("SSL_CERT_DIR", "")
    cache = cachedssl.ContextCache()
    cachedssl.install(cache=cache, other_clients=True)
    cachedssl.warm_up()
    count = len(loads)
    assert (cache.cache_info().currsize, cachedssl.cache_info().currsize) == (count, 0)
    assert next(server.numbers) == 1  # It has had no connection.
    assert in_child(job)


def test_warm_up_without_install(session, server, bundle, write, loads):
    cachedssl.warm_up(bundle)
    assert (trusts(session, server.url, verify=bundle), loads) == (True, [bundle])
    with pytest.raises(OSError, match=r"invalid path: missing\.pem"):
        cachedssl.warm_up("missing.pem")
    with pytest.raises(requests.exceptions.SSLError, match="it is empty"):
        cachedssl.warm_up(write(b""))
