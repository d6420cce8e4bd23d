"""The file that was named is loaded, into the context that stock would have."""

import os
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
import requests
import trustme
from cryptography import x509

import cachedssl

from .support import (
    URLLIB3,
    hashed_name,
    needs_linux,
    pem,
    refused_login,
    reissue,
    run_python,
    trusted_pem,
    trusts,
    unverified,
    without_alt_names,
)


@needs_linux
def test_a_path_into_another_mount_namespace(both, server, other_server, bundle, other_bundle):
    script = f"mount --bind {other_bundle} {bundle} && echo ready && read line"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["sh", "-c", 'exec unshare -rm sh -c "$0"', script], **pipes) as other:
        if not other.stdout.readline():
            pytest.skip("needs mount namespaces")
        path = f"/proc/{other.pid}/root{bundle}"
        assert both(lambda session: trusts(session, other_server.url, verify=path))
        assert not both(lambda session: trusts(session, server.url, verify=path))


@needs_linux
def test_a_deleted_file_is_not_confused_with_its_links_text(both, server, other_ca, bundle, write):
    with open(bundle) as file:
        os.remove(bundle)
        write(pem(other_ca), "bundle.pem (deleted)")
        assert both(lambda session: trusts(session, server.url, verify=f"/dev/fd/{file.fileno()}"))


def test_odd_paths_mean_what_they_do_on_stock(both, server, ca, other_ca, write, monkeypatch):
    monkeypatch.chdir(Path(write(pem(other_ca), "~/ca.pem")).parent.parent)
    monkeypatch.setenv("HOME", str(Path(write(pem(ca), "home/ca.pem")).parent))

    def verdict(path):
        return both(lambda session: trusts(session, server.url, verify=path))

    assert verdict("~/ca.pem") is True
    assert verdict("./~/ca.pem") is False
    for path in ("absent/../home/ca.pem", "home/ca.pem/"):
        assert verdict(path).startswith("OSError: Could not find")


def test_a_descriptor_is_not_read_where_that_would_move_it(session, server, bundle, monkeypatch):
    with open(bundle) as file:
        monkeypatch.setattr(sys, "platform", "darwin")
        monkeypatch.setattr(os.path, "realpath", lambda path, **_: path)  # It is no link there.
        assert trusts(session, server.url, verify=f"/dev/fd/{file.fileno()}")
    assert cachedssl.cache_info().misses == 0


@refused_login
@unverified
def test_verify_false_completes_a_clients_chain_from_the_system_store(
    both, server, client_ca, other_bundle, write, monkeypatch
):
    middle = client_ca.create_child_ca()
    alice = middle.issue_cert("alice")
    cert = write(alice.private_key_pem.bytes() + alice.cert_chain_pems[0].bytes())

    def client(session):
        try:
            return session.get(server.url, verify=False, cert=cert).json()["client"]
        except requests.ConnectionError:
            return "refused"

    for store, expected in ((write(pem(middle)), "alice"), (other_bundle, "refused")):
        monkeypatch.setenv("SSL_CERT_FILE", store)
        assert both(client) == expected


@pytest.mark.skipif(not (2, 0) <= URLLIB3 <= (2, 6), reason="needs urllib3 2.0 to 2.6")
def test_a_common_name_is_refused_where_openssl_cannot_ignore_it(serve, server, ca, bundle):
    nameless = serve(without_alt_names(ca, ca.issue_cert("x.test", common_name="localhost")))
    result = run_python(
        """
        import os, _ssl
        del _ssl.HOSTFLAG_NEVER_CHECK_SUBJECT
        import cachedssl, requests
        from tests.support import trusts
        for make in (requests.Session, cachedssl.Session):
            urls = os.environ["URLS"].split()
            print([trusts(make(), url, verify=os.environ["CA"]) for url in urls])
        assert cachedssl.cache_info().misses == 1
        """,
        URLS=f"{server.url} {nameless.url}",
        CA=bundle,
    )
    assert result.stdout.splitlines() == ["[True, False]"] * 2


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
