"""Files that change under a live Session."""

import errno
import itertools
import os
import shutil
import ssl
import sys
import threading
import time
import types
import weakref
from pathlib import Path

import pytest
import requests
import trustme
import urllib3

import cachedssl
from cachedssl._tls import cache as _cache
from cachedssl._tls import files as _files

from .support import (
    collect_garbage,
    der,
    encrypted_key,
    eventually,
    mounted,
    move,
    needs_posix,
    needs_symlinks,
    outcome,
    pem,
    point,
    rename,
    together,
    trusts,
    unverified,
)


def rewrite(path, data):
    Path(path).write_bytes(data)


def kubernetes(path, data):
    """path -> ..data/name, and ..data is swapped to a new directory."""
    path = Path(path)
    link = path.with_name(f"..data-{path.name}")
    old = link.exists() and link.resolve()
    new = path.with_name(f"..{time.monotonic_ns()}")
    new.mkdir()
    (new / path.name).write_bytes(data)
    point(link, new)
    if old:
        shutil.rmtree(old)
    else:
        point(path, link / path.name)


@pytest.fixture(params=[rewrite, rename, pytest.param(kubernetes, marks=needs_symlinks)])
def replace(request):
    return request.param


@pytest.fixture
def patient(monkeypatch):
    """A retry window so long that a slow machine cannot miss it."""
    monkeypatch.setattr(_cache, "_RETRY_SECONDS", 20)


def later(action, *args):
    timer = threading.Timer(0.05, action, args)
    timer.start()
    return timer


def test_a_new_bundle_applies_to_the_next_request(
    replace, session, server, other_server, ca, other_ca, bundle
):
    for authority in (ca, other_ca, ca, other_ca):
        replace(bundle, pem(authority))
        assert trusts(session, server.url, verify=bundle) is (authority is ca)
        assert trusts(session, other_server.url, verify=bundle) is (authority is other_ca)


def test_a_new_identity_applies_to_the_next_request(replace, session, server, bundle, identity):
    cert = identity("nobody")
    for name in ("alice", "bob", "carol"):
        for path, source in zip(cert, identity(name)):
            replace(path, Path(source).read_bytes())
        assert session.get(server.url, verify=bundle, cert=cert).json()["client"] == name
    assert eventually(lambda: len(server.open) == 1)


def test_a_connection_from_before_install_does_not_outlive_a_rotation(server, bundle, other_ca):
    with requests.Session() as session:
        assert trusts(session, server.url, verify=bundle)
        cachedssl.install()
        rename(bundle, pem(other_ca))
        assert not trusts(session, server.url, verify=bundle)


def test_touch_costs_no_load_and_no_connection(session, server, bundle, loads):
    session.get(server.url, verify=bundle)
    os.utime(bundle, (1, 1))
    assert session.get(server.url, verify=bundle).json()["connection"] == 1
    assert loads == [bundle]


def test_a_change_that_timestamps_hide_is_found(session, server, bundle, other_ca, monkeypatch):
    monkeypatch.setattr(_files, "_signature", lambda status: (0,))
    time.sleep(0.05)
    assert trusts(session, server.url, verify=bundle)
    rewrite(bundle, pem(other_ca))
    time.sleep(1)
    assert not trusts(session, server.url, verify=bundle)


def test_a_download_in_flight_finishes(session, server, bundle, other_ca):
    download = session.get(f"{server.url}/halves", verify=bundle, stream=True)
    rename(bundle, pem(other_ca))
    assert not trusts(session, server.url, verify=bundle)
    server.gate.set()
    assert download.content == b"firstlater"
    assert eventually(lambda: not server.open)


@pytest.mark.parametrize(
    "damage", [os.remove, lambda path: os.truncate(path, 0), lambda path: os.truncate(path, 99)]
)
def test_a_rewrite_under_way_is_waited_for(
    damage, patient, session, server, bundle, other_server, other_ca
):
    assert trusts(session, server.url, verify=bundle)
    damage(bundle)
    writer = later(rewrite, bundle, pem(other_ca))
    assert trusts(session, other_server.url, verify=bundle)
    assert not trusts(session, server.url, verify=bundle)
    writer.join()


def test_a_file_that_stays_broken_raises_and_old_trust_is_not_served(session, server, bundle, ca):
    assert trusts(session, server.url, verify=bundle)
    os.truncate(bundle, 99)
    for _ in range(2):
        with pytest.raises(requests.exceptions.SSLError, match=r"bundle\.pem.*truncated"):
            session.get(server.url, verify=bundle)
    os.remove(bundle)
    with pytest.raises(OSError, match="Could not find"):
        session.get(server.url, verify=bundle)
    assert len(server.log) == 1
    rewrite(bundle, pem(ca))
    assert trusts(session, server.url, verify=bundle)


def test_a_file_that_was_never_good_is_not_retried(patient, session, server, write, loads):
    path = write(b"nonsense")
    assert not trusts(session, server.url, verify=path)
    assert loads == [path]


@pytest.mark.parametrize("way", ["adapter", "shared", "install", "ClientCert", "stock"])
@pytest.mark.parametrize("first", ["key", "certificate", "an RSA key", "half a key"])
def test_an_open_connection_serves_while_its_pair_is_half_renewed(
    first, way, server, serve, bundle, identity, client_ca
):
    def client(url=server.url):
        return session.get(url, verify=bundle, cert=cert).json()["client"]

    cert = paths = identity("alice")
    key_type = trustme.KeyType.RSA if "RSA" in first else trustme.KeyType.ECDSA
    bob = client_ca.issue_cert("bob", key_type=key_type)
    steps = [(paths[1], bob.private_key_pem.bytes()), (paths[0], bob.cert_chain_pems[0].bytes())]
    if first == "certificate":
        steps.reverse()
    if first == "half a key":
        steps.insert(0, (paths[1], steps[0][1][:99]))
    if way == "ClientCert":
        cert = cachedssl.ClientCert(*paths)
    if way == "install":
        cachedssl.install()
    sharing = {"share_connections": way == "shared", "idle_timeout": 60}
    session = requests.Session() if way in ("install", "stock") else cachedssl.Session(**sharing)
    with session:
        assert client() == "alice"
        for step in steps[:-1]:
            rename(*step)
            assert [client(), client()] == ["alice"] * 2
        if way != "stock":  # That leaves a socket to the garbage collector.
            with pytest.raises(requests.exceptions.SSLError, match="does not match"):
                client(serve().url)
        assert (client(), server.log[-1]["connection"]) == ("alice", 1)
        rename(*steps[-1])
        assert client() == ("alice" if way == "stock" else "bob")


def test_no_thread_loses_its_connection_to_a_half_renewed_pair(server, bundle, identity):
    def clients(path):
        def get(_):
            return session.get(f"{server.url}/{path}", verify=bundle, cert=cert).json()["client"]

        return set(together(4, get))

    cert, (new_cert, new_key) = identity("alice"), identity("bob")
    server.barrier = threading.Barrier(4)
    with cachedssl.Session() as session:
        assert clients("together") == {"alice"}
        move(new_key, cert[1])
        assert clients("together") == clients("together") == {"alice"}
        move(new_cert, cert[0])
        assert clients("together") == {"bob"}
    assert len({seen["connection"] for seen in server.log}) == 8


def test_a_half_renewed_pair_lends_nothing_else(server, bundle, other_ca, client_ca, write):
    def client(password):
        cert = cachedssl.ClientCert(*paths, password=password)
        return outcome(lambda: session.get(server.url, verify=bundle, cert=cert).json()["client"])

    alice, bob = client_ca.issue_cert("alice"), client_ca.issue_cert("bob")
    paths = write(alice.cert_chain_pems[0].bytes()), write(encrypted_key(alice))
    with cachedssl.Session() as session:
        assert client("sesame") == "alice"
        rename(paths[1], encrypted_key(bob))
        assert (client("barley"), client("sesame")) == ("SSLError", "alice")
        rename(bundle, pem(other_ca))
        assert client("sesame") == "SSLError"


def test_a_new_connection_waits_for_the_other_half(patient, server, bundle, identity):
    def client():
        with cachedssl.Session() as session:
            return session.get(server.url, verify=bundle, cert=cert).json()["client"]

    cert, (new_cert, new_key) = identity("alice"), identity("bob")
    assert client() == "alice"
    os.replace(new_cert, cert[0])
    writer = later(move, new_key, cert[1])
    assert (client(), cachedssl.cache_info().currsize) == ("bob", 1)
    writer.join()


@pytest.mark.parametrize("way", ["verify", "configure"])
def test_threads_that_wait_for_a_broken_file_share_one_attempt(
    way, server, bundle, other_bundle, ca, loads, monkeypatch
):
    def visit(_):
        with cachedssl.Session(configure=configure) as session:
            return trusts(session, server.url, verify=other_bundle if configure else bundle)

    def count_waiters(key, load):
        waiting.append(key)
        return single_flight(key, load)

    configure = (lambda context: context.load_verify_locations(bundle)) if way != "verify" else None
    waiting, single_flight = [], _cache.single_flight
    monkeypatch.setattr(_cache, "_RETRY_SECONDS", 0)
    monkeypatch.setattr(_cache, "single_flight", count_waiters)
    os.truncate(bundle, 99)
    loads.before = lambda source: eventually(lambda: len(waiting) >= 16)
    assert together(16, visit) == [False] * 16
    assert loads.count(bundle) == 1
    assert not visit(0)
    assert loads.count(bundle) == 2  # A later request tries for itself.
    rewrite(bundle, pem(ca))
    assert visit(0)


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 99)])
def test_a_file_that_stays_broken_is_waited_for_only_once(
    damage, session, server, bundle, monkeypatch
):
    assert trusts(session, server.url, verify=bundle)
    damage(bundle)
    first = outcome(session.get, server.url, verify=bundle)
    monkeypatch.setattr(_cache.Patience, "pause", lambda self: pytest.fail("It waited again."))
    assert outcome(session.get, server.url, verify=bundle) == first
    assert first in ("OSError", "SSLError")


def test_a_rotation_replaces_each_identitys_context_without_a_look_at_the_others(
    bundle, other_ca, identity, monkeypatch
):
    def calls_for_each(count):
        cache, path = cachedssl.ContextCache(200), f"{bundle}.{count}"
        rewrite(path, Path(bundle).read_bytes())
        for cert in certs[:count]:
            cachedssl.get_context(path, cert, cache=cache)
        size = cache.cache_info().currsize
        rename(path, pem(other_ca))
        calls = itertools.count()
        sys.setprofile(lambda *event: next(calls))
        try:
            contexts = [cachedssl.get_context(path, cert, cache=cache) for cert in certs[:count]]
        finally:
            sys.setprofile(None)
        assert all(each.get_ca_certs(binary_form=True) == [der(other_ca)] for each in contexts)
        assert cache.cache_info().currsize == size
        return next(calls) / count

    monkeypatch.setattr(_files, "_TICK_SECONDS", 0)
    monkeypatch.setattr(_files, "_RECHECK_SECONDS", 600)
    certs = [identity(f"tenant{number}") for number in range(80)]
    few, many = calls_for_each(8), calls_for_each(80)
    assert many < 1.1 * few  # Calls of functions, for each identity.


@pytest.mark.parametrize("swap", [rewrite, rename, pytest.param("symlink", marks=needs_symlinks)])
def test_a_file_swapped_and_restored_during_its_load_poisons_nothing(
    swap, session, server, other_server, ca, other_ca, bundle, other_bundle, loads, tmp_path
):
    path = bundle
    if swap == "symlink":
        path = tmp_path / "link"
        point(path, bundle)
        away, back = (lambda: point(path, other_bundle)), (lambda: point(path, bundle))
    else:
        away, back = (lambda: swap(path, pem(other_ca))), (lambda: swap(path, pem(ca)))
    loads.before = lambda source: len(loads) == 1 and away()
    loads.after = lambda source: len(loads) == 1 and back()
    assert not trusts(session, other_server.url, verify=path)
    assert trusts(session, server.url, verify=path)


def test_a_file_that_never_holds_still_is_used_but_not_cached(session, server, bundle, ca, loads):
    loads.after = lambda source: rename(bundle, pem(ca) + b"#" * len(loads))
    assert trusts(session, server.url, verify=bundle)
    assert cachedssl.cache_info().currsize == 0


@pytest.mark.parametrize("block", [False, True])
def test_no_request_fails_while_the_bundle_keeps_rotating(block, server, bundle, ca):
    versions = itertools.count()

    def work(number):
        for _ in range(15):
            if number == 0:
                rename(bundle, pem(ca) + b"#" * next(versions))
            assert trusts(session, server.url, verify=bundle)

    with mounted(cachedssl.CachedSSLAdapter(pool_maxsize=3, pool_block=block)) as session:
        together(8, work)
    assert cachedssl.cache_info().currsize == 1


def test_a_look_up_that_a_rotation_overtakes_leaves_no_context_behind(
    session, server, bundle, other_ca, monkeypatch
):
    def another_thread_sees_a_rotation(settings, files):
        rename(bundle, pem(other_ca))
        _files.snapshot(bundle)

    old = cachedssl.get_context(bundle)
    assert trusts(session, server.url, verify=bundle)
    count = cachedssl.cache_info().currsize
    with monkeypatch.context() as patch:
        patch.setattr(_cache, "require_readable", another_thread_sees_a_rotation)
        with cachedssl.Session() as overtaken:
            assert trusts(overtaken, server.url, verify=bundle)
    assert not trusts(session, server.url, verify=bundle)
    assert cachedssl.cache_info().currsize == count
    assert cachedssl.get_context(bundle) is not old


@needs_posix
def test_a_rewrite_that_restores_size_and_mtime_is_seen_at_once(
    session, server, ca, other_ca, write
):
    path = write(pem(ca).ljust(2000))
    before = os.stat(path)
    time.sleep(0.05)
    assert trusts(session, server.url, verify=path)
    rewrite(path, pem(other_ca).ljust(2000))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not trusts(session, server.url, verify=path)


def test_a_swap_within_one_tick_of_the_file_clock_poisons_nothing(
    session, server, other_server, ca, other_ca, write, loads, monkeypatch
):
    """On this file system, every write in the 0.3 s after the first leaves the same times."""
    path = write(pem(ca).ljust(2000))
    written = os.stat(path).st_ctime
    monkeypatch.setattr(_files, "_TICK_SECONDS", 0.5)
    monkeypatch.setattr(_files, "_signature", lambda s: (s.st_ino, s.st_ctime > written + 0.3))
    loads.before = lambda source: len(loads) == 1 and rewrite(path, pem(other_ca).ljust(2000))
    loads.after = lambda source: len(loads) == 1 and rewrite(path, pem(ca).ljust(2000))
    cachedssl.get_context(path)
    assert not trusts(session, other_server.url, verify=path)
    assert trusts(session, server.url, verify=path)


@pytest.mark.parametrize("shares", [False, True])
def test_rotation_keeps_only_contexts_that_some_path_still_holds(
    shares, server, bundle, ca, write, loads
):
    contexts, unchanged = weakref.WeakSet(), write(pem(ca))
    with cachedssl.Session(configure=contexts.add, share_connections=shares) as session:
        assert trusts(session, server.url, verify=unchanged)
        for number in range(20):
            rename(bundle, pem(ca) + b"#" * number)
            assert trusts(session, server.url, verify=bundle)
        collect_garbage()
        assert len(contexts) == 2
        server.hang_up()
        assert eventually(lambda: not server.open)
        assert trusts(session, server.url, verify=unchanged)
    assert (len(loads), cachedssl.cache_info().currsize) == (20, 2)


@needs_symlinks
def test_an_inner_symlink_swapped_and_restored_during_the_load_poisons_nothing(
    session, server, other_server, ca, other_ca, write, loads, tmp_path
):
    write(pem(ca), "old/ca.crt")
    write(pem(other_ca), "new/ca.crt")
    inner, path = tmp_path / "..data", tmp_path / "ca.crt"
    point(inner, "old")
    point(path, "..data/ca.crt")
    loads.before = lambda source: point(inner, "new")
    loads.after = lambda source: point(inner, "old")
    assert not trusts(session, other_server.url, verify=path)
    assert trusts(session, server.url, verify=path)
    assert len(loads) == 1


def test_a_connection_is_lent_for_what_it_loaded_and_not_for_what_was_asked(
    sharer, other_server, bundle, ca, other_ca
):
    def restore(handler):
        rename(bundle, pem(ca))
        cachedssl.get_context(bundle)
        handler.reply()

    adapter = sharer.get_adapter("https://")
    adapter.add_headers = lambda *args, **kwargs: rename(bundle, pem(other_ca))
    other_server.script = [restore]
    assert trusts(sharer, other_server.url)
    del adapter.add_headers
    assert not trusts(sharer, other_server.url)


def test_an_uncached_connection_is_not_reused_if_its_file_changed_as_it_connected(
    session, other_server, bundle, ca, other_ca, loads, monkeypatch
):
    monkeypatch.setattr(urllib3.util.ssl_, "SSLContext", type("Other", (ssl.SSLContext,), {}))
    loads.before = lambda source: len(loads) == 1 and rename(bundle, pem(other_ca))
    assert trusts(session, other_server.url, verify=bundle)
    rename(bundle, pem(ca))
    assert not trusts(session, other_server.url, verify=bundle)


@pytest.mark.parametrize("method", ["load_verify_locations", "load_cert_chain"])
def test_a_sharing_violation_is_waited_out(
    method, server, other_server, bundle, identity, monkeypatch
):
    """That is how OpenSSL fails on Windows while another process replaces the file."""
    monkeypatch.setattr("cachedssl._tls.cache._RETRY_SECONDS", 30)
    monkeypatch.setattr(_cache, "require_unpatched", lambda context_class: None)
    arguments = {"verify": bundle, "cert": identity("alice")}
    load, failures = getattr(ssl.SSLContext, method), []

    def busy_once(*args, **kwargs):
        if not failures:
            failures.append(method)
            raise PermissionError(errno.EACCES, "Permission denied")
        return load(*args, **kwargs)

    cachedssl.get_context(**arguments)
    monkeypatch.setattr(ssl.SSLContext, method, busy_once)
    with cachedssl.Session(configure=lambda context: None) as session:
        assert trusts(session, server.url, **arguments)
        assert not trusts(session, other_server.url, **arguments)
    assert failures == [method]


def test_a_file_whose_fstat_has_another_ctime_is_current(session, server, bundle, monkeypatch):
    """As on Windows from Python 3.12, for a file that was ever renamed."""
    fstat, hashes = os.fstat, []

    def shifted(descriptor):
        status = fstat(descriptor)
        fields = {name: getattr(status, name) for name in dir(status) if name.startswith("st_")}
        return types.SimpleNamespace(**{**fields, "st_ctime_ns": status.st_ctime_ns - 10**9})

    monkeypatch.setattr("cachedssl._tls.files._RECHECK_SECONDS", 600)
    monkeypatch.setattr(_files.real_os, "fstat", shifted)
    for _ in range(2):  # The first look may come before the file has settled.
        session.get(server.url, verify=bundle)
    monkeypatch.setattr(_files.real_os, "fstat", lambda number: hashes.append(1) or shifted(number))
    for _ in range(3):
        session.get(server.url, verify=bundle)
    assert hashes == []


@pytest.fixture
def hashes(monkeypatch):
    """The size of each thing that is hashed, with every request past the once-a-second mark."""
    sizes, digest_of = [], _files.digest_of
    monkeypatch.setattr(_files, "_RECHECK_SECONDS", 0)
    monkeypatch.setattr(_files, "_TICK_SECONDS", 0)
    monkeypatch.setattr(_files, "digest_of", lambda d: sizes.append(len(d)) or digest_of(d))
    return sizes


def test_a_large_bundle_is_compared_with_a_copy_and_a_hidden_change_is_found(
    hashes, session, server, ca, other_ca, write, monkeypatch
):
    monkeypatch.setattr(_files, "_signature", lambda status: (0,))
    path = write(pem(ca).ljust(20_000))
    assert all(trusts(session, server.url, verify=path) for _ in range(2))
    hashes.clear()
    assert trusts(session, server.url, verify=path)
    assert hashes == []
    rewrite(path, pem(other_ca).ljust(20_000))
    assert not trusts(session, server.url, verify=path)


def test_copies_are_few_small_one_for_each_content_and_never_of_a_key(hashes, ca, leaf, write):
    def copies_after(*contents):
        for path in map(write, contents):
            assert _files.snapshot(path).is_current()
        return list(_files._copies.values())

    key, large = leaf.private_key_pem.bytes(), pem(ca).ljust(20_000, b"\n")
    keys = large + key, large + b"  " + key, key.ljust(20_000), key[30:].ljust(20_000)
    assert copies_after(*keys, pem(ca), pem(ca).ljust(1024 * 1024)) == []
    assert copies_after(large, large) == [large]
    assert len(copies_after(*(large + b"#" * n for n in range(20)))) == 16


@needs_posix
@unverified
def test_an_open_unverified_connection_does_not_watch_the_system_store(
    hashes, session, server, identity, write, ca, monkeypatch
):
    store = pem(ca).ljust(5000)
    monkeypatch.setenv("SSL_CERT_FILE", write(store))
    monkeypatch.setenv("SSL_CERT_DIR", "")
    alice = identity("alice")
    assert session.get(server.url, verify=False, cert=alice).json()["client"] == "alice"
    assert len(store) in hashes
    hashes.clear()
    assert session.get(server.url, verify=False, cert=alice).json()["connection"] == 1
    assert len(store) not in hashes
    assert not trusts(session, server.url, cert=alice)
