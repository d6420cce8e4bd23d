"""A file that configure= loads rotates as `verify` does, and is loaded once until it changes."""

import functools
import os
import ssl
import tempfile
from pathlib import Path

import pytest
import trustme
import urllib3

import cachedssl

from .support import der, hashed_name, needs_linux, needs_posix, outcome, pem, trusts


def loading(*args, **kwargs):
    return lambda context: context.load_verify_locations(*args, **kwargs)


@pytest.mark.parametrize("way", ["cached", "shared", "one context each"])
@pytest.mark.parametrize("source", ["str", "Path", "bytes", "SSL_CERT_FILE"])
def test_a_replaced_ca_applies_to_the_next_request(
    source, way, server, other_server, other_ca, client_ca, bundle, write, monkeypatch
):
    kinds = {"str": str, "Path": Path, "bytes": os.fsencode}
    configure = loading(cafile=kinds.get(source, str)(bundle))
    if source == "SSL_CERT_FILE":
        monkeypatch.setenv("SSL_CERT_FILE", bundle)
        configure = ssl.SSLContext.load_default_certs
    if way == "one context each":
        monkeypatch.setattr(urllib3.util.ssl_, "SSLContext", type("Other", (ssl.SSLContext,), {}))
    verify = write(pem(client_ca))
    new = functools.partial(
        cachedssl.Session, configure=configure, share_connections=way == "shared", idle_timeout=60
    )
    with new() as warm, new() as cold:
        assert trusts(warm, server.url, verify=verify)
        assert warm.get(server.url, verify=verify).json()["connection"] == 1
        assert not trusts(warm, other_server.url, verify=verify)
        Path(bundle).write_bytes(pem(other_ca))
        for session in (cold, warm):
            assert not trusts(session, server.url, verify=verify)
            assert trusts(session, other_server.url, verify=verify)


def test_an_unchanged_file_costs_one_load(server, bundle, other_bundle, ca, loads):
    def visit():
        with cachedssl.Session(configure=configure) as session:
            assert trusts(session, server.url, verify=other_bundle)

    configure = loading(bundle)
    visit()
    os.utime(bundle, (1, 1))
    visit()
    assert loads == [other_bundle, bundle]
    Path(bundle).write_bytes(pem(ca) + b"#")
    visit()
    visit()
    assert (loads, cachedssl.cache_info().currsize) == ([other_bundle, bundle] * 2, 1)


@pytest.mark.parametrize("form", ["PEM", "DER"])
def test_data_beside_a_directory_is_cached(form, serve, server, ca, other_ca, hashed, write):
    def configure(context):
        context.load_verify_locations(cadata=pem(ca).decode() if form == "PEM" else der(ca))
        context.load_verify_locations(capath=directory)

    directory = hashed(other_ca)
    verify = write(pem(trustme.CA()))
    with cachedssl.Session(configure=configure) as session:
        assert trusts(session, server.url, verify=verify)
        assert trusts(session, serve(other_ca.issue_cert("localhost")).url, verify=verify)
        assert not trusts(session, serve(trustme.CA().issue_cert("localhost")).url, verify=verify)
    assert (cachedssl.cache_info().misses, cachedssl.report().bypassed) == (1, {})


def test_get_context_and_an_identity_rotate_too(server, bundle, identity):
    def configure(context):
        context.load_cert_chain(cert[0], keyfile=cert[1])

    cert = identity("alice")
    context = cachedssl.get_context(bundle, configure=configure)
    with cachedssl.Session(configure=configure) as session:
        assert session.get(server.url, verify=bundle).json()["client"] == "alice"
        assert cachedssl.get_context(bundle, configure=configure) is context
        for path, source in zip(cert, identity("bob")):
            os.replace(source, path)
        assert session.get(server.url, verify=bundle).json()["client"] == "bob"
    assert cachedssl.get_context(bundle, configure=configure) is not context


def test_a_directory_is_read_ahead_and_watched(server, other_server, ca, client_ca, hashed, write):
    directory, verify = hashed(ca), write(pem(client_ca))
    configure = loading(capath=directory)
    assert len(cachedssl.get_context(verify, configure=configure).get_ca_certs()) == 2
    with cachedssl.Session(configure=configure) as session:
        assert trusts(session, server.url, verify=verify)
        assert not trusts(session, other_server.url, verify=verify)
        Path(directory, hashed_name(ca)).unlink()
        assert not trusts(session, server.url, verify=verify)


def test_data_that_configure_loads_counts_beside_a_directory(
    server, other_server, serve, ca, other_ca, client_ca, hashed, write
):
    def configure(context):
        context.load_verify_locations(capath=directory)
        context.load_verify_locations(cadata=pem(other_ca).decode())

    directory, verify = hashed(ca), write(pem(client_ca))
    stranger = serve(trustme.CA().issue_cert("localhost"))
    with cachedssl.Session(configure=configure) as session:
        servers = server, other_server, stranger
        assert [trusts(session, each.url, verify=verify) for each in servers] == [True, True, False]
    assert cachedssl.cache_info().currsize == 1


def test_the_system_store_is_found_anew_when_its_variable_changes(
    server, bundle, other_bundle, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    with cachedssl.Session(configure=ssl.SSLContext.load_default_certs) as session:
        assert trusts(session, server.url, verify=other_bundle)
        monkeypatch.setenv("SSL_CERT_FILE", other_bundle)
        assert not trusts(session, server.url, verify=other_bundle)


def test_an_optional_file_that_appears_is_loaded(server, other_bundle, ca, tmp_path):
    path = tmp_path / "optional.pem"
    with cachedssl.Session(configure=lambda c: outcome(c.load_verify_locations, path)) as session:
        assert not trusts(session, server.url, verify=other_bundle)
        path.write_bytes(pem(ca))
        assert trusts(session, server.url, verify=other_bundle)


@pytest.mark.parametrize("kind", ["directory", pytest.param("descriptor", marks=needs_linux)])
def test_a_temporary_file_is_no_change(kind, server, other_server, ca, client_ca, write):
    def configure(context):
        calls.append(None)
        with tempfile.TemporaryDirectory() as directory, open(f"{directory}/ca", "wb") as file:
            file.write(pem(ca))
            file.flush()
            path = file.name if kind == "directory" else f"/dev/fd/{file.fileno()}"
            context.load_verify_locations(path)

    calls, verify = [], write(pem(client_ca))
    with cachedssl.Session(configure=configure) as session:
        assert [session.get(server.url, verify=verify).json()["connection"] for _ in "ab"] == [1, 1]
        assert not trusts(session, other_server.url, verify=verify)
    assert len(calls) == 1


def test_an_unshareable_configure_with_a_temporary_file_is_called_once_for_a_connection(
    server, other_server, bundle, client_ca, write
):
    def configure(context):
        calls.append(write(pem(client_ca)))
        context.load_verify_locations(calls[-1])
        os.remove(calls[-1])
        ssl.SSLContext.load_verify_locations(context, bundle)

    calls, verify = [], write(pem(client_ca))
    for each in (server, other_server) * 2:
        with cachedssl.Session(configure=configure) as session:
            assert trusts(session, each.url, verify=verify) is (each is server)
    assert len(calls) == 1 + 4


def test_a_load_through_the_class_is_not_kept(server, bundle, other_bundle, other_ca):
    def is_trusted():
        with cachedssl.Session(configure=configure) as session:
            return trusts(session, server.url, verify=other_bundle)

    configure = functools.partial(ssl.SSLContext.load_verify_locations, cafile=bundle)
    assert is_trusted()
    Path(bundle).write_bytes(pem(other_ca))
    assert not is_trusted()
    assert "cachedssl cannot see" in str(cachedssl.report())


@needs_posix
def test_a_file_swapped_and_restored_while_configure_loads_it_poisons_nothing(
    server, other_server, ca, other_ca, client_ca, bundle, write, loads
):
    def swap(source, data):
        if source == bundle and loads.count(bundle) == 1:
            Path(bundle).write_bytes(data)

    loads.before = functools.partial(swap, data=pem(other_ca))
    loads.after = functools.partial(swap, data=pem(ca))
    with cachedssl.Session(configure=loading(bundle)) as session:
        assert not trusts(session, other_server.url, verify=write(pem(client_ca)))
        assert trusts(session, server.url, verify=write(pem(client_ca)))
