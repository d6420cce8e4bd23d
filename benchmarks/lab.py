"""Certificates and servers for one run."""

import json
import os
import re
import ssl
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

import certifi
import trustme

from cachedssl._formats.der import entry_stem

from .nginx import nginx

ROOT = Path(__file__).parent.parent


def clear_environment():
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")) or name.startswith(("SSL", "AWS_")):
            del os.environ[name]
    os.environ.pop("NIX_SSL_CERT_FILE", None)
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    # Installed packages come with bytecode. Without it, a cold start would compile cachedssl alone.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@contextmanager
def lab(server="builtin", origins=1, delay=0.0, tenants=0):
    """Yields the paths and ports that a client needs."""
    if os.name == "posix":
        _allow_many_open_files()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        files = _write_certificates(directory, tenants)
        nginx_ports = stack.enter_context(nginx(directory, origins)) if server == "nginx" else {}
        settings = {name: files[name] for name in ("ca", "server")}
        settings = json.dumps(
            {**settings, "origins": origins, "delay": delay, "nginx": nginx_ports}
        )
        command = [sys.executable, "-m", "benchmarks.server", settings]
        process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT)
        )
        stack.callback(process.terminate)
        yield {**files, **json.loads(process.stdout.readline()), **nginx_ports}


def _allow_many_open_files():
    """In a crawl, every client's idle connections are open at once. Children inherit the limit."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 16384 if hard < 0 else min(hard, 16384)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _write_certificates(directory, tenants):
    ca = trustme.CA()
    contents = {
        "ca": ca.cert_pem.bytes(),
        "bundle": Path(certifi.where()).read_bytes() + b"\n" + ca.cert_pem.bytes(),
        "server": ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes(),
        "client": ca.issue_cert("client.test").private_key_and_cert_chain_pem.bytes(),
    }
    for name, content in contents.items():
        (directory / f"{name}.pem").write_bytes(content)
    pairs = [(f"{directory}/{n}.crt", f"{directory}/{n}.key") for n in range(tenants)]
    for number, (cert, key) in enumerate(pairs):
        issued = ca.issue_cert(f"tenant-{number}.test")
        issued.cert_chain_pems[0].write_to_path(cert)
        issued.private_key_pem.write_to_path(key)
    return {"tenants": pairs, **{name: str(directory / f"{name}.pem") for name in contents}}


def hashed_directory(place):
    """120 CAs, the server's among them."""
    texts = [*_new_cas(119), Path(place["ca"]).read_text()]
    return _rehashed(Path(place["ca"]).with_name("hashed"), texts)


def system_stores(place):
    """The variables that select each layout. The big file is the lab's bundle."""
    home, bundle = Path(place["ca"]).parent, place["bundle"]
    pattern = r"(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\n"
    texts = re.findall(pattern, Path(bundle).read_text(encoding="utf-8"))
    same = _rehashed(home / "same", texts)
    larger = _rehashed(home / "larger", [*texts, *_new_cas(3)])
    trustme.CA().cert_pem.write_to_path(home / "company.pem")
    time.sleep(0.1)  # cachedssl checks a file more closely in the 50 ms after a write.
    return {
        "directory": {"SSL_CERT_FILE": str(home / "absent.pem"), "SSL_CERT_DIR": same},
        "company": {"SSL_CERT_FILE": str(home / "company.pem"), "SSL_CERT_DIR": same},
        "same": {"SSL_CERT_FILE": bundle, "SSL_CERT_DIR": same},
        "larger": {"SSL_CERT_FILE": bundle, "SSL_CERT_DIR": larger},
    }


def _new_cas(count):
    return [trustme.CA().cert_pem.bytes().decode() for _ in range(count)]


def _rehashed(directory, texts):
    """As `openssl rehash`, which LibreSSL lacks, leaves a directory: a file and a link for each."""
    directory.mkdir()
    taken = Counter()  # Two CAs may have one subject.
    for number, text in enumerate(texts):
        (directory / f"{number}.pem").write_text(text)
        stem = entry_stem(ssl.PEM_cert_to_DER_cert(text))
        (directory / f"{stem}{taken[stem]}").symlink_to(f"{number}.pem")
        taken[stem] += 1
    return str(directory)
