import compileall
import contextlib
import gc
import itertools
import os
import ssl
import subprocess
import sys
import textwrap

import pytest
import requests
import trustme
from requests.adapters import HTTPAdapter

import cachedssl
from benchmarks.counting import Loads, load_uncounted
from cachedssl._diagnostics import counts

from .servers import ConnectProxy, Origin, Server, SocksProxy
from .support import ROOT, URLLIB3, collect_garbage, hashed_name, mounted, pem, stock_fails_to_load

pytest.register_assert_rewrite("tests.clients")


def pytest_configure(config):
    """Under PYTHONDONTWRITEBYTECODE, each Python that a test starts would compile the package."""
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(ROOT / "cachedssl", quiet=2)


def spare_live_objects_from_collections():
    """Or each collection would go through all that pytest and earlier tests have loaded."""
    if hasattr(gc, "freeze"):
        gc.freeze()


def pytest_collection_finish():
    spare_live_objects_from_collections()


@pytest.hookimpl(wrapper=True, trylast=True)  # Inside the test's warning filters.
def pytest_runtest_protocol(item):
    """A test that may leave sockets to the collector must not leave them to the next test.

    A fixture's teardown is too early for that, since pytest still holds the test's fixtures then.
    """
    result = yield
    if any("ignore::ResourceWarning" in mark.args for mark in item.iter_markers("filterwarnings")):
        collect_garbage()
        spare_live_objects_from_collections()
    return result


def pytest_terminal_summary(terminalreporter, config):
    """pytest-random-order gives its seed only in the header, which -q hides."""
    seed = config.getoption("random_order_seed", "default:")
    if not seed.startswith("default:"):
        terminalreporter.write_line(f"Tests ran in random order, with --random-order-seed={seed}")


@pytest.fixture(autouse=True)
def _clean_process(request, monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")) or name.startswith(
            ("SSL", "NIX_SSL", "CACHEDSSL_")
        ):
            monkeypatch.delenv(name)
    counts.reset()  # What report() shows.
    yield
    monkeypatch.undo()  # First, since a patch can keep uninstall() from finding a hook.
    cachedssl.uninstall()
    cachedssl.cache_clear()
    if URLLIB3 < (2, 0) and stock_fails_to_load.mark in request.node.iter_markers():
        collect_garbage()  # Or its sockets would be blamed on a later test.


def named_ca(name):
    """With a fixed name, the file name that `openssl rehash` gives it is the same in every run."""
    return trustme.CA(organization_name="cachedssl tests", organization_unit_name=name)


@pytest.fixture(scope="session")
def ca():
    return named_ca("CA")


@pytest.fixture(scope="session")
def other_ca():
    return named_ca("Other CA")


@pytest.fixture(scope="session")
def client_ca():
    return named_ca("Client CA")


@pytest.fixture(scope="session")
def leaf(ca):
    return ca.issue_cert("localhost", "127.0.0.1")


@pytest.fixture
def write(tmp_path):
    numbers = itertools.count()

    def write(data, name=None):
        path = tmp_path / (name or f"file{next(numbers)}.pem")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return str(path)

    return write


@pytest.fixture
def bundle(write, ca):
    return write(pem(ca), "bundle.pem")


@pytest.fixture
def other_bundle(write, other_ca):
    return write(pem(other_ca), "other.pem")


@pytest.fixture
def small_system_store(write, tmp_path, monkeypatch):
    """With verify=False, stock loads the system store for each connection. The real one is slow."""
    monkeypatch.setenv("SSL_CERT_FILE", write(pem(trustme.CA()), "system.pem"))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "no directory"))


@pytest.fixture
def hashed(write):
    def hashed(ca, name="hashed"):
        return os.path.dirname(write(pem(ca), f"{name}/{hashed_name(ca)}"))

    return hashed


@pytest.fixture
def identity(write, client_ca):
    """identity("alice") is a (certificate, key) pair that the origin reports as "alice"."""

    def identity(name):
        issued = client_ca.issue_cert(name)
        return write(issued.cert_chain_pems[0].bytes()), write(issued.private_key_pem.bytes())

    return identity


@pytest.fixture
def serve(leaf, client_ca):
    servers = []

    def serve(certificate=leaf, handler=Origin, **settings):
        context = None
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(context)
            load_uncounted(context, cadata=pem(client_ca).decode())
            context.verify_mode = ssl.CERT_OPTIONAL
            context.set_alpn_protocols(["x-test", "http/1.1"])
            for name, value in settings.items():
                setattr(context, name, value)
        servers.append(Server(handler, context))
        return servers[-1]

    yield serve
    for server in servers:
        server.stop()


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def other_server(serve, other_ca):
    return serve(other_ca.issue_cert("localhost", "127.0.0.1"))


@pytest.fixture
def proxy(serve, leaf):
    """proxy("http"), proxy("https") or proxy("socks5h"). Pass its `proxies` to requests."""

    def proxy(scheme, certificate=leaf, host="localhost"):
        handler = SocksProxy if scheme.startswith("socks") else ConnectProxy
        server = serve(certificate if scheme == "https" else None, handler)
        server.proxies = dict.fromkeys(("http", "https"), f"{scheme}://{host}:{server.port}")
        return server

    return proxy


@pytest.fixture
def session():
    with cachedssl.Session() as session:
        yield session


@pytest.fixture
def loads():
    """What OpenSSL has loaded, for cachedssl or anybody else. cachedssl cannot see this count."""
    seen = Loads().start()
    yield seen
    seen.stop()


@pytest.fixture
def wrapped_loads(monkeypatch):
    """What a program sees that wraps ssl.SSLContext's loaders. cachedssl notices that."""
    seen, cls = Loads(), ssl.SSLContext
    loaders = seen.loaders(cls.load_verify_locations, cls.set_default_verify_paths)
    for name, loader in loaders.items():
        monkeypatch.setattr(cls, name, loader)
    return seen


@pytest.fixture(params=["loads", "wrapped_loads"])
def either_loads(request):
    """Runs a test once with each of the two counters."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def call(server, bundle):
    """One request from a new Session that opted in. Returns what the server saw."""

    def call(path="", method="GET", options=(), **kwargs):
        with cachedssl.Session(
            **{"share_connections": True, "idle_timeout": 60, **dict(options)}
        ) as session:
            response = session.request(
                method, f"{server.url}/{path}", **{"verify": bundle, "timeout": 30, **kwargs}
            )
        return server.log[-1] if method == "HEAD" else response.json()

    return call


@pytest.fixture
def sharer(bundle):
    with cachedssl.Session(share_connections=True, idle_timeout=60) as session:
        session.verify = bundle
        yield session


@pytest.fixture(params=["adapter", "install", "shared"])
def both(request):
    """Runs action(session) through stock and through us, and returns their common outcome."""

    def outcome(action, adapter):
        with mounted(adapter) as session:
            try:
                return action(session)
            except OSError as error:
                has_request = getattr(error, "request", None) is not None
                assert has_request == isinstance(error, requests.RequestException)
                return type(error).__name__ if has_request else f"{type(error).__name__}: {error}"

    def both(action, **arguments):
        stock = outcome(action, HTTPAdapter(**arguments))
        with cachedssl.install() if request.param == "install" else contextlib.nullcontext():
            adapter = (
                HTTPAdapter(**arguments)
                if request.param == "install"
                else cachedssl.CachedSSLAdapter(
                    share_connections=request.param == "shared", **arguments
                )
            )
            assert outcome(action, adapter) == stock
        return stock

    return both


@pytest.fixture(params=["installed", "subclass", "subclass, installed"])
def base(request):
    """A class for an adapter of someone else's to derive from, in each way that reaches us."""
    if "installed" in request.param:
        cachedssl.install()
    return cachedssl.CachedSSLAdapter if "subclass" in request.param else HTTPAdapter


@pytest.fixture
def run(tmp_path, server, other_server, bundle):
    def run(*arguments, program=sys.executable, seconds=100, **extra):
        env = {"PYTHONPATH": str(ROOT), "REQUESTS_CA_BUNDLE": bundle, "SSL_CERT_FILE": bundle}
        env["SSL_CERT_DIR"] = str(tmp_path / "no directory")
        env.update(URL=server.url, OTHER_URL=other_server.url)
        result = subprocess.run(
            [program, *arguments],
            cwd=tmp_path,
            env={**os.environ, **env, **extra},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=seconds,
        )
        return result.returncode, result.stdout, result.stderr

    return run


@pytest.fixture
def launch(run, write):
    def launch(*pieces, flags=("--report",), **env):
        write("\n".join(map(textwrap.dedent, pieces)).encode(), "program.py")
        return run("-m", "cachedssl", *flags, "program.py", **env)

    return launch
