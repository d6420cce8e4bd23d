"""What each worker process runs. It is also a WSGI application."""

import json
import os

import requests

import cachedssl
from benchmarks.counting import Loads

loads = Loads().start()
os.register_at_fork(after_in_child=loads.clear)
if os.environ.get("PRELOAD"):
    cachedssl.install(share_connections=True)
    cachedssl.get_context(os.environ["CA"])


def job(_=None):
    """Returns this process's id and how many loads it has done."""
    assert requests.get(os.environ["URL"], verify=os.environ["CA"]).ok
    try:
        requests.get(os.environ["OTHER_URL"], verify=os.environ["CA"])
    except requests.exceptions.SSLError:
        return os.getpid(), len(loads)
    raise AssertionError("an unknown CA was trusted")


def app(environ, start_response):
    start_response("200 OK", [])
    return [json.dumps(job()).encode()]
