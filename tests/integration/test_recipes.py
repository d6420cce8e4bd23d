"""Runs the examples of the README and the recipes, with hosts and paths pointed at ours."""

import re
import ssl

import pytest

from ..manual import ROOT, examples
from ..support import as_pkcs12, der, run_python

RECIPES = [*examples(ROOT / "README.md"), *examples(ROOT / "docs" / "recipes.md")]


@pytest.mark.parametrize("recipe", RECIPES, ids=range(len(RECIPES)))
def test_recipe(recipe, serve, proxy, other_server, ca, client_ca, bundle, identity, write):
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
        "/etc/app/client.p12": write(as_pkcs12(client_ca.issue_cert("alice"))),
        "http://proxy.example.com:8080": tunnel.url,
    }

    def run(origin):
        source = re.sub(r"https://(api|old)\.example\.com", origin.url, recipe)
        for shown, real in places.items():
            source = source.replace(shown, real)
        assert "example.com" not in source
        system_store = bundle if "load_default_certs" in recipe else ""
        check = "assert (getattr(response, 'status_code', None) or response.status) == 200"
        run_python(f"{source}\n{check}", KEY_PASSWORD="sesame", SSL_CERT_FILE=system_store)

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
