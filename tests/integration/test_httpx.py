"""other_clients=True for httpx and httpx2, sync and async. The plain library is the oracle."""

import asyncio
import importlib
import json
import ssl
import threading
import warnings

import certifi
import pytest

import cachedssl

from ..clients import EveryClient, as_plain, is_plain, is_success, verdict
from ..support import encrypted_key

pytestmark = [
    pytest.mark.filterwarnings("ignore:`(verify=<str>|cert=...)` is deprecated"),
    # A refused handshake leaves its socket to the collector, with or without cachedssl.
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]


@pytest.fixture(params=["httpx", "httpx2"])
def library(request):
    return importlib.import_module(request.param)


@pytest.fixture(params=["Client", "AsyncClient"])
def new(request, library, bundle, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", bundle)

    class Client:
        def __init__(self, server, **options):
            self.url = server.url
            self.client = getattr(library, request.param)(timeout=30, **options)
            self.context = self.client._transport._pool._ssl_context

        def get(self):
            response = self.client.get(self.url, headers={"Connection": "close"})
            return (asyncio.run(response) if request.param == "AsyncClient" else response).json()

    return Client


class TestHTTPX(EveryClient):
    pass


def test_each_way_to_name_the_trust(new, server, other_server, other_bundle, other_ca, hashed):
    own = ssl.create_default_context(cafile=other_bundle)
    choices = [True, other_bundle, hashed(other_ca), False, own, "missing.pem", "", True]

    def scenario():
        results = [
            verdict(lambda each=each, verify=verify: new(each, verify=verify).get())
            for verify in choices
            for each in (server, other_server)
        ]
        assert new(server, verify=own).context is own
        return results

    verdicts = "".join("y" if is_success(result) else "n" for result in as_plain(scenario))
    assert verdicts == "yn" + "ny" + "ny" + "yy" + "ny" + "nn" + "yn" + "yn"
    assert is_plain(own)


def test_the_environment(new, server, other_server, other_ca, hashed, bundle, monkeypatch):
    directory = hashed(other_ca)

    def trusted(**options):
        return [is_success(verdict(new(each, **options).get)) for each in (server, other_server)]

    def scenario():
        monkeypatch.setenv("SSL_CERT_FILE", bundle)
        monkeypatch.setenv("SSL_CERT_DIR", directory)
        results = [trusted(), trusted(trust_env=False)]
        monkeypatch.setenv("SSL_CERT_FILE", "")
        results.append(trusted())
        monkeypatch.delenv("SSL_CERT_DIR")
        return [*results, trusted()]

    assert as_plain(scenario) == [[True, False], [False, False], [False, True], [False, False]]


def test_the_default_trust_loads_once(library, loads):
    with cachedssl.install(other_clients=True):
        context = library.HTTPTransport()._pool._ssl_context
        first = list(loads)  # For httpx2: the file, and any CAs that only its directory has.
        for _ in range(2):
            library.HTTPTransport()
    assert loads == first == list(dict.fromkeys(first))
    plain = library.HTTPTransport()._pool._ssl_context
    assert set(context.get_ca_certs(True)) >= set(plain.get_ca_certs(True)) != set()


@pytest.mark.parametrize("library", ["httpx"], indirect=True)
def test_a_patched_certifi(new, server, bundle, other_bundle, monkeypatch):
    def scenario():
        results = []
        for path in (bundle, other_bundle):
            monkeypatch.setattr(certifi, "where", lambda path=path: path)
            results.append(is_success(verdict(new(server, trust_env=False).get)))
        return results

    assert as_plain(scenario) == [True, False]


def test_identities(new, server, bundle, identity, client_ca, write):
    alice, bob, carol = identity("alice"), identity("bob"), client_ca.issue_cert("carol")
    locked = write(carol.cert_chain_pems[0].bytes()), write(encrypted_key(carol))
    whole = write(carol.private_key_and_cert_chain_pem.bytes())
    certs = [alice, None, bob, whole, (*locked, "sesame"), (*locked, "wrong"), (alice[0], bob[1])]

    def scenario():
        results = [verdict(lambda cert=cert: new(server, cert=cert).get()) for cert in certs]
        return [*results, verdict(lambda: new(server, verify=bundle, cert=alice).get())]

    names = [result["client"] if is_success(result) else "no" for result in as_plain(scenario)]
    assert names[:-1] == ["alice", None, "bob", "carol", "carol", "no", "no"]
    assert names[-1] in (None, "no")  # httpx ignores the certificate, and httpx2 raises.


def test_a_client_cert_is_never_ignored(library, identity):
    """CI also runs this on httpx 0.27, which looks at the length of a tuple."""
    with pytest.raises(OSError, match=r"cannot apply ClientCert.*get_context\(cert="):
        library.Client(cert=cachedssl.ClientCert(*identity("alice")))


def test_a_client_cert_is_pointed_to_get_context(new, server, bundle, identity):
    alice = cachedssl.ClientCert(*identity("alice"))
    cachedssl.install(other_clients=True)
    with pytest.raises(OSError, match=r"get_context\(cert=") as raised:
        new(server, cert=alice)
    assert "install()" not in str(raised.value)
    assert new(server, verify=cachedssl.get_context(bundle, alice)).get()["client"] == "alice"


def test_an_identity_loads_once_and_outlives_its_files(new, server, identity, write, loads):
    cert, key = identity("alice")
    with cachedssl.install(other_clients=True):
        clients = [new(server, cert=(cert, key)) for _ in range(3)]
        write(b"", key)
        assert [client.get()["client"] for client in clients] == ["alice"] * 3
        assert len(loads) == 1
        clients[0].context.set_ciphers("DEFAULT")
        assert clients[0].get()["client"] == "alice"


def test_alpn(new, serve, loads):
    server = serve()
    offered = []

    def scenario():
        results = []
        for preference in (["h2", "http/1.1"], ["http/1.1", "h2"], ["h2"]):
            server.context.set_alpn_protocols(preference)
            for options in ({}, {"http2": True}, {"http2": True, "http1": False}):
                client = new(server, **options)
                del offered[:]
                verdict(client.get)  # The server does not speak HTTP/2.
                results.append(offered[:1])
        return results

    class Handler(server.RequestHandlerClass):
        def handle(self):
            offered.append(self.request.selected_alpn_protocol())

    server.RequestHandlerClass = Handler
    assert as_plain(scenario)[:3] == [["http/1.1"], ["h2"], ["h2"]]
    assert len(loads) <= 9 + 3


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_proxies(new, scheme, proxy, server, other_server, identity):
    middle, alice = proxy(scheme), identity("alice")

    def scenario():
        options = {"proxy": middle.proxies["https"], "cert": alice}
        return [verdict(new(each, **options).get) for each in (server, other_server)]

    accepted, refused = as_plain(scenario)
    assert (accepted["client"], is_success(refused)) == ("alice", False)
    assert [entry["client"] for entry in middle.log] == [None] * 6


def test_its_warnings_are_given_every_time(new, server, bundle, identity):
    alice = identity("alice")

    def scenario():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DeprecationWarning)
            new(server, verify=bundle), new(server, cert=alice), new(server)
        return [(str(warning.message), warning.filename) for warning in caught]

    assert len(as_plain(scenario)) == 2


def test_no_load_moves_into_the_event_loop(library, server, bundle, loads, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    with cachedssl.install(other_clients=True):
        clients = [library.AsyncClient(http2=http2) for http2 in (False, True)]
        loads.before = lambda source: pytest.fail(f"a load in {threading.current_thread()}")

        async def fetch(client):
            async with client:
                return (await client.get(server.url)).status_code

        assert [asyncio.run(fetch(client)) for client in clients] == [200, 200]


def test_the_public_factory_is_left_alone(library):
    with cachedssl.install(other_clients=True):
        assert is_plain(library.create_ssl_context())


@pytest.mark.parametrize("seam", ["create_ssl_context", "__init__"])
@pytest.mark.parametrize("is_earlier", [False, True])
def test_another_patch_decides(
    library, seam, is_earlier, server, other_server, bundle, other_bundle, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    if not is_earlier:
        cachedssl.install(other_clients=True)
    owner = library.HTTPTransport if seam == "__init__" else library._transports.default
    original = getattr(owner, seam)

    def patched(*args, verify=True, **kwargs):
        return original(*args, verify=other_bundle if verify is True else verify, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(owner, seam, patched)
        if is_earlier:
            cachedssl.install(other_clients=True)
        assert library.get(other_server.url).status_code == 200
        with pytest.raises(library.ConnectError):
            library.get(server.url)
        cachedssl.uninstall()
        assert getattr(owner, seam) is patched


def test_a_version_that_reads_something_new_is_left_alone(library, other_bundle, monkeypatch):
    source = """def create_ssl_context(verify=True, cert=None, trust_env=True):
        import ssl
        return ssl.create_default_context(cafile=os.environ["HTTPX_CA"])"""
    newer = {}
    exec(source, vars(library._config), newer)
    monkeypatch.setattr(library._transports.default, *newer.popitem())
    monkeypatch.setenv("HTTPX_CA", other_bundle)
    with cachedssl.install(other_clients=True):
        assert is_plain(library.HTTPTransport()._pool._ssl_context)
    assert f"{library.__name__}._config's create_ssl_context is not as" in str(cachedssl.report())


@pytest.mark.parametrize("name", ["httpx", "httpx2"])
@pytest.mark.parametrize("is_imported_first", [False, True])
def test_either_import_order(name, is_imported_first, script, bundle):
    steps = ["cachedssl.install(other_clients=True)", f"import {name} as library"]
    script(
        "import cachedssl; count_loads()",
        *(reversed(steps) if is_imported_first else steps),
        """
        assert [library.get(URL).status_code for _ in range(3)] == [200] * 3 and len(loads) == 1
        cachedssl.uninstall()
        assert [library.get(URL).status_code for _ in range(3)] == [200] * 3 and len(loads) == 4
        assert library.__name__ in cachedssl.report().not_covered
        """,
        SSL_CERT_FILE=bundle,
    )


def test_the_openai_sdk(server, other_server, bundle, loads, monkeypatch):
    import openai

    def ask(each):
        with openai.OpenAI(api_key="dummy", base_url=each.url, max_retries=0) as client:
            return json.loads(client.get("/models", cast_to=str))

    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    results = as_plain(lambda: [verdict(lambda: ask(server)), verdict(lambda: ask(other_server))])
    assert (is_success(results[0]), results[1][0]) == (True, "APIConnectionError")
    assert len(loads) == 2 + 1


@pytest.mark.parametrize("transport", ["RequestsClient", "HTTPXClient"])
def test_the_stripe_sdk(transport, server, other_server, bundle, loads, monkeypatch):
    """Its HTTPXClient passes contexts of its own, which stay as they are."""
    import stripe

    def ask(each):
        options = {"allow_sync_methods": True} if transport == "HTTPXClient" else {}
        http_client = getattr(stripe, transport)(**options)
        client = stripe.StripeClient(
            "sk_test_dummy",
            base_addresses={"api": each.url},
            http_client=http_client,
            max_network_retries=0,
        )
        try:
            return client.raw_request("get", "/v1/balance").data
        finally:
            http_client.close()

    monkeypatch.setattr(stripe, "ca_bundle_path", bundle)
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    results = as_plain(lambda: [verdict(lambda: ask(server)), verdict(lambda: ask(other_server))])
    assert (is_success(results[0]), results[1][0]) == (True, "APIConnectionError")
    assert len(loads) == (2 + 1 if transport == "RequestsClient" else 6)
