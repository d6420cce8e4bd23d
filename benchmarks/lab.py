"""Certificates and servers for one run."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import certifi
import trustme

from .nginx import nginx

ROOT = Path(__file__).parent.parent
CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")


def tls_and_proxy_variables():
    """Those that are set now. The tests clear them too."""
    return [
        name
        for name in os.environ
        if name in (*CA_VARIABLES, "SSLKEYLOGFILE") or name.lower().endswith("_proxy")
    ]


def clear_environment():
    for name in tls_and_proxy_variables():
        del os.environ[name]
    # Installed packages come with bytecode. Without it, a cold start would compile cachedssl alone.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@contextmanager
def lab(server="builtin", origins=1, delay=0.0):
    """Yields the paths and ports that a client needs."""
    # In a crawl, every client's idle connections are open at once. Children inherit the limit.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (max(soft, 16384 if hard < 0 else min(hard, 16384)), hard)
    )
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        files = _write_certificates(directory)
        settings = json.dumps({**files, "origins": origins, "delay": delay})
        command = [sys.executable, "-m", "benchmarks.server", settings]
        process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT)
        )
        stack.callback(process.terminate)
        ports = json.loads(process.stdout.readline())
        if server == "nginx":
            ports.update(stack.enter_context(nginx(directory, origins)))
        yield {**files, **ports}


def _write_certificates(directory):
    ca = trustme.CA()
    contents = {
        "ca": ca.cert_pem.bytes(),
        "bundle": Path(certifi.where()).read_bytes() + b"\n" + ca.cert_pem.bytes(),
        "server": ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes(),
        "client": ca.issue_cert("client.test").private_key_and_cert_chain_pem.bytes(),
    }
    for name, content in contents.items():
        (directory / f"{name}.pem").write_bytes(content)
    return {name: str(directory / f"{name}.pem") for name in contents}
