"""The system store is shared only where it is known, and where that saves work."""

import json
import os
import ssl
import sys
from pathlib import Path

import certifi
import pytest
import trustme
import urllib3

import cachedssl
from cachedssl._tls import native, system_store

from . import standalone
from .clients import HTTPClient, is_success, urlopen, verdict
from .support import (
    ROOT,
    crl_pem,
    hashed_name,
    needs_linux,
    needs_posix,
    outcome,
    pem,
    run_python,
    self_signed,
    trusted_pem,
    trusts,
    unverified,
)

pytestmark = needs_posix


def with_urllib3(url):
    with urllib3.PoolManager(retries=False, ca_certs=None) as manager:
        return outcome(manager.request, "GET", url) != "SSLError"


def with_urlopen(url):
    return is_success(verdict(lambda: urlopen(url)))


@pytest.fixture
def directory(tmp_path, monkeypatch):
    (tmp_path / "certs").mkdir()
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "certs"))
    return tmp_path / "certs"


@pytest.fixture(params=["urllib3", "urlopen", "configure"])
def client(request, write, client_ca, directory):
    """client(url) says whether a new connection through the system store trusts the server."""
    unrelated = write(pem(client_ca))

    def with_configure(url):
        with cachedssl.Session(configure=ssl.SSLContext.load_default_certs) as session:
            return trusts(session, url, verify=unrelated)

    return {"urllib3": with_urllib3, "urlopen": with_urlopen}.get(request.param, with_configure)


@pytest.fixture(scope="module")
def strangers():
    return [trustme.CA() for _ in range(12)]


@pytest.fixture(autouse=True)
def _no_other_clients(monkeypatch):
    for name in ("botocore", "httpx", "httpx2"):  # A pytest plugin may have imported them.
        monkeypatch.delitem(sys.modules, name, raising=False)


@pytest.mark.parametrize("file", ["missing", "empty", "one company CA"])
@pytest.mark.parametrize("get", [with_urllib3, with_urlopen])
def test_a_store_that_is_mostly_a_directory_is_left_to_openssl(
    get, file, directory, strangers, server, other_server, ca, client_ca, write, monkeypatch
):
    for each in (ca, *strangers):
        (directory / hashed_name(each)).write_bytes(pem(each))
    path = write(pem(client_ca) if "CA" in file else b"")
    monkeypatch.setenv("SSL_CERT_FILE", path + ".missing" * (file == "missing"))
    cachedssl.install(other_clients=True)
    assert [get(each.url) for each in (server, other_server) * 2] == [True, False] * 2
    report = cachedssl.report()
    assert (report.loads, report.loads_saved, cachedssl.cache_info().misses) == (0, 0, 0)
    _, finding, _ = str(report).splitlines()
    assert "nothing to save" in finding


def test_a_big_crl_beside_one_ca_is_worth_sharing(
    directory, strangers, server, other_server, ca, write, monkeypatch
):
    for each in strangers:
        (directory / hashed_name(each)).write_bytes(pem(each))
    revoked = [ca.issue_cert("revoked.test") for _ in range(50)]
    monkeypatch.setenv("SSL_CERT_FILE", write(pem(ca) + crl_pem(ca, *revoked)))
    cachedssl.install()
    assert [with_urllib3(each.url) for each in (server, other_server) * 2] == [True, False] * 2
    assert cachedssl.report().loads == 1


@unverified
def test_such_a_store_keeps_shared_connections(call, directory, strangers, identity, monkeypatch):
    for each in strangers:
        (directory / hashed_name(each)).write_bytes(pem(each))
    monkeypatch.setenv("SSL_CERT_FILE", "/no/such")
    alice = identity("alice")
    seen = [call(verify=False, cert=alice) for _ in range(2)]
    assert [(each["connection"], each["client"]) for each in seen] == [(1, "alice")] * 2
    assert outcome(call, verify=certifi.where(), cert=alice) == "SSLError"
    assert cachedssl.cache_info().misses == 1


@pytest.mark.parametrize("layout", ["the same CAs", "one more", "SUSE"])
def test_a_big_file_keeps_its_one_load(
    layout, client, directory, strangers, server, other_server, ca, write, monkeypatch
):
    in_file = strangers if layout == "one more" else [ca, *strangers]
    monkeypatch.setenv("SSL_CERT_FILE", write(b"".join(map(pem, in_file))))
    for number, each in enumerate((ca, *strangers)):
        text = trusted_pem(each, for_servers=True) if layout == "SUSE" else pem(each)
        (directory / hashed_name(each)).write_bytes(text)
        (directory / f"{number:08}.0").write_bytes(text)  # As under OpenSSL's old hash.
    cachedssl.install(other_clients=True)
    assert [client(each.url) for each in (server, other_server) * 2] == [True, False] * 2
    assert (cachedssl.report().loads, cachedssl.report().bypassed) == (1, {})


@pytest.mark.parametrize("flaw", ["glued END", "glued BEGIN", "broken block"])
def test_a_file_that_may_be_split_otherwise_gives_openssls_verdicts(
    flaw, client, directory, server, other_server, ca, other_ca, client_ca, write, monkeypatch
):
    """The file distrusts a CA of the directory, if OpenSSL gets as far as that block."""
    rejected = trusted_pem(ca, for_servers=False)
    text = {
        "glued END": pem(client_ca).rstrip() + pem(other_ca) + rejected,
        "glued BEGIN": pem(client_ca) + b"x" * 254 + rejected,
        "broken block": pem(client_ca)[:-99] + rejected,
    }[flaw]
    monkeypatch.setenv("SSL_CERT_FILE", write(text))
    (directory / hashed_name(ca)).write_bytes(pem(ca))
    plain = [with_urllib3(each.url) for each in (server, other_server)]
    assert not plain[1]
    cachedssl.install(other_clients=True)
    assert [client(each.url) for each in (server, other_server) * 2] == plain * 2


@pytest.mark.parametrize("name", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
@pytest.mark.parametrize("is_warm", [False, True])
def test_putenv_decides(
    is_warm, name, client, server, other_server, ca, other_ca, write, hashed, monkeypatch
):
    def verdicts():
        return [client(each.url) for each in (server, other_server)]

    places = [write(pem(each)) for each in (ca, other_ca)]
    if name == "SSL_CERT_DIR":
        monkeypatch.setenv("SSL_CERT_FILE", write(pem(trustme.CA())))
        places = [hashed(ca, "one"), hashed(other_ca, "two")]
    monkeypatch.setenv(name, places[0])
    cachedssl.install(other_clients=True)
    if is_warm:
        assert verdicts() == [True, False]
    os.putenv(name, places[1])
    assert verdicts() == [False, True]
    assert f"different values for {name}" in str(cachedssl.report())
    os.putenv(name, places[0])
    assert verdicts() == [True, False]
    assert cachedssl.cache_info().currsize == 1


def test_putenv_ends_a_connection_whose_configure_loaded_the_store(
    directory, server, bundle, other_bundle, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    with cachedssl.Session(configure=ssl.SSLContext.load_default_certs) as session:
        assert trusts(session, server.url, verify=other_bundle)
        os.putenv("SSL_CERT_FILE", other_bundle)
        assert not trusts(session, server.url, verify=other_bundle)


@pytest.mark.parametrize("obstacle", ["LibreSSL", "ctypes"])
def test_where_the_variables_may_not_count_openssl_loads_the_store(
    obstacle, client, server, other_server, bundle, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    if obstacle == "LibreSSL":
        monkeypatch.setattr(ssl, "OPENSSL_VERSION", "LibreSSL 4.0.0")
    else:
        monkeypatch.setattr(system_store, "_c_getenv", lambda: None)
    cachedssl.install(other_clients=True)
    assert [client(each.url) for each in (server, other_server)] == [True, False]
    assert cachedssl.cache_info().currsize == 0
    assert obstacle in str(cachedssl.report())


@pytest.fixture
def nix(monkeypatch):
    """nix(True) has the trial context load what Nix's OpenSSL would. Returns the trials made."""
    trials = []
    new_context = native.new_context
    monkeypatch.setattr(system_store, "_is_nix", None)

    def nix(is_nix):
        def trial():
            context = new_context()
            trials.append(None)
            if is_nix:
                path = os.environ["NIX_SSL_CERT_FILE"]
                context.set_default_verify_paths = lambda: context.load_verify_locations(path)
            return context

        monkeypatch.setattr(native, "new_context", trial)
        return trials

    return nix


@pytest.mark.parametrize("is_nix", [False, True])
def test_nixs_variable_counts_only_where_openssl_reads_it(
    is_nix, nix, client, server, other_server, bundle, other_bundle, monkeypatch
):
    trials = nix(is_nix)
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    monkeypatch.setenv("NIX_SSL_CERT_FILE", other_bundle)
    cachedssl.install(other_clients=True)
    assert [client(each.url) for each in (server, other_server) * 2] == [not is_nix, is_nix] * 2
    assert (cachedssl.report().loads, cachedssl.report().bypassed, len(trials)) == (1, {}, 1)


@pytest.mark.parametrize("difference", ["none", "a comment", "trust settings"])
def test_nixs_variable_names_the_same_certificates(
    difference, nix, client, server, other_server, ca, bundle, write, monkeypatch
):
    trials = nix(False)
    texts = {"none": pem(ca), "a comment": b"# Our CA\n" + pem(ca)}
    text = texts.get(difference, trusted_pem(ca, for_servers=False))
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    monkeypatch.setenv("NIX_SSL_CERT_FILE", write(text))
    cachedssl.install(other_clients=True)
    assert [client(each.url) for each in (server, other_server) * 2] == [True, False] * 2
    assert len(trials) == (difference != "none")
    assert cachedssl.cache_info().currsize == (difference != "trust settings")


PRELUDE = """
import json, os, ssl, http.client, urllib3, cachedssl
def with_urllib3(port):
    with urllib3.PoolManager(retries=False, ca_certs=None) as manager:
        manager.request("GET", f"https://localhost:{port}")
def with_http_client(port, is_tuned=False):
    connection = http.client.HTTPSConnection("localhost", port)
    if is_tuned:
        connection._context.set_ciphers("DEFAULT")
    connection.connect()
    connection.close()
def when_tuned(port):
    with_http_client(port, is_tuned=True)
def with_configure(port):
    with cachedssl.Session(configure=ssl.SSLContext.load_default_certs) as session:
        session.get(f"https://localhost:{port}", verify=os.environ["UNRELATED"])
def verdicts():
    found = []
    for port in map(int, os.environ["PORTS"].split()):
        try:
            globals()[os.environ["WAY"]](port)
            found.append(True)
        except (OSError, urllib3.exceptions.SSLError):
            found.append(False)
    return found
cachedssl.install(other_clients=True)
"""
each_way = pytest.mark.parametrize(
    "way", ["with_urllib3", "with_http_client", "when_tuned", "with_configure"]
)


@pytest.fixture
def in_a_process(way, write, serve, server, other_server, client_ca, strangers):
    """The servers are those of `ca`, `other_ca` and the first of `strangers`."""
    servers = server, other_server, serve(strangers[0].issue_cert("localhost"))

    def in_a_process(program, **env):
        ports = " ".join(str(each.port) for each in servers)
        env.update(WAY=way, PORTS=ports, UNRELATED=write(pem(client_ca)))
        return list(map(json.loads, run_python(PRELUDE + program, **env).stdout.splitlines()))

    return in_a_process


@needs_linux  # Elsewhere, a pipe is too small for the bundle of a tuned client.
@each_way
def test_under_a_limit_on_the_size_of_files(in_a_process, directory, ca, other_ca, write):
    store = write(Path(certifi.where()).read_bytes() + b"\n" + pem(ca))
    (directory / hashed_name(other_ca)).write_bytes(pem(other_ca))
    program = """
import resource, sys
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
print(json.dumps(verdicts()))
print(cachedssl.cache_info().currsize)
"""
    assert in_a_process(program, SSL_CERT_FILE=store) == [[True, True, False], 1]


ON_RHEL_8 = """
import _ssl, socket
from cachedssl._tls.cache import default_cache
file_variable, _, directory_variable, _ = _ssl.get_default_verify_paths()
_ssl.get_default_verify_paths = lambda: (file_variable, "/no/such", directory_variable, "/no/dir")
print(json.dumps([verdicts(), verdicts(), cachedssl.cache_info().misses]))

[(built, _)] = default_cache._tables.contexts.values()
os.rename(os.environ["LATE"], os.environ["LATE_ENTRY"])
with socket.create_connection(("localhost", os.environ["PORTS"].split()[2])) as sock:
    try:
        built.context.wrap_socket(sock, server_hostname="localhost")
    except ssl.SSLError:
        print('"no look-up"')

with open(ssl.SSLContext._FALLBACK_CERT_FILE, "w") as file:
    file.write(open(os.environ["UNRELATED"]).read())
print(json.dumps(verdicts()))

with open(ssl.SSLContext._FALLBACK_CERT_FILE, "w") as file:
    file.write("Python raises for a fallback that does not load.")
print(json.dumps(verdicts()))
"""


@needs_linux
@each_way
def test_the_fallbacks_of_the_python_that_uv_installs_are_watched(
    in_a_process, bundle, other_ca, strangers, hashed, write, tmp_path
):
    directory = hashed(other_ca)
    standalone.write(tmp_path / "standalone", bundle, directory)
    results = in_a_process(
        ON_RHEL_8,
        PYTHONPATH=f"{tmp_path / 'standalone'}{os.pathsep}{ROOT}",
        LATE=write(pem(strangers[0])),
        LATE_ENTRY=os.path.join(directory, hashed_name(strangers[0])),
    )
    first = [[True, True, False], [True, True, False], 1]
    assert results == [first, "no look-up", [False, True, True], [False] * 3]


def test_a_self_signed_certificate_that_is_loaded_through_the_class(
    directory, serve, other_server, bundle, write, monkeypatch
):
    certificate = self_signed()
    path = write(certificate.cert_chain_pems[0].bytes())
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    cachedssl.install(other_clients=True)
    clients = [HTTPClient(serve(certificate)), HTTPClient(other_server)]
    for each in clients:
        ssl.SSLContext.load_verify_locations(each.context, path)
    assert [is_success(verdict(each.get)) for each in clients] == [True, False]
