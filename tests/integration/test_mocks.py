"""Libraries that stand between requests and the network."""

import contextlib

import pytest
import requests
import requests_cache
import requests_mock
import responses
import vcr
from opentelemetry.instrumentation.requests import RequestsInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from requests_futures.sessions import FuturesSession

import cachedssl

from ..support import pem, trusts, unverified


@pytest.fixture(params=["responses", "requests-mock", "vcrpy"])
def mocked(request, server, bundle, tmp_path):
    """A context in which server.url answers without the server."""
    cassette = str(tmp_path / "cassette.yaml")
    if request.param == "vcrpy":
        with vcr.use_cassette(cassette):
            requests.get(server.url, verify=bundle)

    @contextlib.contextmanager
    def mocked():
        if request.param == "vcrpy":
            with vcr.use_cassette(cassette, record_mode="none", allow_playback_repeats=True):
                yield
        else:
            make = responses.RequestsMock if request.param == "responses" else requests_mock.Mocker
            with make() as mock:
                mock.get(server.url)
                yield

    return mocked


@unverified
@pytest.mark.parametrize("share", [False, True])
@pytest.mark.parametrize("mock_first", [False, True])
def test_a_mocked_request_never_reaches_the_network(
    mock_first, share, mocked, server, other_server, bundle, ca
):
    plain = cachedssl.Session(share_connections=share)
    wider = cachedssl.Session(share_connections=share, extra_ca=pem(ca))
    with plain, wider:
        clients = (requests, plain, wider)
        if not mock_first:
            cachedssl.install(share_connections=share)
            assert all(trusts(client, server.url, verify=bundle) for client in clients)
        server.log.clear()
        with mocked():
            cachedssl.install(share_connections=share)
            assert all(trusts(client, server.url, verify=bundle) for client in clients)
        assert server.log == []
        assert cachedssl.is_installed()
        for client in clients:
            assert trusts(client, server.url, verify=bundle)
            assert not trusts(client, other_server.url, verify=bundle)
    assert len(server.log) == 3
    assert cachedssl.cache_info().misses == 2


@unverified
def test_vcrpy_records_with_the_right_trust(server, other_server, ca, other_bundle, tmp_path):
    with vcr.use_cassette(str(tmp_path / "cassette.yaml")) as cassette:
        with cachedssl.Session() as plain, cachedssl.Session(extra_ca=pem(ca)) as wider:
            assert not trusts(plain, server.url, verify=other_bundle)
            assert trusts(wider, server.url, verify=other_bundle)
            assert trusts(plain, other_server.url, verify=other_bundle)
    assert len(cassette) == 2


def test_responses_can_pass_a_request_through(session, server, other_server, bundle):
    with responses.RequestsMock(passthru_prefixes=("https://localhost",)):
        assert trusts(session, server.url, verify=bundle)
        assert not trusts(session, other_server.url, verify=bundle)
    assert cachedssl.cache_info().misses == 1


def test_requests_cache(server, other_server, bundle, loads):
    cachedssl.install()
    for _ in range(2):
        with requests_cache.CachedSession(backend="memory") as session:
            assert [session.get(server.url, verify=bundle).from_cache for _ in "ab"] == [
                False,
                True,
            ]
            assert not trusts(session, other_server.url, verify=bundle)
    assert loads == [bundle]


def test_requests_futures(server, other_server, bundle, loads):
    cachedssl.install()
    with FuturesSession(max_workers=20) as session:
        futures = [session.get(server.url, verify=bundle) for _ in range(40)]
        assert all(future.result().ok for future in futures)
        with pytest.raises(requests.exceptions.SSLError):
            session.get(other_server.url, verify=bundle).result()
    assert loads == [bundle]


@pytest.mark.parametrize("tracer_first", [False, True])
def test_opentelemetry(tracer_first, server, other_server, bundle, loads):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    if not tracer_first:
        cachedssl.install()
    RequestsInstrumentor().instrument(tracer_provider=provider)
    try:
        cachedssl.install()
        assert trusts(requests, server.url, verify=bundle)
        assert not trusts(requests, other_server.url, verify=bundle)
    finally:
        RequestsInstrumentor().uninstrument()
    assert trusts(requests, server.url, verify=bundle)
    assert [span.status.is_ok for span in exporter.get_finished_spans()] == [True, False]
    assert loads == [bundle]
