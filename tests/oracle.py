"""Plain requests on a new connection, in a process that has never imported cachedssl.

install() changes the whole of a process, so the one under test cannot answer for plain requests.
Run as a script, this reads one question a line and writes one answer a line, both as JSON.
"""

import json
import os
import ssl
import subprocess
import sys
from contextlib import contextmanager

import requests
from requests.adapters import HTTPAdapter
from urllib3.util.ssl_ import create_urllib3_context

UNTRUSTED = "the server is not trusted"
NO_CONTEXT = "the files of extra_ca or configure do not load"


def answer(send, method, url, verify, cert):
    """What the server saw, or else why the request failed."""
    try:
        response = send(method, url, verify=verify, cert=cert, timeout=30)
    except OSError as error:
        return UNTRUSTED if "CERTIFICATE_VERIFY_FAILED" in str(error) else type(error).__name__
    return {**response.json(), "cookies": dict(response.cookies)}


def load(context, what, paths):
    """The body of a configure function."""
    if what == "identity":
        context.load_cert_chain(*paths)
    elif what == "system store":
        context.load_default_certs()
    elif os.path.isdir(paths[0]):
        context.load_verify_locations(capath=paths[0])
    else:
        context.load_verify_locations(paths[0])


class ContextAdapter(HTTPAdapter):
    def __init__(self, context):
        self.context = context
        super().__init__()

    def init_poolmanager(self, *args, **kwargs):
        super().init_poolmanager(*args, **kwargs, ssl_context=self.context)


def plain_answer(url, verify, cert, loads, default_bundle, environment):
    """`loads` stands for extra_ca and configure, which plain requests takes as a context."""
    os.environ.update(environment)
    requests.adapters.DEFAULT_CA_BUNDLE_PATH = default_bundle
    with requests.Session() as session:
        if loads:
            mode = ssl.CERT_REQUIRED if verify else ssl.CERT_NONE
            context = create_urllib3_context(cert_reqs=mode)
            try:
                for what, paths in loads:
                    load(context, what, paths)
            except OSError:
                return NO_CONTEXT
            session.mount("https://", ContextAdapter(context))
        if isinstance(cert, list):
            cert = tuple(cert)
        return answer(session.request, "GET", url, verify, cert)


@contextmanager
def started():
    """Gives a function with the keywords of plain_answer."""
    command = [sys.executable, "-W", "ignore", "-m", __name__]
    root = os.path.dirname(os.path.dirname(__file__))
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=root, stdin=pipe, stdout=pipe, text=True) as child:

        def ask(**question):
            print(json.dumps(question), file=child.stdin, flush=True)
            return json.loads(child.stdout.readline())

        yield ask


if __name__ == "__main__":
    assert "cachedssl" not in sys.modules
    for line in sys.stdin:
        print(json.dumps(plain_answer(**json.loads(line))), flush=True)
