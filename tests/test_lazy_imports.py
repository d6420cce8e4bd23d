"""Under `-X lazy_imports=all`, a module's dictionary holds imports that are not resolved yet."""

import sys

import pytest

from .support import FETCH

pytestmark = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")

CHECK = """
try:
    client.get(os.environ["OTHER_URL"])
except requests.exceptions.SSLError:
    print("refused")
print(len({client.get(os.environ["URL"]).json()["connection"] for _ in range(3)}))
print(cachedssl.report().loads, cachedssl.is_installed())
"""


@pytest.mark.parametrize(
    ("start", "is_installed"),
    [
        ("client = cachedssl.Session(share_connections=True)", False),
        ("cachedssl.install(share_connections=True); client = requests", True),
        ("client = requests", True),
    ],
)
def test_the_adapter_install_and_the_launcher(start, is_installed, run):
    launcher = [] if "cachedssl" in start else ["-m", "cachedssl", "--share-connections"]
    source = FETCH + f"import cachedssl\n{start}\n" + CHECK
    result = run("-X", "lazy_imports=all", *launcher, "-c", source)
    assert result == (0, f"refused\n1\n1 {is_installed}\n", "")


def test_the_default_bundle(run):
    source = """import cachedssl, os, requests
try:
    cachedssl.Session().get(os.environ["URL"])
except requests.exceptions.SSLError as error:
    print(error)"""
    result = run("-X", "lazy_imports=all", "-c", source, REQUESTS_CA_BUNDLE="")
    assert "CERTIFICATE_VERIFY_FAILED" in result[1]


def test_auto_has_to_be_imported_eagerly(run):
    source = "import importlib; importlib.import_module('cachedssl.auto')" + FETCH
    source += "import cachedssl; fetch(); print(cachedssl.report().loads_saved)"
    assert run("-X", "lazy_imports=all", "-c", source) == (0, "2\n", "")
