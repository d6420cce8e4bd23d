"""pip-system-certs 4 gives every adapter a context with the system store, and loads it at once.

Its .pth file would patch every other test, so the patch is imitated here, with the same wrapt.
"""

import ssl

import pytest
import requests
import wrapt
from requests.adapters import HTTPAdapter

import cachedssl

from ..support import trusts


@pytest.fixture
def contexts(monkeypatch, bundle):
    """Applies the patch, and lists the contexts that it makes."""
    made = []

    def init_poolmanager(wrapped, adapter, args, kwargs):
        made.append(ssl.create_default_context())
        adapter.note = "set by the patch"
        wrapped(*args, **kwargs, ssl_context=made[-1])

    def cert_verify(wrapped, adapter, args, kwargs):
        wrapped(*args, **kwargs)
        args[0].ca_certs = None

    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    for wrapper in (init_poolmanager, cert_verify):
        name = wrapper.__name__
        patched = wrapt.FunctionWrapper(vars(HTTPAdapter)[name], wrapper)
        monkeypatch.setattr(HTTPAdapter, name, patched)
    yield made
    cachedssl.uninstall()


def test_a_session_makes_no_more_contexts_than_a_plain_one(contexts, server, other_server):
    for session_class in (requests.Session, cachedssl.Session):
        contexts.clear()
        with session_class() as session:
            assert trusts(session, server.url)
            assert not trusts(session, other_server.url)
            assert session.get_adapter(server.url).note == "set by the patch"
        assert len(contexts) == 2


def test_a_session_keeps_its_arguments(contexts, server, bundle):
    with cachedssl.Session(max_retries=3, extra_ca=bundle) as session:
        assert session.get_adapter(server.url).max_retries.total == 3
        with pytest.raises(requests.exceptions.SSLError, match="cannot apply extra_ca"):
            session.get(server.url)
    with cachedssl.Session(pool_maxsize=3) as session:
        manager = session.get_adapter(server.url).poolmanager
        assert manager.connection_from_url(server.url).pool.maxsize == 3


def test_an_adapter_that_another_class_mounted_is_not_taken_over(contexts):
    theirs = HTTPAdapter()

    class Mounting(requests.Session):
        def __init__(self):
            super().__init__()
            self.mount("https://", theirs)

    class Both(cachedssl.Session, Mounting):
        pass

    assert Both().get_adapter("https://").poolmanager is not theirs.poolmanager


@pytest.mark.parametrize("way", ["install()", "Session"])
def test_the_report_says_that_nothing_is_cached_and_why(way, script, bundle):
    result = script(
        """
        import ssl, cachedssl, requests, wrapt

        @wrapt.patch_function_wrapper(requests.adapters.HTTPAdapter, "init_poolmanager")
        def init_poolmanager(wrapped, adapter, args, kwargs):
            wrapped(*args, **kwargs, ssl_context=ssl.create_default_context())

        @wrapt.patch_function_wrapper(requests.adapters.HTTPAdapter, "cert_verify")
        def cert_verify(wrapped, adapter, args, kwargs):
            wrapped(*args, **kwargs)
            args[0].ca_certs = None
        """,
        "cachedssl.install(); new = requests.Session" if "()" in way else "new = cachedssl.Session",
        "assert all(trusts(new(), URL) for _ in range(3)); print(cachedssl.report())",
        SSL_CERT_FILE=bundle,
    )
    assert ", 0 saved" in result.stdout
    assert "Not caching: the CAs in the ssl_context that a patch" in result.stdout
    assert "is cached" not in result.stdout
