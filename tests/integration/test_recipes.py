"""Runs the examples of the README and the recipes, with hosts and paths pointed at ours."""

import asyncio
import re
import smtplib
import socketserver
import ssl
import threading

import aiohttp
import httpx
import pytest
import stripe
import websockets
import websockets.sync.server

import cachedssl

from ..manual import ROOT, examples, row
from ..support import as_pkcs12, der, run_python

RECIPES = [*examples(ROOT / "README.md"), *examples(ROOT / "docs" / "recipes.md")]


@pytest.mark.parametrize("recipe", RECIPES, ids=range(len(RECIPES)))
def test_recipe(recipe, serve, proxy, other_server, ca, bundle, identity, write):
    server, tunnel = serve(), proxy("http")
    if "legacy" in recipe:  # A cipher suite that Python leaves out by default.
        server.context.maximum_version = ssl.TLSVersion.TLSv1_2
        server.context.set_ciphers("ECDHE-ECDSA-AES128-SHA")
    cert, key = identity("alice")
    places = {
        "/etc/corp/ca.cer": write(der(ca)),
        "/etc/tls/ca.crt": bundle,
        "/etc/tls/tls.crt": cert,
        "/etc/tls/tls.key": key,
        "http://proxy.example.com:8080": tunnel.url,
    }

    def run(origin):
        source = re.sub(r"https://(api|old)\.example\.com", origin.url, recipe)
        for shown, real in places.items():
            source = source.replace(shown, real)
        assert "example.com" not in source
        system_store = bundle if "load_default_certs" in recipe else ""
        check = "assert (getattr(response, 'status_code', None) or response.status) == 200"
        run_python(f"{source}\n{check}", SSL_CERT_FILE=system_store)

    is_scraper = "RETRY" in recipe
    server.script = ["unavailable"] * is_scraper
    run(server)
    assert len(server.log) == (101 if is_scraper else 1)
    client = "alice" if re.search(r"cert ?=", recipe) else None
    assert {seen["client"] for seen in server.log} == {client}
    assert bool(tunnel.log) == ("proxies" in recipe)
    assert len(tunnel.log) <= 20
    with pytest.raises(AssertionError, match="CERTIFICATE_VERIFY_FAILED"):
        run(other_server)


class Mail(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        self.rfile.readline()
        self.wfile.write(b"250 %r\r\n" % self.request.selected_alpn_protocol())


def no_alpn(context):
    context.set_alpn_protocols([])


def one_line(name, **names):
    libraries = [aiohttp, httpx, smtplib, stripe, websockets, cachedssl]
    names.update({each.__name__: each for each in libraries}, no_alpn=no_alpn, key="sk_test_dummy")
    return eval(row("recipes.md", name), {**names, "context": cachedssl.get_context()})


async def with_aiohttp(server, **_):
    async with one_line("aiohttp") as session, session.get(server.url) as response:
        assert response.status == 200


async def with_websockets(server, **_):
    with websockets.sync.server.serve(
        lambda peer: peer.send("hello"), "127.0.0.1", 0, ssl=server.context
    ) as echo:
        threading.Thread(target=echo.serve_forever, daemon=True).start()
        url = f"wss://127.0.0.1:{echo.socket.getsockname()[1]}"
        async with one_line("websockets", url=url) as connection:
            assert await connection.recv() == "hello"


async def with_smtplib(server, **_):
    server.RequestHandlerClass = Mail
    smtp = one_line("smtplib", host="localhost", port=server.port)
    assert smtp.noop() == (250, b"None")
    smtp.close()


def at(server, client):
    client._requestor._options.base_addresses["api"] = server.url
    client._requestor._options.max_network_retries = 0
    return client


async def with_stripe(server, **_):
    assert at(server, one_line("stripe")).raw_request("get", "/v1/balance").code == 200


async def with_async_stripe(server, **_):
    client = at(server, one_line("stripe, async"))
    try:
        assert (await client.raw_request_async("get", "/v1/balance")).code == 200
    finally:
        await client._requestor._client.close_async()


async def with_httpx(server, path):
    with one_line("httpx, with a `ClientCert`", path=path, password="sesame") as client:
        assert client.get(server.url).json()["client"] == "alice"


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # asyncio closes TLS after the loop ends.
@pytest.mark.parametrize(
    "use",
    [
        with_aiohttp,
        with_websockets,
        with_smtplib,
        with_stripe,
        with_async_stripe,
        with_httpx,
    ],
)
def test_one_line_recipe(use, server, other_server, client_ca, bundle, write, loads, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", bundle)
    monkeypatch.setattr(stripe, "ca_bundle_path", bundle)
    path = write(as_pkcs12(client_ca.issue_cert("alice")))
    cachedssl.install()
    asyncio.run(use(server, path=path))
    loads.clear()
    for _ in range(2):
        asyncio.run(use(server, path=path))
    with pytest.raises(Exception, match=r"CERTIFICATE_VERIFY_FAILED|Certificate"):
        asyncio.run(use(other_server, path=path))
    assert loads == []
