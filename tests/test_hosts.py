"""Nothing depends on what the program around us mocks, stops or unloads."""

import http.client
import io
import os
import signal
import time
from pathlib import Path
from unittest import mock

import pytest
import requests
import urllib3

import cachedssl
from cachedssl import _locking

from .support import FETCH, URLLIB3, der, needs_posix, pem, trusts


@pytest.mark.parametrize("data", ["text", b"bytes", ""])
@pytest.mark.parametrize("name", ["builtins.open", "io.open"])
def test_files_are_read_whatever_open_is(
    name, data, session, server, other_server, ca, other_ca, bundle, other_bundle, write, identity
):
    session.trust_env = False  # requests itself would read .netrc.
    repaired, alice = write(der(ca)), cachedssl.ClientCert(*identity("alice"))
    with mock.patch(name, mock.mock_open(read_data=data)):
        assert trusts(session, server.url, verify=bundle)
        assert not trusts(session, server.url, verify=other_bundle)
        assert session.get(server.url, verify=repaired, cert=alice).json()["client"] == "alice"
        assert der(other_ca) in cachedssl.get_context(extra_ca=pem(other_ca)).get_ca_certs(True)


def stop_the_clock(patch, when):
    for name in ("monotonic", "time"):
        patch.setattr(time, name, lambda: when)


@pytest.mark.timeout(30)
@pytest.mark.parametrize("when", [0.0, 1.7e9, 4e9])
@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 99)])
def test_a_file_that_goes_bad_under_a_stopped_clock(
    damage, when, session, server, bundle, monkeypatch
):
    assert trusts(session, server.url, verify=bundle)
    stop_the_clock(monkeypatch, when)
    damage(bundle)
    with pytest.raises(OSError, match=r"bundle\.pem"):
        session.get(server.url, verify=bundle)


@pytest.mark.timeout(30)
def test_a_file_that_keeps_changing_under_a_stopped_clock(
    session, server, ca, bundle, loads, monkeypatch
):
    stop_the_clock(monkeypatch, time.time())
    loads.after = lambda source: Path(bundle).write_bytes(pem(ca) + b"#" * len(loads))
    assert trusts(session, server.url, verify=bundle)


@pytest.mark.timeout(30)
def test_a_clock_that_jumps_back_causes_no_long_wait(session, server, ca, write, monkeypatch):
    path = write(pem(ca))
    with monkeypatch.context() as patch:
        stop_the_clock(patch, os.stat(path).st_mtime)
        assert trusts(session, server.url, verify=path)
    with cachedssl.Session(configure=id) as other:
        assert trusts(other, server.url, verify=path)


def test_a_stopped_clock_hides_no_change(session, server, bundle, other_ca, monkeypatch):
    monkeypatch.setattr("cachedssl._tls.files._signature", lambda status: (0,))
    stop_the_clock(monkeypatch, time.time() + 60)
    assert trusts(session, server.url, verify=bundle)
    Path(bundle).write_bytes(pem(other_ca))
    assert not trusts(session, server.url, verify=bundle)


@needs_posix
@pytest.mark.timeout(30)
def test_a_signal_handler_does_not_wait_for_the_load_that_it_interrupted(
    server, other_server, bundle, loads, monkeypatch
):
    def handler(*_):
        verdicts.extend(
            trusts(requests, each.url, verify=bundle) for each in (server, other_server)
        )

    monkeypatch.setattr(_locking, "_LOAD_PATIENCE_SECONDS", 600)
    verdicts, previous = [], signal.signal(signal.SIGUSR1, handler)
    loads.before = lambda source: len(loads) == 1 and signal.raise_signal(signal.SIGUSR1)
    try:
        with cachedssl.install():
            assert trusts(requests, server.url, verify=bundle)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert verdicts == [True, False]


def test_requests_that_is_no_longer_in_sys_modules(launch, bundle):
    status, output, errors = launch(
        f"""
        import os, sys
        from unittest import mock
        with mock.patch.dict(sys.modules):
            exec({FETCH!r})
            requests.adapters.DEFAULT_CA_BUNDLE_PATH = os.environ.pop("REQUESTS_CA_BUNDLE")
            requests.adapters._preloaded_ssl_context = None
        print(fetch())
        requests.get(os.environ["OTHER_URL"])
        """,
        PYTHON_LAZY_IMPORTS="normal",  # Or a part of requests would be imported after the block.
    )
    assert (status, output) == (1, "[1, 2, 3]\n")
    assert "CERTIFICATE_VERIFY_FAILED" in errors
    assert "cachedssl: 1 CA load, " in errors


@needs_posix
def test_libraries_that_are_unloaded_and_imported_again(launch):
    """ddtrace does that, so that gevent patches other copies than its own."""
    status, _, errors = launch(
        """
        import os, sys
        before = set(sys.modules)
        import http.client
        for name in set(sys.modules) - before:
            del sys.modules[name]
        import ssl, urllib.request
        for _ in range(3):
            urllib.request.build_opener().open(os.environ["URL"]).close()
        ssl._create_default_https_context = lambda: ssl.create_default_context(capath=".")
        urllib.request.build_opener().open(os.environ["URL"])
        """,
        flags=["--other-clients", "--report"],
    )
    assert status == 1
    assert "CERTIFICATE_VERIFY_FAILED" in errors
    assert "cachedssl: 1 CA load, 2 saved" in errors
    assert "does not load" not in errors


USE_EVERYTHING = """
import importlib, os, pkgutil, sys
import requests, urllib3
from unittest import mock
import cachedssl

def import_everything():
    for module in pkgutil.walk_packages(cachedssl.__path__, "cachedssl."):
        if module.name.rpartition(".")[2] not in ("__main__", "auto"):
            importlib.import_module(module.name)
    return [getattr(cachedssl, name) for name in cachedssl.__all__]

def check():
    for client in (cachedssl.Session(share_connections=True), requests):
        assert client.get(os.environ["URL"]).ok
        try:
            client.get(os.environ["OTHER_URL"])
        except requests.exceptions.SSLError:
            print("refused")
    print(cachedssl.cache_info().misses, cachedssl.is_installed(), cachedssl.report().bypassed)
"""


@pytest.mark.parametrize("stand_in", ["mock.DEFAULT", "type('Fake', (), {})"])
def test_a_mock_that_covers_the_first_use_is_gone_when_it_ends(stand_in, run):
    """Every class and function of these modules is mocked at once."""
    source = f"""{USE_EVERYTHING}
import contextlib, http.client
modules = [requests, requests.adapters, requests.sessions, requests.exceptions, http.client]
modules += [urllib3, urllib3.poolmanager, urllib3.connectionpool, urllib3.connection]
modules += [urllib3.exceptions, urllib3.util.connection]
stand_ins = []
with contextlib.ExitStack() as stack:
    for module in modules:
        for name, value in list(vars(module).items()):
            if callable(value) and not name.startswith("_"):
                stand_ins.append(stack.enter_context(mock.patch.object(module, name, {stand_in})))
    import_everything()
    cachedssl.install()
for name, module in sys.modules.items():
    if name.startswith("cachedssl"):
        kept = [key for key, value in vars(module).items() if id(value) in map(id, stand_ins)]
        assert not kept, (name, kept)
check()
"""
    assert run("-c", source, PYTHON_LAZY_IMPORTS="normal") == (
        0,
        "refused\nrefused\n1 True {}\n",
        "",
    )


def teapot(*args, **kwargs):
    """What a connection's getresponse returns, in this version of urllib3."""
    if URLLIB3 >= (2, 0):
        return urllib3.HTTPResponse(io.BytesIO(), status=418, preload_content=False)
    answer = io.BytesIO(b"HTTP/1.1 418 Teapot\r\nContent-Length: 0\r\n\r\n")
    response = http.client.HTTPResponse(mock.Mock(makefile=lambda *_: answer))
    response.begin()
    return response


def fake_connection(kind):
    if kind == "MagicMock":
        return mock.MagicMock(getresponse=teapot)
    members = dict.fromkeys(("connect", "request", "close"), lambda *args, **kwargs: None)
    real = urllib3.HTTPSConnectionPool.ConnectionCls
    fake = (real if kind == "closed" else type("Fake", (real,), {}))("localhost")
    vars(fake).update(members, getresponse=teapot)
    fake.is_verified = True
    fake.sock = mock.Mock() if kind == "open subclass" else None
    return fake


@pytest.mark.parametrize("kind", ["MagicMock", "open subclass", "closed subclass", "closed"])
def test_a_fake_from_a_patched_get_conn_is_used(kind, both, server, bundle, other_bundle):
    def scenario(session):
        fake = fake_connection(kind)
        with mock.patch.object(urllib3.HTTPConnectionPool, "_get_conn", return_value=fake):
            answers = [session.get(server.url, verify=each) for each in (bundle, other_bundle)]
        assert server.log == []
        return [answer.status_code for answer in answers]

    assert both(scenario) == [418, 418]


def test_a_fake_connection_cannot_drop_an_option(server, ca):
    fake = fake_connection("MagicMock")
    with cachedssl.Session(extra_ca=pem(ca)) as session:
        with mock.patch.object(urllib3.HTTPConnectionPool, "_get_conn", return_value=fake):
            with pytest.raises(requests.exceptions.SSLError, match="supplies the connection"):
                session.get(server.url)
        assert server.log == []
        assert trusts(session, server.url)


def test_a_supplied_connection_that_connects_gets_the_requests_trust(
    session, server, bundle, other_bundle, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    own = type("Own", (urllib3.HTTPSConnectionPool.ConnectionCls,), {"assert_hostname": None})
    monkeypatch.setattr(
        urllib3.HTTPConnectionPool, "_get_conn", lambda pool, timeout: own(pool.host, pool.port)
    )
    assert trusts(session, server.url, verify=bundle)
    assert not trusts(session, server.url, verify=other_bundle)


@pytest.mark.parametrize("is_open", [True, False])
def test_a_wrapper_of_get_conn_does_not_revive_a_connection_from_before_install(
    is_open, server, bundle, other_ca, monkeypatch
):
    inner = urllib3.HTTPConnectionPool._get_conn
    monkeypatch.setattr(urllib3.HTTPConnectionPool, "_get_conn", lambda *a, **k: inner(*a, **k))
    with requests.Session() as session:
        server.script = [] if is_open else [lambda handler: handler.reply(Connection="close")]
        assert trusts(session, server.url, verify=bundle)
        cachedssl.install()
        Path(bundle).write_bytes(pem(other_ca))
        assert not trusts(session, server.url, verify=bundle)
