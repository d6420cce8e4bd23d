"""The package works under another name, and shows its public names to tools."""

import inspect
import pickle
import shutil

import pytest

import cachedssl

from .support import ROOT

SDK = """
import os, pickle, sys, urllib.request
import requests
from sdk._vendor import cachedssl

def check(client, **arguments):
    assert all(client.get(os.environ["URL"], **arguments).ok for _ in range(2))
    try:
        client.get(os.environ["OTHER_URL"], **arguments)
    except requests.exceptions.SSLError:
        print("refused")

session = cachedssl.Session(share_connections=True, extra_ca=os.environ["SSL_CERT_FILE"])
check(pickle.loads(pickle.dumps(session)))
"""
ALONE = """
with cachedssl.install(other_clients=True):
    check(requests)
    urllib.request.build_opener().open(os.environ["URL"]).close()
    assert cachedssl.is_installed()
assert not hasattr(requests.adapters.HTTPAdapter.cert_verify, "__wrapped__")
report = pickle.loads(pickle.dumps(cachedssl.report()))
print(report.loads_saved > 0, "cachedssl" in sys.modules)
"""


@pytest.fixture
def _vendored(tmp_path):
    place = tmp_path / "sdk" / "_vendor" / "cachedssl"
    shutil.copytree(ROOT / "cachedssl", place, copy_function=shutil.copyfile)  # Wine lacks copy2.


@pytest.mark.usefixtures("_vendored")
def test_a_vendored_copy_needs_no_other(run):
    assert run("-c", SDK + ALONE) == (0, "refused\nrefused\nTrue False\n", "")


@pytest.mark.usefixtures("_vendored")
def test_a_vendored_copy_works_in_a_program_that_has_its_own(run):
    assert run("-m", "cachedssl", "-c", SDK + "check(requests)") == (0, "refused\nrefused\n", "")


BESIDE_ANOTHER_VERSION = """
import cachedssl as own
import urllib3

for one, other in ((own, cachedssl), (cachedssl, own)):
    with one.install():
        check(other.Session(extra_ca=os.environ["SSL_CERT_FILE"]))
        connect = urllib3.connection.HTTPSConnection.connect
        urllib3.connection.HTTPSConnection.connect = lambda self: connect(self)
        check(other.Session())
        urllib3.connection.HTTPSConnection.connect = connect
        session = requests.Session()
        check(session)
    with other.install():
        check(session)
"""


@pytest.mark.usefixtures("_vendored")
def test_a_vendored_copy_may_be_another_version(run, tmp_path):
    """The copy gets another number, and other names for what it keeps on a connection."""
    for path in (tmp_path / "sdk").rglob("*.py"):
        source = path.read_text("utf-8").replace(f'"{cachedssl.__version__}"', '"0.0.1"')
        for name in ("is_decided", "decision_count", "were_cas_current_when_last_seen"):
            source = source.replace(name, f"old_{name}")
        path.write_text(source, "utf-8")
    assert run("-c", SDK + BESIDE_ANOTHER_VERSION) == (0, "refused\n" * 9, "")


@pytest.mark.parametrize("name", cachedssl.__all__)
def test_each_public_name_has_an_example(name):
    assert "cachedssl." in inspect.getdoc(getattr(cachedssl, name)).partition("Example::")[2]


def test_what_public_functions_return_can_be_named():
    assert type(cachedssl.cache_info()) is cachedssl.CacheInfo
    assert type(pickle.loads(pickle.dumps(cachedssl.report()))) is cachedssl.Report
