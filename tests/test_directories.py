"""CA directories, which OpenSSL reads during handshakes."""

import builtins
import os
import ssl
import time
import types
from pathlib import Path

import pytest
import requests
import trustme
from cryptography import x509

import cachedssl

from .support import (
    eventually,
    hashed_name,
    pem,
    reissue,
    together,
    trusted_pem,
    trusts,
)


def namesake_of(ca):
    """Another root with the same subject."""
    twin = trustme.CA()
    subject = x509.load_pem_x509_certificate(pem(ca)).subject
    return trustme.CA.from_pem(
        reissue(twin, pem(twin), subject=subject), twin.private_key_pem.bytes()
    )


@pytest.mark.parametrize(
    "forms", ["directory file", "directory data", "file directory", "directory directory"]
)
def test_a_root_with_the_same_subject_hides_no_other(
    forms, serve, server, other_server, ca, write, hashed
):
    twin = namesake_of(ca)
    make = {"directory": hashed, "file": lambda c, _: write(pem(c)), "data": lambda c, _: pem(c)}
    verify, extra = (make[f](c, n) for f, c, n in zip(forms.split(), (ca, twin), "ab"))
    with cachedssl.Session(extra_ca=extra) as session:
        assert trusts(session, server.url, verify=verify)
        assert trusts(session, serve(twin.issue_cert("localhost")).url, verify=verify)
        assert not trusts(session, other_server.url, verify=verify)


def test_extra_ca_makes_nothing_in_a_directory_trusted_that_was_not(
    server, ca, other_ca, client_ca, write
):
    name = hashed_name(ca)
    for entry, data, verdict in [
        (f"plain/{name}", pem(ca) + b"# text\n" + pem(other_ca), True),
        ("misnamed/00000000.0", pem(ca), False),
        (f"gap/{name[:-1]}1", pem(ca), False),
        (f"stowaway/{hashed_name(other_ca)}", pem(other_ca) + pem(ca), False),
        (f"rejected/{name}", trusted_pem(ca, for_servers=False), False),
        (f"junk/{name}", b"junk", False),
    ]:
        directory = os.path.dirname(write(data, entry))
        with requests.Session() as stock, cachedssl.Session(extra_ca=pem(client_ca)) as wider:
            assert [trusts(s, server.url, verify=directory) for s in (stock, wider)] == [
                verdict
            ] * 2


def test_subjects_are_hashed_as_openssl_does():
    from cachedssl._formats.der import subject_hash

    entries = list(Path("/etc/ssl/certs").glob("????????.[0-9]"))
    if not entries:
        pytest.skip("needs a hashed system directory")
    for entry in entries:
        assert subject_hash(ssl.PEM_cert_to_DER_cert(entry.read_text().strip())) == entry.stem


@pytest.mark.timeout(600)  # A stat takes milliseconds under Wine.
def test_a_large_directory_is_not_read_and_is_looked_over_by_one_thread(
    server, ca, other_ca, hashed, monkeypatch
):
    def visit(_):
        with cachedssl.Session() as session:
            return trusts(session, server.url, verify=directory)

    def counted(function):
        def call(path, *args, **kwargs):
            if str(path).endswith(".0"):
                calls.append(function.__name__)  # Threads would lose updates to a counter.
            return function(path, *args, **kwargs)

        return call

    directory, calls = hashed(ca), []
    for number in range(300):
        Path(directory, f"{number:08x}.0").write_bytes(pem(other_ca))
    assert visit(0)
    time.sleep(1.05)
    started = time.monotonic()
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", counted(os.stat))
        patch.setattr(builtins, "open", counted(open))
        assert together(10, visit) == [True] * 10
    assert "open" not in calls
    looks = 1 + int(time.monotonic() - started)  # Once a second, however slow the machine is.
    assert 301 <= calls.count("stat") <= 301 * looks
    Path(directory, hashed_name(ca)).write_bytes(pem(other_ca))
    assert eventually(lambda: not visit(0))


def test_a_slow_look_at_a_directory_is_not_repeated_at_once(ca, hashed, monkeypatch):
    def slow_listdir(path):
        looks.append(path)
        return listdir(path)

    directory, looks, listdir, monotonic = hashed(ca), [], os.listdir, time.monotonic
    time.sleep(0.05)
    monkeypatch.setattr("cachedssl._tls.files._RECHECK_SECONDS", 500)
    clock = types.SimpleNamespace(**vars(time))
    clock.monotonic = lambda: monotonic() + 1000 * len(looks)
    monkeypatch.setattr("cachedssl._tls.files.time", clock)
    monkeypatch.setattr(os, "listdir", slow_listdir)
    context = cachedssl.get_context(directory)
    cachedssl.get_context(directory)
    count = len(looks)
    assert cachedssl.get_context(directory) is context
    assert len(looks) == count


@pytest.mark.timeout(60)  # A pattern that takes quadratic time would need hours.
@pytest.mark.parametrize("filler", [b"\n", b" \n", b" ", b"-----BEGIN CERTIFICATE-----\n"])
def test_a_flood_in_an_entry_is_passed_over(filler, server, other_server, ca, other_ca, hashed):
    directory = hashed(ca)
    flood = b"-----BEGIN CERTIFICATE-----" + filler * (2_000_000 // len(filler))
    Path(directory, "00000000.0").write_bytes(flood)
    with cachedssl.Session(extra_ca=pem(trustme.CA())) as session:
        assert trusts(session, server.url, verify=directory)
        assert not trusts(session, other_server.url, verify=directory)
