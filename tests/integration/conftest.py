import os
import textwrap

import pytest

from ..support import run_python

# Imports nothing that gevent patches. `loads` exists once count_loads() has been called.
PRELUDE = """
import os
URL, OTHER_URL, CA = os.environ["URL"], os.environ["OTHER_URL"], os.environ["CA"]

def count_loads():
    global loads
    from benchmarks.counting import Loads
    loads = Loads().start()

def trusts(client, url, **kwargs):
    import requests
    try:
        return client.get(url, timeout=60, **{"verify": CA, **kwargs}).ok
    except requests.exceptions.SSLError:
        return False
"""


@pytest.fixture(autouse=True)
def _no_cloud(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "SENTRY_", "OTEL_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)


@pytest.fixture
def unmeasured_children(monkeypatch):
    """Coverage would slow down each child, even one that spends its time in other packages."""
    for name in [name for name in os.environ if "COVERAGE" in name]:
        monkeypatch.delenv(name)


@pytest.fixture
def script(server, other_server, bundle):
    """Runs pieces of source in a new interpreter, for cases where import order matters."""

    def script(*pieces, **env):
        source = "\n".join(map(textwrap.dedent, (PRELUDE, *pieces)))
        return run_python(source, URL=server.url, OTHER_URL=other_server.url, CA=bundle, **env)

    return script
