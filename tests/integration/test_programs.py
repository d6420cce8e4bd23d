"""Real programs under `python -m cachedssl`."""

import os
import re
import subprocess
import sys

import requests

from .support import gunicorn

LAUNCH = [sys.executable, "-m", "cachedssl", "--report"]
APP = b"""
import os, requests

def app(environ, start_response):
    try:
        requests.get(os.environ[environ["PATH_INFO"][1:]], verify=os.environ["CA"])
        start_response("200 OK", [])
    except requests.exceptions.SSLError:
        start_response("502 Bad Gateway", [])
    return []
"""


def test_httpie(server, other_server, serve, bundle, write, tmp_path):
    write(b'{"disable_update_warnings": true}', "config.json")  # It would ask the internet.

    def http(url):
        command = [*LAUNCH, "-m", "httpie", "--ignore-stdin", "--follow", f"--verify={bundle}", url]
        env = {**os.environ, "HTTPIE_CONFIG_DIR": str(tmp_path)}
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)

    server.script = [lambda handler: handler.reply(302, Location=serve().url)]
    good, bad = http(server.url), http(other_server.url)
    assert (good.returncode, bad.returncode) == (0, 1)
    assert '"method": "GET"' in good.stdout
    assert "1 CA load, 1 saved" in good.stderr
    assert "CERTIFICATE_VERIFY_FAILED" in bad.stderr


def test_a_gunicorn_gevent_worker(server, other_server, bundle, write, tmp_path):
    write(APP, "site_app.py")
    env = {"URL": server.url, "OTHER_URL": other_server.url, "CA": bundle}
    arguments = ["--worker-class=gevent", f"--chdir={tmp_path}", "site_app:app"]
    with open(tmp_path / "log", "w") as log, gunicorn(LAUNCH, arguments, env, tmp_path, log) as url:
        paths = ["URL"] * 5 + ["OTHER_URL"]
        statuses = [requests.get(f"{url}/{path}", timeout=60).status_code for path in paths]
    assert statuses == [200] * 5 + [502]
    said = (tmp_path / "log").read_text()
    assert re.search(r"\[process \d+\] cachedssl: 1 CA load, 5 saved", said)
    assert "MonkeyPatchWarning" not in said
