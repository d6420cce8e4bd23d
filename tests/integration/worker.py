"""What each worker process runs. It is also a WSGI application."""

import json
import os
import ssl

import requests

import cachedssl

loads = []
_load = ssl.SSLContext.load_verify_locations


def _counted_load(self, *args, **kwargs):
    loads.append(os.getpid())
    _load(self, *args, **kwargs)


ssl.SSLContext.load_verify_locations = _counted_load
if os.environ.get("PRELOAD"):
    cachedssl.install(share_connections=True)
    cachedssl.get_context(os.environ["CA"])


def job(_=None):
    """Returns this process's id and how many loads it has done."""
    assert requests.get(os.environ["URL"], verify=os.environ["CA"]).ok
    try:
        requests.get(os.environ["OTHER_URL"], verify=os.environ["CA"])
    except requests.exceptions.SSLError:
        return os.getpid(), loads.count(os.getpid())
    raise AssertionError("an unknown CA was trusted")


def app(environ, start_response):
    start_response("200 OK", [])
    return [json.dumps(job()).encode()]
