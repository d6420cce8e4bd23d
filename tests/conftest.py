import itertools
import os
import ssl
import threading

import pytest
import trustme

import cachedssl
from benchmarks.lab import tls_and_proxy_variables

from .servers import ConnectProxy, Origin, Server, SocksProxy
from .support import hashed_name, pem


@pytest.fixture(autouse=True)
def _clean_process(monkeypatch):
    for name in tls_and_proxy_variables():
        monkeypatch.delenv(name)
    yield
    cachedssl.uninstall()
    cachedssl.cache_clear()


@pytest.fixture(scope="session")
def ca():
    return trustme.CA()


@pytest.fixture(scope="session")
def other_ca():
    return trustme.CA()


@pytest.fixture(scope="session")
def client_ca():
    return trustme.CA()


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
            # Not through the Python class, where `loads` would count it.
            super(ssl.SSLContext, context).load_verify_locations(cadata=pem(client_ca).decode())
            context.verify_mode = ssl.CERT_OPTIONAL
            context.set_alpn_protocols(["x-test", "http/1.1"])
            for name, value in settings.items():
                setattr(context, name, value)
        servers.append(Server(handler, context))
        return servers[-1]

    yield serve
    stopping = [threading.Thread(target=server.stop) for server in servers]
    for thread in stopping:
        thread.start()
    for thread in stopping:
        thread.join()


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


class Loads(list):
    """What was loaded. `before` and `after` can be set to act around each load."""

    before = after = staticmethod(lambda source: None)


@pytest.fixture
def loads(monkeypatch):
    seen = Loads()
    load = ssl.SSLContext.load_verify_locations

    def load_verify_locations(self, cafile=None, capath=None, cadata=None):
        source = cafile or capath or "memory"
        seen.append(source)
        seen.before(source)
        load(self, cafile, capath, cadata)
        seen.after(source)

    def load_system_store(self):
        seen.append("system")
        super(ssl.SSLContext, self).set_default_verify_paths()

    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", load_verify_locations)
    monkeypatch.setattr(ssl.SSLContext, "set_default_verify_paths", load_system_store)
    return seen
