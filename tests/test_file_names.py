"""OpenSSL loads the file that was named, as it does on stock."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import urllib3

import cachedssl

from .support import (
    hashed_name,
    needs_linux,
    needs_posix,
    needs_symlinks,
    outcome,
    pem,
    trusts,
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
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(Path(write(pem(ca), "home/ca.pem")).parent))

    def verdict(path):
        return both(lambda session: trusts(session, server.url, verify=path))

    assert verdict("~/ca.pem") is True
    assert verdict("./~/ca.pem") is False
    for path in ("absent/../home/ca.pem", "home/ca.pem/"):
        result = verdict(path)  # Windows tidies a path before it looks, so there it may be found.
        assert os.name != "posix" or result.startswith("OSError: Could not find")


@needs_posix
def test_a_descriptor_is_not_read_where_that_would_move_it(session, server, bundle, monkeypatch):
    with open(bundle) as file:
        monkeypatch.setattr(sys, "platform", "darwin")
        monkeypatch.setattr(os.path, "realpath", lambda path, **_: path)  # It is no link there.
        assert trusts(session, server.url, verify=f"/dev/fd/{file.fileno()}")
    assert cachedssl.cache_info().misses == 0


@pytest.mark.parametrize("is_empty", [True, False])
@pytest.mark.parametrize("name", ["certs:v2", "2026-01-01T10:00:00", "a:b/inner", "sécurité"])
@needs_symlinks
def test_a_link_to_a_directory_means_that_directory(
    name, is_empty, both, server, other_server, ca, other_ca, hashed, tmp_path
):
    for neighbour in ("certs", "2026-01-01T10", "a"):
        hashed(other_ca, neighbour)
    link = tmp_path / "current"
    link.symlink_to(hashed(ca, name))
    if is_empty:
        (link / hashed_name(ca)).unlink()
    assert both(lambda session: trusts(session, server.url, verify=str(link))) is not is_empty
    assert not both(lambda session: trusts(session, other_server.url, verify=str(link)))


@needs_symlinks
def test_a_name_with_a_colon_means_what_it_does_on_stock(
    both, server, other_server, ca, other_ca, hashed, tmp_path
):
    hashed(other_ca, "certs")
    link = tmp_path / "certs:link"
    link.symlink_to(hashed(ca, "plain"))
    for path in (str(link), hashed(ca, "certs:v2")):
        assert both(lambda session, path=path: trusts(session, other_server.url, verify=path))
        assert not both(lambda session, path=path: trusts(session, server.url, verify=path))


@needs_symlinks
def test_the_options_work_with_such_a_directory(
    server, other_server, ca, other_ca, client_ca, hashed, write, tmp_path
):
    hashed(other_ca, "certs")
    directory, link, unrelated = hashed(ca, "certs:v2"), tmp_path / "link", write(pem(client_ca))
    link.symlink_to(directory)
    for verify, extra in ((link, unrelated), (unrelated, link), (unrelated, directory)):
        with cachedssl.Session(extra_ca=extra) as session:
            assert trusts(session, server.url, verify=verify)
            assert trusts(session, server.url, verify=verify)
            assert not trusts(session, other_server.url, verify=verify)
    assert [seen["connection"] for seen in server.log] == [1, 1, 2, 2, 3, 3]
    with urllib3.PoolManager(ssl_context=cachedssl.get_context(link), retries=False) as manager:
        assert manager.request("GET", server.url).status == 200
        assert outcome(manager.request, "GET", other_server.url) == "SSLError"


@needs_linux
@pytest.mark.parametrize("form", ["file", "directory"])
@pytest.mark.parametrize("trouble", ["deleted", "too deep"])
def test_a_relative_path_that_cannot_be_resolved(
    trouble, form, both, server, other_server, ca, identity, tmp_path, monkeypatch
):
    alice = b"".join(Path(path).read_bytes() for path in identity("alice"))
    monkeypatch.chdir(tmp_path)
    for _ in range(25 if trouble == "too deep" else 1):
        os.mkdir("d" * 200)
        os.chdir("d" * 200)
    os.mkdir("../certs")
    Path("../certs", hashed_name(ca)).write_bytes(pem(ca))
    Path("../alice.pem").write_bytes(alice)
    if trouble == "deleted":
        os.rmdir(os.getcwd())
    verify = "../certs" if form == "directory" else f"../certs/{hashed_name(ca)}"
    arguments = {"verify": verify, "cert": "../alice.pem"}
    assert both(lambda session: session.get(server.url, **arguments).json()["client"]) == "alice"
    assert not both(lambda session: trusts(session, other_server.url, **arguments))


@pytest.mark.parametrize("form", ["file", "directory"])
def test_a_relative_path_under_a_directory_that_is_not_ascii(
    form, both, server, other_server, ca, hashed, monkeypatch
):
    monkeypatch.chdir(Path(hashed(ca, "José/certs")).parent)
    verify = "certs" if form == "directory" else f"certs/{hashed_name(ca)}"
    assert both(lambda session: trusts(session, server.url, verify=verify))
    assert not both(lambda session: trusts(session, other_server.url, verify=verify))
