"""Runs the examples of the README and the recipes, with hosts and paths pointed at ours."""

import asyncio
import re
import ssl
import threading

import aiohttp
import certifi
import httpx
import pytest
import stripe
import websockets
import websockets.sync.server

import cachedssl

from ..manual import ROOT, examples, row
from ..support import der, outcome, pem, run_python, without_alt_names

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
        system_store = bundle if re.search("load_default_certs|SSL_CERT_FILE", recipe) else ""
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


@pytest.mark.parametrize("extra_ca", [False, True])
def test_the_legacy_recipe_works_beside_extra_ca(extra_ca, serve, other_server, bundle, other_ca):
    server = serve(maximum_version=ssl.TLSVersion.TLSv1_2)
    server.context.set_ciphers("ECDHE-ECDSA-AES128-SHA")
    (recipe,) = (each for each in RECIPES if "legacy" in each)
    if extra_ca:
        recipe = recipe.replace("Session()", f"Session(extra_ca={pem(other_ca)!r})")
    recipe = recipe.replace("/etc/tls/ca.crt", bundle)
    exec(recipe.replace("https://old.example.com", server.url), {})
    assert len(server.log) == 1
    assert (
        outcome(exec, recipe.replace("https://old.example.com", other_server.url), {}) == "SSLError"
    )


# Each function below connects once: by the recipe if it is given one, or else as its library would.


async def with_websockets(server, recipe):
    with websockets.sync.server.serve(
        lambda peer: peer.send("hello"), "127.0.0.1", 0, ssl=server.context
    ) as echo:
        threading.Thread(target=echo.serve_forever, daemon=True).start()
        url = f"wss://localhost:{echo.socket.getsockname()[1]}"
        async with recipe(url=url) if recipe else websockets.connect(url) as connection:
            assert await connection.recv() == "hello"


def stripe_client(server, recipe):
    client = recipe() if recipe else stripe.StripeClient("sk_test_dummy")
    client._requestor._options.base_addresses["api"] = server.url
    client._requestor._options.max_network_retries = 0
    return client


async def with_stripe(server, recipe):
    assert stripe_client(server, recipe).raw_request("get", "/v1/balance").code == 200


async def with_async_stripe(server, recipe):
    client = stripe_client(server, recipe)
    try:
        assert (await client.raw_request_async("get", "/v1/balance")).code == 200
    finally:
        await client._requestor._client.close_async()


def one_line(name):
    line, context = row("recipes.md", name)
    names = {each.__name__: each for each in (aiohttp, ssl, stripe, websockets)}
    if context != "install()":
        names["context"] = eval(context, names)
    return lambda **more: eval(line, {**names, **more, "key": "sk_test_dummy"})


@pytest.fixture
def servers(server, other_server, serve, ca, leaf):
    """Of `ca`, of `other_ca`, for another host, and one that names no host but by common name."""
    common = ca.issue_cert("localhost", common_name="localhost")
    wrong = serve(ca.issue_cert("elsewhere.test"))
    return server, other_server, wrong, serve(without_alt_names(ca, common))


@pytest.fixture(params=["SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"])
def variable(request, ca, bundle, hashed, monkeypatch):
    monkeypatch.setenv(request.param, hashed(ca) if "DIR" in request.param else bundle)
    return request.param


def is_accepted(action):
    try:
        action()
    except Exception as error:
        assert re.search("CERTIFICATE_VERIFY_FAILED|Certificate", f"{error} {error.__cause__}")
        return False
    return True


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # asyncio closes TLS after the loop ends.
@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("websockets", with_websockets),
        ("stripe", with_stripe),
        ("stripe, async", with_async_stripe),
    ],
)
def test_a_recipe_gives_its_librarys_own_verdicts(
    name, use, variable, servers, other_bundle, loads, monkeypatch
):
    def verdicts(recipe):
        return [is_accepted(lambda s=each: asyncio.run(use(s, recipe))) for each in servers]

    monkeypatch.setattr(stripe, "ca_bundle_path", other_bundle)
    plain = verdicts(None)
    is_stripe = "stripe" in name
    assert plain[:3] == [not is_stripe and variable != "REQUESTS_CA_BUNDLE", is_stripe, False]
    cachedssl.install()
    loads.clear()
    assert verdicts(one_line(name)) == plain
    assert len(loads) == 1


def test_the_httpx_recipe_gives_httpxs_own_verdicts(
    variable, servers, other_bundle, identity, monkeypatch
):
    (recipe,) = (each for each in RECIPES if "httpx" in each and "ClientCert" in each)
    for shown, real in zip(("/etc/tls/tls.crt", "/etc/tls/tls.key"), identity("alice")):
        recipe = recipe.replace(shown, real)
    monkeypatch.setattr(certifi, "where", lambda: other_bundle)
    plain = [is_accepted(lambda s=each: httpx.get(s.url)) for each in servers]
    is_named = variable != "REQUESTS_CA_BUNDLE"
    assert plain == [is_named, not is_named, False, is_named]
    for server, verdict in zip(servers, plain):
        source = recipe.replace("https://api.example.com", server.url)
        assert is_accepted(lambda text=source: exec(text, {})) == verdict
        assert not verdict or server.log[-1]["client"] == "alice"


def test_aiohttp_needs_no_recipe(script, bundle):
    result = script(
        """
        import asyncio, aiohttp
        count_loads()
        async def status(url):
            try:
                async with aiohttp.ClientSession() as session, session.get(url) as response:
                    return response.status
            except aiohttp.ClientSSLError:
                return "refused"
        print([asyncio.run(status(url)) for url in (URL, URL, OTHER_URL)], loads)
        """,
        SSL_CERT_FILE=bundle,
    )
    assert result.stdout == "[200, 200, 'refused'] []\n"
