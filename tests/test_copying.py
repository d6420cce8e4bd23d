"""pickle and deepcopy."""

import copy
import dataclasses
import io
import json
import pickle
from pathlib import Path

import pytest
import urllib3

import cachedssl

from .support import as_pkcs12, mounted, pem, tls_1_2, trusts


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
    assert adapter.__getstate__()["cachedssl"]["cache"].cache_info() == (0, 1, 7, 1)
    assert cachedssl.cache_info().misses == 0


def test_settings_that_hold_a_client_cert_can_be_turned_into_arguments(
    session, server, bundle, client_ca
):
    """Before Python 3.13, dataclasses takes a ClientCert for a tuple, and rebuilds it as one."""
    settings = dataclasses.make_dataclass("Settings", ["verify", "cert"])
    data = as_pkcs12(client_ca.issue_cert("alice"))
    right = settings(bundle, cachedssl.ClientCert(data, password="sesame"))
    assert session.get(server.url, **dataclasses.asdict(right)).json()["client"] == "alice"
    assert dataclasses.astuple(right) == (bundle, right.cert)
    wrong = settings(bundle, cachedssl.ClientCert(data, password="barley"))
    assert not trusts(session, server.url, **dataclasses.asdict(wrong))


@pytest.mark.parametrize("container", [list, tuple, lambda items: map(copy.deepcopy, items)])
def test_a_client_cert_is_copied_as_a_tuple_would_be(container, session, server, bundle, client_ca):
    data = as_pkcs12(client_ca.issue_cert("alice"))
    right, wrong = (
        cachedssl.ClientCert(container(cachedssl.ClientCert(data, password=password)))
        for password in ("sesame", "barley")
    )
    assert session.get(server.url, verify=bundle, cert=right).json()["client"] == "alice"
    assert not trusts(session, server.url, verify=bundle, cert=wrong)
    for other in (container([]), container([bundle]), right):
        with pytest.raises(TypeError, match="cert must be a path"):
            cachedssl.ClientCert(other)


def test_settings_that_hold_a_client_cert_can_be_logged_without_its_secrets():
    file = io.StringIO()
    json.dump({"cert": cachedssl.ClientCert(b"key", password="sesame")}, file, default=str)
    assert json.loads(file.getvalue()) == {"cert": ["<cachedssl.ClientCert from memory>"]}


def stored(number, maker):
    """README.md beside the files says which commit made each, and how."""
    path = Path(__file__).with_name("pickles") / f"format-{number}-{maker}.pickle"
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("maker", ["requests-2.22", "requests-2.34"])
@pytest.mark.parametrize("number", [1, 2, 3, 4, 5, 6])
def test_stored_adapters_and_sessions_open_whole(
    number, maker, server, other_server, ca, client_ca, write, monkeypatch
):
    monkeypatch.chdir(Path(write(pem(ca), "corp.pem")).parent)
    write(as_pkcs12(client_ca.issue_cert("alice")), "alice.p12")
    cache, adapter, session, extra_der, *_ = stored(number, maker)
    assert cache.cache_info() == (0, 0, 7, 0)
    assert (adapter._pool_connections, adapter._pool_maxsize, adapter.max_retries.total) == (
        3,
        4,
        5,
    )
    assert session.headers["X-Team"] == "blue"
    for client in (mounted(adapter), session):
        # A Retry does not survive a change of urllib3's version, with or without cachedssl.
        client.get_adapter("https://").max_retries = urllib3.Retry(0, read=False)
        with client:
            with client.get(server.url, stream=True) as response:
                assert extra_der in response.raw._connection.sock.context.get_ca_certs(True)
                assert response.json()["version"] == "TLSv1.2"
            assert not trusts(client, other_server.url)
    assert (cache.cache_info().misses, cachedssl.cache_info().misses) == (1, 1)
    assert len(server.open) >= 1  # The Session's connection is shared, and outlives it.
    assert session.get_adapter("https://").__getstate__()["cachedssl"]["idle_timeout"] == 30
    assert [seen["client"] for seen in server.log] == [None, "alice" if number > 1 else None]


@pytest.mark.parametrize("maker", ["requests-2.22", "requests-2.34"])
@pytest.mark.parametrize("number", [2, 3, 4, 5, 6])
def test_what_format_2_added_opens_whole(number, maker):
    _, _, session, extra_der, in_memory, report = stored(number, maker)
    options = session.get_adapter("https://").__getstate__()["cachedssl"]
    assert (options["share_tunnels"], options["max_age"]) == (True, 7)
    assert session.cert == cachedssl.ClientCert("alice.p12", password="sesame")
    assert in_memory == cachedssl.ClientCert(extra_der, "alice.key")
    ((reason, bypass),) = report.bypassed.items()
    assert (bypass.count, bypass.host, report.loads_saved) == (1, "localhost", 0)
    assert f"cachedssl: {report.loads} CA load" in str(report)
    assert f"{reason} (1 time; " in str(report)
    assert pickled(report) == report


@pytest.mark.parametrize("maker", ["requests-2.22", "requests-2.34"])
@pytest.mark.parametrize("number", [3, 4])
def test_what_format_3_added_opens_whole(number, maker):
    *_, report = stored(number, maker)
    repeat = report.repeated["each has another ContextCache"]
    assert (repeat.count >= 2, repeat.remedy) == (True, "Keep one for all of them.")
    assert (report.repaired, report.not_covered, report.forks) == (("root.der",), (), 0)
    assert f"{repeat.count} more times: each has another ContextCache" in str(report)


@pytest.mark.parametrize("clone", [pickled, copy.deepcopy])
def test_later_options_and_a_client_cert_are_copied(clone, server, bundle, identity):
    options = {"share_connections": True, "share_tunnels": True, "max_age": 7}
    with cachedssl.Session(cache=cachedssl.ContextCache(), **options) as session:
        session.cert = cachedssl.ClientCert(*identity("alice"), password="unused")
        assert b"cachedssl._" not in pickle.dumps(session)
        with clone(session) as twin:
            assert twin.cert == session.cert
            assert twin.get(server.url, verify=bundle).json()["client"] == "alice"
            assert options.items() <= twin.adapters["https://"].__getstate__()["cachedssl"].items()


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_client_cert_pickles_under_every_protocol(protocol):
    cert = cachedssl.ClientCert("alice.p12", password="sesame")
    assert pickle.loads(pickle.dumps(cert, protocol)) == cert


def test_a_stored_client_cert_of_protocol_0_opens():
    assert stored(3, "protocol-0") == cachedssl.ClientCert("alice.p12", password="sesame")


@pytest.mark.parametrize("maker", ["requests-2.22", "requests-2.34"])
def test_what_format_4_added_opens_whole(maker, server):
    with stored(4, maker)[2] as session:
        session.mount("https://", cachedssl.CachedSSLAdapter())
        with pytest.raises(OSError, match="cannot apply configure"):
            session.get(server.url)


@pytest.mark.parametrize("maker", ["requests-2.22", "requests-2.34"])
def test_what_format_5_added_opens_whole(maker):
    assert stored(4, maker)[-1].not_isolated == ()
    *_, report = stored(5, maker)
    ((client,), (repeat,)) = report.not_isolated, report.repeated.values()
    assert (client[:19], repeat.count) == ("localhost (urllib3.", 2)
    assert f"No isolation for {client}" in str(report)


@pytest.mark.parametrize("maker", ["requests-2.22", "requests-2.34"])
def test_what_format_6_added_opens_whole(maker):
    assert "cannot cover" not in str(stored(5, maker)[-1])
    *_, report = stored(6, maker)
    assert report.not_covered == ("httpx",)
    assert "cannot cover them: eventlet.green.ssl has replaced SSLContext" in str(report)
