"""On every Python, a fresh process caches and reports no bypass.

The program imports no test helper and patches nothing, so it sees ssl as its Python ships it.
"""

import json
import os
import ssl
import sys
from pathlib import Path

import certifi
import pytest

from . import standalone
from .support import ROOT, pem, run_python

WITH_INSTALL = """
import cachedssl, requests
cachedssl.install()
def get(url):
    return requests.get(url, verify=os.environ["BUNDLE"]).status_code
"""
WITH_ADAPTER = """
import cachedssl, requests
def get(url):
    with requests.Session() as session:
        session.mount("https://", cachedssl.CachedSSLAdapter())
        return session.get(url, verify=os.environ["BUNDLE"]).status_code
"""
WITH_URLLIB3 = """
import cachedssl, urllib3
cachedssl.install(other_clients=True)
def get(url):
    # None is urllib3's own default. Debian's package names a file there.
    with urllib3.PoolManager(ca_certs=None) as manager:
        return manager.request("GET", url, retries=False).status
"""
WITH_URLOPEN = """
import cachedssl, urllib.request
cachedssl.install(other_clients=True)
def get(url):
    # From Python 3.12, urlopen would keep the first opener's context.
    with urllib.request.build_opener().open(url) as response:
        return response.status
"""
CHECK = """
statuses = [get(os.environ["URL"]) for _ in range(3)]
saved = cachedssl.report().loads_saved
try:
    unknown = get(os.environ["OTHER_URL"])
except Exception as error:
    unknown = "refused" if "CERTIFICATE_VERIFY_FAILED" in str(error) else repr(error)
report = cachedssl.report()
print(json.dumps({
    "statuses": statuses,
    "unknown server": unknown,
    "loads": report.loads,
    "saved": saved,
    "bypassed": list(report.bypassed),
}))
"""
CACHED = {
    "statuses": [200] * 3,
    "unknown server": "refused",
    "loads": 1,
    "saved": 2,
    "bypassed": [],
}

needs_store_in_files = pytest.mark.skipif(
    sys.platform == "win32" or "LibreSSL" in ssl.OPENSSL_VERSION,
    reason="needs a system store that is only what SSL_CERT_FILE and SSL_CERT_DIR name",
)
each_client = pytest.mark.parametrize(
    "client",
    [
        pytest.param(WITH_INSTALL, id="install"),
        pytest.param(WITH_ADAPTER, id="adapter"),
        pytest.param(WITH_URLLIB3, id="urllib3", marks=needs_store_in_files),
        pytest.param(WITH_URLOPEN, id="urlopen", marks=needs_store_in_files),
    ],
)


@pytest.fixture
def fresh_process(tmp_path, write, ca, bundle, server, other_server):
    """The system store is a big file and an empty directory, which is always worth caching."""
    store = write(Path(certifi.where()).read_bytes() + b"\n" + pem(ca))
    empty = tmp_path / "empty"
    empty.mkdir()

    def fresh_process(program, path=(ROOT,)):
        result = run_python(
            "import json, os" + program,
            PYTHONPATH=os.pathsep.join(map(str, path)),
            URL=server.url,
            OTHER_URL=other_server.url,
            BUNDLE=bundle,
            SSL_CERT_FILE=store,
            SSL_CERT_DIR=empty,
        )
        return json.loads(result.stdout)

    return fresh_process


@each_client
def test_a_fresh_process_loads_once(client, fresh_process):
    assert fresh_process(client + CHECK) == CACHED


@each_client
def test_so_it_does_on_the_python_that_uv_installs(client, fresh_process, tmp_path):
    standalone.write(tmp_path / "standalone", fallback_file="absent.pem")
    is_in_force = "import ssl; assert ssl.SSLContext._FALLBACK_CERT_FILE == 'absent.pem'"
    program = client + CHECK + is_in_force
    assert fresh_process(program, path=(tmp_path / "standalone", ROOT)) == CACHED
