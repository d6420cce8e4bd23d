"""Runs the examples in docs/recipes.md, with their hosts and paths pointed at ours."""

import re
import ssl
from pathlib import Path

import pytest

from ..support import der, encrypted_key, run_python

PAGE = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text()
RECIPES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("recipe", RECIPES, ids=range(len(RECIPES)))
def test_recipe(recipe, serve, proxy, other_server, ca, client_ca, bundle, identity, write):
    server, tunnel = serve(), proxy("http")
    if "legacy" in recipe:  # A cipher suite that Python leaves out by default.
        server.context.maximum_version = ssl.TLSVersion.TLSv1_2
        server.context.set_ciphers("ECDHE-ECDSA-AES128-SHA")
    cert, key = identity("alice")
    issued = client_ca.issue_cert("alice")
    places = {
        "/etc/corp/ca.cer": write(der(ca)),
        "/etc/tls/ca.crt": bundle,
        "/etc/tls/tls.crt": cert,
        "/etc/tls/tls.key": key,
        "/etc/app/locked.pem": write(issued.cert_chain_pems[0].bytes() + encrypted_key(issued)),
        "http://proxy.example.com:8080": tunnel.url,
    }

    def run(origin):
        source = re.sub(r"https://(api|old)\.example\.com", origin.url, recipe)
        for shown, real in places.items():
            source = source.replace(shown, real)
        assert "example.com" not in source
        system_store = bundle if "load_default_certs" in recipe else ""
        run_python(
            f"{source}\nassert response.ok", KEY_PASSWORD="sesame", SSL_CERT_FILE=system_store
        )

    run(server)
    (seen,) = server.log
    assert seen["client"] == ("alice" if "cert=" in recipe or "cert_chain" in recipe else None)
    assert len(tunnel.log) == ("proxies" in recipe)
    with pytest.raises(AssertionError, match="CERTIFICATE_VERIFY_FAILED"):
        run(other_server)
