"""Editors, type checkers and PyInstaller can follow the package."""

import re
import sys

import jedi
import pytest

import cachedssl

from ..support import ROOT

pytestmark = pytest.mark.usefixtures("unmeasured_children")

APP = b"""
import os, urllib.request
import cachedssl, requests

cachedssl.install(other_clients=True, share_connections=True)
cert = cachedssl.ClientCert(os.environ["CERT"], os.environ["KEY"])
for _ in range(2):
    urllib.request.build_opener().open(os.environ["URL"]).close()
    print(requests.get(os.environ["URL"], cert=cert).json()["client"])
try:
    requests.get(os.environ["OTHER_URL"])
except requests.exceptions.SSLError:
    print("refused", cachedssl.report().loads, cachedssl.report().bypassed)
"""


@pytest.mark.parametrize("name", cachedssl.__all__)
def test_jedi_completes_each_name_with_its_docstring(name):
    project = jedi.Project(ROOT, environment_path=sys.executable)
    script = jedi.Script(f"import cachedssl\ncachedssl.{name[:3]}", project=project)
    (completion,) = (each for each in script.complete() if each.name == name)
    assert "Example::" in completion.docstring()
    assert completion.get_signatures()


def test_mypy_refuses_a_wrong_keyword_or_type(run):
    source = """import cachedssl
cachedssl.Session(extra_ca="a", max_age=60)
cachedssl.Session(extra_cas="a")
cachedssl.Session(max_age="60")
info: cachedssl.CacheInfo = cachedssl.cache_info()"""
    _, output, _ = run("-m", "mypy", "--config-file=", "-c", source, MYPYPATH=str(ROOT))
    assert re.findall(r"<string>:(\d): error", output) == ["3", "4"]


@pytest.mark.timeout(600)
def test_a_pyinstaller_build(run, write, identity, tmp_path):
    write(APP, "app.py")
    unused = [f"--exclude-module={name}" for name in ("botocore", "httpx", "httpx2", "gevent")]
    status, _, errors = run("-m", "PyInstaller", f"--paths={ROOT}", *unused, "app.py", seconds=500)
    assert status == 0, errors
    cert, key = identity("alice")
    result = run(program=tmp_path / "dist/app/app", PYTHONPATH="", CERT=cert, KEY=key)
    assert result == (0, "alice\nalice\nrefused 3 {}\n", "")
