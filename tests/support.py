"""Helpers that are not fixtures."""

import datetime
import functools
import gc
import hashlib
import itertools
import os
import signal
import ssl
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests
import trustme
import urllib3
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs7, pkcs12

import cachedssl

URLLIB3 = tuple(map(int, urllib3.__version__.split(".")[:2]))
REQUESTS = tuple(map(int, requests.__version__.split(".")[:3]))
POOL_GETTER = "get_connection" if REQUESTS < (2, 32) else "get_connection_with_tls_context"

needs_https_proxies = pytest.mark.skipif(URLLIB3 < (1, 26), reason="needs urllib3 1.26")
needs_pool_key_hook = pytest.mark.skipif(REQUESTS < (2, 32, 2), reason="needs requests 2.32.2")
# When a bundle fails to load, urllib3 1.x may leave the socket to the garbage collector.
stock_fails_to_load = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
IS_PYPY = sys.implementation.name == "pypy"
needs_key_log = pytest.mark.skipif(URLLIB3 < (1, 26) or IS_PYPY, reason="needs SSLKEYLOGFILE")
refused_login = pytest.mark.skipif(
    IS_PYPY, reason="PyPy's ssl fails on a refused client certificate"
)
needs_posix = pytest.mark.skipif(
    os.name != "posix", reason="needs POSIX: fork, signals, permissions, ctime or /dev"
)
needs_symlinks = pytest.mark.skipif(
    os.name != "posix", reason="needs POSIX symlinks: os.symlink creates nothing under Wine"
)
HAS_OPENSSL = os.name == "posix" and subprocess.getoutput("openssl version").startswith("OpenSSL")
needs_openssl = pytest.mark.skipif(
    not HAS_OPENSSL, reason="needs a POSIX shell and OpenSSL's own openssl, not LibreSSL's"
)
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
unverified = pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")


ROOT = Path(cachedssl.__file__).parent.parent
FETCH = """
import os, requests
def fetch():
    return [requests.get(os.environ["URL"]).json()["connection"] for _ in range(3)]
"""


def pem(ca):
    return ca.cert_pem.bytes()


def der(ca):
    return ssl.PEM_cert_to_DER_cert(pem(ca).decode())


def block(label, data):
    return ssl.DER_cert_to_PEM_cert(data).replace("CERTIFICATE", label).encode()


def trusted_pem(ca, *, for_servers):
    """A TRUSTED CERTIFICATE block that allows, or rejects, server authentication."""
    server_auth = bytes.fromhex("06082b06010505070301")
    uses = (b"\x30" if for_servers else b"\xa0") + b"\x0a" + server_auth
    return block("TRUSTED CERTIFICATE", der(ca) + b"\x30\x0c" + uses)


def crl_pem(ca, *revoked, age=1):
    now = datetime.datetime.now(datetime.timezone.utc)
    day = datetime.timedelta(days=1)
    builder = x509.CertificateRevocationListBuilder(
        x509.load_pem_x509_certificate(pem(ca)).subject, now - age * day, now + day
    )
    for leaf in revoked:
        serial = x509.load_pem_x509_certificate(leaf.cert_chain_pems[0].bytes()).serial_number
        builder = builder.add_revoked_certificate(
            x509.RevokedCertificateBuilder(serial, now - day).build()
        )
    return builder.sign(private_key(ca), hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def private_key(owner):
    return serialization.load_pem_private_key(owner.private_key_pem.bytes(), None)


def reissue(ca, old_pem, start=-86400, end=86400, key=None, without=(), subject=None):
    """A certificate like `old_pem`, valid from `start` to `end` seconds from now."""
    old, now = x509.load_pem_x509_certificate(old_pem), datetime.datetime.now(datetime.timezone.utc)
    builder = x509.CertificateBuilder(
        subject or old.issuer,
        subject or old.subject,
        key.public_key() if key else old.public_key(),
        x509.random_serial_number(),
        extensions=[e for e in old.extensions if not isinstance(e.value, without)],
    )
    builder = builder.not_valid_before(now + datetime.timedelta(seconds=start))
    builder = builder.not_valid_after(now + datetime.timedelta(seconds=end))
    return builder.sign(private_key(ca), hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def self_signed(name="localhost"):
    """A server's certificate that is its own trust anchor and no CA, so get_ca_certs hides it."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, os.urandom(8).hex())])
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        subject, subject, key.public_key(), x509.random_serial_number()
    )
    builder = builder.not_valid_before(now - day).not_valid_after(now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return trustme.LeafCert(key.private_bytes(*form, serialization.NoEncryption()), certificate, [])


def changed_leaf(ca, leaf, chain=(), **changes):
    certificate = reissue(ca, leaf.cert_chain_pems[0].bytes(), **changes)
    return trustme.LeafCert(leaf.private_key_pem.bytes(), certificate, list(chain))


def without_alt_names(ca, leaf):
    return changed_leaf(ca, leaf, without=x509.SubjectAlternativeName)


def as_pkcs12(leaf, password=b"sesame"):
    certificate, *chain = (x509.load_pem_x509_certificate(b.bytes()) for b in leaf.cert_chain_pems)
    lock = (
        serialization.BestAvailableEncryption(password)
        if password
        else serialization.NoEncryption()
    )
    return pkcs12.serialize_key_and_certificates(b"x", private_key(leaf), certificate, chain, lock)


def as_pkcs7(pems, encoding="DER"):
    if not hasattr(pkcs7, "serialize_certificates"):
        pytest.skip("needs cryptography 37 to write PKCS#7")
    certificates = list(map(x509.load_pem_x509_certificate, pems))
    return pkcs7.serialize_certificates(certificates, getattr(serialization.Encoding, encoding))


def openssl(*arguments):
    return subprocess.run(["openssl", *arguments], check=True, capture_output=True).stdout


def tls_1_2(context):
    context.maximum_version = ssl.TLSVersion.TLSv1_2


def encrypted_key(leaf, password=b"sesame", form=serialization.PrivateFormat.PKCS8):
    return private_key(leaf).private_bytes(
        serialization.Encoding.PEM, form, serialization.BestAvailableEncryption(password)
    )


def hashed_name(ca):
    """What `openssl rehash` would call it. trustme's names need only lowering to be canonical."""
    subject = x509.load_pem_x509_certificate(pem(ca)).subject
    canonical = b"".join(
        x509.Name([x509.NameAttribute(part.oid, part.value.lower())]).public_bytes()[2:]
        for part in subject
    )
    return hashlib.sha1(canonical).digest()[3::-1].hex() + ".0"


def fingerprint(leaf):
    return hashlib.sha256(
        ssl.PEM_cert_to_DER_cert(leaf.cert_chain_pems[0].bytes().decode())
    ).hexdigest()


def together(count, job):
    """Run job(0) to job(count - 1), each in a thread, all released at once."""
    barrier = threading.Barrier(count)

    def run(number):
        barrier.wait(30)
        return job(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def collect_garbage():
    for _ in range(6):  # Each finalizer, and each step of PyPy's collector, frees the next layer.
        gc.collect()


def trusts(client, url, **kwargs):
    try:
        return client.get(url, timeout=30, **kwargs).status_code == 200
    except requests.exceptions.SSLError:
        return False


def mounted(adapter):
    session = requests.Session()
    session.mount("https://", adapter)
    return session


def without_coverage():
    """In a child it would import socket first, and its tracer does not expect greenlets."""
    return {name: value for name, value in os.environ.items() if "COVERAGE" not in name}


def run_python(source, *flags, **env):
    """Run `source` in a new interpreter, with `env` added to the environment."""
    result = subprocess.run(
        [sys.executable, *flags, "-c", textwrap.dedent(source)],
        env={**without_coverage(), **{name: str(value) for name, value in env.items()}},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert result.returncode == 0, f"{result.returncode}: {result.stdout}{result.stderr}"
    return result


def in_child(check):
    if not (pid := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(pid, 0)[1] == 0


def in_manager(base, **arguments):
    class Adapter(base):
        def init_poolmanager(self, *args, **kwargs):
            super().init_poolmanager(*args, **kwargs, **arguments)

    return Adapter


def in_proxy_manager(base, **arguments):
    class Adapter(base):
        def proxy_manager_for(self, *args, **kwargs):
            return super().proxy_manager_for(*args, **kwargs, **arguments)

    return Adapter


def pool_of(adapter, url, verify):
    request = requests.Request("GET", url).prepare()
    return getattr(adapter, POOL_GETTER)(*([url] if REQUESTS < (2, 32) else [request, verify]))


def said(caplog):
    """What cachedssl has logged, apart from a process's progress."""
    lines = [record.getMessage() for record in caplog.records if record.name == "cachedssl"]
    return [line for line in lines if not line.startswith("[process ")]


def outcome(action, *args, **kwargs):
    """The result, or the name of the exception's type."""
    try:
        return action(*args, **kwargs)
    except Exception as error:
        return type(error).__name__


def at_each_line(paths, act, action):
    """Run `action` again and again, with `act` at one line after another of the files in `paths`.

    That is what a signal handler or another thread can do. Returns how many lines there were.
    """

    @functools.lru_cache(maxsize=None)
    def is_traced(filename):
        return any(part in filename for part in paths)

    previous = sys.gettrace()
    for step in itertools.count():
        lines = itertools.count()

        def trace(frame, event, argument, step=step, lines=lines):
            if not is_traced(frame.f_code.co_filename):
                return None
            if event == "line" and next(lines) == step:
                act()
                sys.settrace(None)  # The rest of this run needs no tracing, which is slow.
                return None
            return trace

        sys.settrace(trace)
        try:
            action()
        finally:
            sys.settrace(previous)
        if next(lines) <= step:
            return step


def rename(path, data):
    Path(f"{path}.new").write_bytes(data)
    move(f"{path}.new", path)


def point(link, target):
    os.symlink(target, f"{link}.new")
    os.replace(f"{link}.new", link)


POOL = urllib3.HTTPSConnectionPool


CONNECTION = POOL.ConnectionCls


def once(monkeypatch, owner, name, before=lambda: None, after=lambda: None):
    """Run `before` and `after` around the next call of owner.name."""
    inner = getattr(owner, name)

    def wrapper(*args, **kwargs):
        monkeypatch.setattr(owner, name, inner)
        before()
        try:
            return inner(*args, **kwargs)
        finally:
            after()

    monkeypatch.setattr(owner, name, wrapper)


def connect_with(monkeypatch, **members):
    monkeypatch.setattr(POOL, "ConnectionCls", type("Own", (CONNECTION,), members))


def by_hand(pool):
    """Whom the server took the pool for, or "refused"."""
    try:
        return "alice" if b'"alice"' in pool.urlopen("GET", "/", retries=False).data else None
    except urllib3.exceptions.SSLError:
        return "refused"


AUTO = "import importlib; importlib.import_module('cachedssl.auto')"


CHILD = "import subprocess, sys; sys.exit(subprocess.call([sys.executable, 'child.py']))"


SAVED = "import cachedssl; fetch(); print(cachedssl.report().loads_saved)"


def move(source, path):
    """Windows cannot replace a file while anybody is reading it."""
    deadline = time.monotonic() + 10
    while outcome(os.replace, source, path) == "PermissionError":
        assert time.monotonic() < deadline
        time.sleep(0.005)
    assert not os.path.exists(source)
