"""A cached context holds just what its key says, whatever changes during the load."""

import contextlib
import functools
import http.client
import io
import json
import os
import ssl
import sys
import time
from pathlib import Path

import pytest
import requests
import urllib3

import cachedssl
from cachedssl._tls import files as _files
from cachedssl._tls.trust_store import TrustStore

from .clients import HTTPClient, is_success, patch_loaders, verdict
from .support import (
    block,
    by_hand,
    crl_pem,
    hashed_name,
    needs_posix,
    needs_symlinks,
    once,
    pem,
    point,
    rename,
    trusts,
    unverified,
)


def before_the_load(monkeypatch, action):
    """Once the cache key is made."""
    once(monkeypatch, _files.Snapshot, "wait_until_settled", after=action)


def test_a_directory_that_a_wrapper_adds_during_the_load_is_not_kept(
    session, server, other_server, bundle, other_ca, hashed, monkeypatch
):
    def add_a_directory(context, *args, **kwargs):
        load(context, *args, **kwargs)
        load(context, capath=directory)

    def wrap():
        patch.setattr(ssl.SSLContext, "load_verify_locations", add_a_directory)

    load, directory = ssl.SSLContext.load_verify_locations, hashed(other_ca)
    with monkeypatch.context() as patch:
        before_the_load(monkeypatch, wrap)
        assert trusts(session, server.url, verify=bundle)
    assert not trusts(session, other_server.url, verify=bundle)


def test_a_crl_that_a_wrapper_adds_is_not_kept(server, ca, bundle, write, monkeypatch):
    def check_crl(context):
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT

    def is_trusted():
        with cachedssl.Session(configure=check_crl) as session:
            return trusts(session, server.url, verify=bundle)

    paths = [bundle, write(crl_pem(ca))]
    patch_loaders(monkeypatch, paths)
    assert is_trusted()
    paths.pop()
    assert not is_trusted()  # With no CRL, nobody passes the check.


def test_a_ca_that_a_wrapper_loads_in_place_of_a_broken_one_is_not_kept(
    server, bundle, write, monkeypatch
):
    broken, paths = write(block("CERTIFICATE", b"\x30\x03\x02\x01\x00")), [bundle]
    patch_loaders(monkeypatch, paths)
    cachedssl.install()
    assert trusts(requests, server.url, verify=broken)
    paths.clear()
    assert not trusts(requests, server.url, verify=broken)


@needs_posix
@pytest.mark.parametrize("client", ["urllib3", "http.client"])
def test_a_system_directory_that_is_named_during_the_load_is_not_kept(
    client, other_server, bundle, other_ca, hashed, tmp_path, monkeypatch
):
    def is_trusted():
        if client == "http.client":
            return is_success(verdict(HTTPClient(other_server).get))
        with urllib3.PoolManager(ca_certs=None) as manager:
            return by_hand(manager.connection_from_url(other_server.url)) != "refused"

    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "none"))
    cachedssl.install(other_clients=True)
    before_the_load(monkeypatch, lambda: monkeypatch.setenv("SSL_CERT_DIR", hashed(other_ca)))
    is_trusted()  # Either verdict is right while the variable changes.
    assert is_trusted()
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "none"))
    assert not is_trusted()


@needs_posix
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="needs http.client's cert_file")
@pytest.mark.filterwarnings("ignore:key_file, cert_file and check_hostname are deprecated")
def test_a_client_does_not_send_an_identity_that_was_swapped_in_during_its_look_up(
    server, bundle, client_ca, write, monkeypatch
):
    def swap(name):
        rename(path, issued[name].private_key_and_cert_chain_pem.bytes())

    issued, path = {name: client_ca.issue_cert(name) for name in ("alice", "bob")}, write(b"")
    swap("alice")
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    monkeypatch.setenv("SSL_CERT_DIR", "")
    cachedssl.install(other_clients=True)
    once(monkeypatch, cachedssl.ContextCache, "_get", lambda: swap("bob"), lambda: swap("alice"))
    connection = http.client.HTTPSConnection("localhost", server.port, cert_file=path)
    with contextlib.closing(connection):
        connection.request("GET", "/")
        assert json.load(connection.getresponse())["client"] == "alice"


@needs_posix
@pytest.mark.parametrize("directory", ["", "none"])
@pytest.mark.parametrize("content", ["a CA", "text", "no file"])
def test_a_client_that_leaves_the_cache_keeps_just_its_cas(
    content, directory, server, bundle, tmp_path, monkeypatch
):
    if content == "text":
        Path(bundle).write_text("text")
    elif content == "no file":
        os.remove(bundle)
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    monkeypatch.setenv("SSL_CERT_DIR", directory and str(tmp_path / directory))
    cachedssl.install(other_clients=True)
    client = HTTPClient(server)
    assert cachedssl.cache_info().currsize == 1
    client.context.set_ciphers("DEFAULT")
    assert is_success(verdict(client.get)) == (content == "a CA")


@needs_posix
@unverified
def test_a_system_store_that_is_no_file_is_left_to_stock(both, server, identity, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)
    alice = identity("alice")
    assert both(lambda s: s.get(server.url, verify=False, cert=alice).json()["client"]) == "alice"
    assert not both(lambda session: trusts(session, server.url, cert=alice))


@needs_posix
def test_a_uri_as_the_system_directory_is_not_cached(server, bundle, monkeypatch):
    """OpenSSL 3 would read it during handshakes, and we cannot watch it."""
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    monkeypatch.setenv("SSL_CERT_DIR", "file:certs")
    with cachedssl.install(), urllib3.PoolManager(ca_certs=None) as manager:
        assert by_hand(manager.connection_from_url(server.url)) is None
    assert cachedssl.cache_info().currsize == 0


@needs_posix
@pytest.mark.parametrize("has_extra_ca", [False, True])
def test_a_colon_in_verify_names_a_list_of_directories_as_on_stock(
    has_extra_ca, server, other_server, ca, other_ca, client_ca, hashed, tmp_path, monkeypatch
):
    def is_trusted(each):
        with cachedssl.Session(extra_ca=pem(client_ca) if has_extra_ca else None) as session:
            return trusts(session, each.url, verify="a:b")

    monkeypatch.chdir(tmp_path)
    hashed(other_ca, "a:b")
    entry = Path(hashed(ca, "a"), hashed_name(ca))
    assert (is_trusted(server), is_trusted(other_server)) == (True, False)
    entry.unlink()
    assert not is_trusted(server)


@needs_symlinks
def test_a_link_that_is_swapped_while_it_is_hashed_does_not_lend_its_signature(
    session, other_server, bundle, other_bundle, tmp_path, monkeypatch
):
    link = tmp_path / "link.pem"
    point(link, bundle)
    time.sleep(0.05)
    cachedssl.get_context(other_bundle)
    monkeypatch.setattr(_files, "_RECHECK_SECONDS", 600)
    away, back = (functools.partial(point, link, path) for path in (other_bundle, bundle))
    once(monkeypatch, _files, "read_file", before=away, after=back)
    assert not trusts(session, other_server.url, verify=link)


def test_a_write_within_one_tick_of_the_last_applies_to_the_next_request(
    session, server, bundle, other_ca, monkeypatch
):
    """On this file system the tick does not end, so the times never change."""
    monkeypatch.setattr(_files, "_signature", lambda status: (0,))
    monkeypatch.setattr(_files.Snapshot, "wait_until_settled", lambda self: None)
    for name in ("_TICK_SECONDS", "_RECHECK_SECONDS"):
        monkeypatch.setattr(_files, name, 600)
    assert all(trusts(session, server.url, verify=bundle) for _ in range(2))
    Path(bundle).write_bytes(pem(other_ca))
    assert not trusts(session, server.url, verify=bundle)


@needs_symlinks
@pytest.mark.parametrize("folder", ["plain", "10:00"])
def test_openssl_is_given_a_name_that_no_link_can_change(
    folder, session, server, other_server, ca, other_ca, write, tmp_path, monkeypatch
):
    write(pem(ca), f"{folder}/old/ca.crt")
    write(pem(other_ca), f"{folder}/new/ca.crt")
    link = tmp_path / folder / "..data"
    point(link, "old")
    away, back = (functools.partial(point, link, name) for name in ("new", "old"))
    once(monkeypatch, TrustStore, "try_load", before=away, after=back)
    assert not trusts(session, other_server.url, verify=link / "ca.crt")
    assert trusts(session, server.url, verify=link / "ca.crt")


@pytest.mark.parametrize(
    ("owner", "name", "is_known"),
    [(os, "stat", True), (io, "FileIO", True), (_files.real_os, "fstat", False)],
)
def test_a_deadline_that_falls_in_a_look_at_a_file_is_not_swallowed(
    is_known, owner, name, bundle, monkeypatch
):
    def deadline():
        raise TimeoutError("deadline")

    monkeypatch.setattr(_files, "_TICK_SECONDS", 0)
    monkeypatch.setattr(_files, "_RECHECK_SECONDS", 0)
    if is_known:
        _files.snapshot(bundle)
    once(monkeypatch, owner, name, before=deadline)
    with pytest.raises(TimeoutError, match="deadline"):
        _files.snapshot(bundle)
