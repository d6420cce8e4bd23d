"""A CA directory gives the verdicts of plain requests, and no shared context looks anything up."""

import os
import shutil
import socket
import ssl
import time
import types
from pathlib import Path

import pytest
import requests
import trustme
import urllib3
from cryptography import x509

import cachedssl
from cachedssl._formats.der import entry_stem
from cachedssl._tls import files as _files
from cachedssl._tls.cache import default_cache

from .clients import is_success, urlopen, verdict
from .support import (
    crl_pem,
    der,
    hashed_name,
    needs_posix,
    needs_symlinks,
    outcome,
    pem,
    reissue,
    run_python,
    tls_1_2,
    trusted_pem,
    trusts,
    unverified,
)

# On Debian 11 and 12, a request trusts this file beside a directory.
DEFAULT_CA_CERTS = urllib3.HTTPSConnectionPool("localhost").ca_certs


BROKEN = b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"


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
    for entry, data, is_trusted in [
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
                is_trusted
            ] * 2


def test_subjects_are_hashed_as_openssl_does():
    entries = list(Path("/etc/ssl/certs").glob("????????.[0-9]"))
    if not entries:
        pytest.skip("needs a hashed system directory")
    for entry in entries:
        assert entry_stem(ssl.PEM_cert_to_DER_cert(entry.read_text().strip())) == entry.name[:-1]


def with_urllib3(url, ca_certs=None, **arguments):
    """Debian's urllib3 has a default for `ca_certs`, which None turns off."""
    with urllib3.PoolManager(retries=False, ca_certs=ca_certs, **arguments) as manager:
        return outcome(manager.request, "GET", url) != "SSLError"


def load_default_certs(context):
    context.load_default_certs()


def with_session(url, verify, **options):
    with cachedssl.Session(**options) as session:
        return trusts(session, url, verify=verify)


@pytest.fixture
def store(write, client_ca, tmp_path, monkeypatch):
    """The system store: a file with an unrelated CA, and an empty directory."""
    (tmp_path / "certs").mkdir()
    store = types.SimpleNamespace(file=write(pem(client_ca)), directory=str(tmp_path / "certs"))
    monkeypatch.setenv("SSL_CERT_FILE", store.file)
    monkeypatch.setenv("SSL_CERT_DIR", store.directory)
    return store


# Each says whether a new connection trusts the URL, given the store's file and directory.
PLAIN_WAYS = {
    "verify": lambda url, store: trusts(requests, url, verify=store.directory),
    "ca_cert_dir": lambda url, store: with_urllib3(url, ca_cert_dir=store.directory),
    "ca_certs too": lambda url, store: with_urllib3(
        url, ca_certs=store.file, ca_cert_dir=store.directory
    ),
    "urllib3's default": lambda url, store: with_urllib3(url),
    "urlopen": lambda url, store: is_success(verdict(lambda: urlopen(url))),
}
OUR_WAYS = {
    "extra_ca": lambda url, store: with_session(url, store.file, extra_ca=store.directory),
    "configure": lambda url, store: with_session(url, store.file, configure=load_default_certs),
    "get_context": lambda url, store: with_urllib3(
        url, ssl_context=cachedssl.get_context(store.directory)
    ),
}
WAYS = {**PLAIN_WAYS, **OUR_WAYS}


@pytest.mark.parametrize("way", WAYS)
def test_a_second_ca_in_an_entry_is_not_trusted_after_the_first_was(
    way, store, server, other_server, ca, other_ca, write
):
    write(pem(ca) + pem(other_ca), f"certs/{hashed_name(ca)}")
    cachedssl.install(other_clients=True)
    results = [WAYS[way](each.url, store) for each in (server, other_server) * 2]
    assert results == [True, False] * 2


def test_get_context_has_no_look_up_even_for_such_a_directory(
    server, other_server, ca, other_ca, write
):
    entry = write(pem(ca) + pem(other_ca), f"certs/{hashed_name(ca)}")
    context = cachedssl.get_context(os.path.dirname(entry))
    assert with_urllib3(server.url, ssl_context=context)
    assert not with_urllib3(other_server.url, ssl_context=context)


@pytest.mark.parametrize(
    "layout",
    [
        "namesakes",
        "namesake in the file",
        "a gap",
        "a chain",
        "old hashes",
        "DER",
        "rejected",
        "two",
        "a broken block first",
        "a broken block after",
        "a BOM",
        "a null byte",
        "text around it",
        "trust settings under the plain label",
    ],
)
@pytest.mark.parametrize("way", PLAIN_WAYS)
def test_the_verdicts_are_those_of_openssls_own_look_up(
    way, layout, store, serve, server, other_server, ca, other_ca, write, monkeypatch
):
    twin, name, child = namesake_of(ca), hashed_name(ca), ca.create_child_ca()
    second = name[:-1] + "1"
    entries = {
        "namesakes": {name: pem(ca), second: pem(twin)},
        "namesake in the file": {name: pem(twin), hashed_name(other_ca): pem(other_ca)},
        "a gap": {name: pem(ca), name[:-1] + "2": pem(twin)},
        "a chain": {hashed_name(child): pem(child) + pem(ca)},
        "old hashes": {name: pem(ca), "00000000.0": pem(ca)},
        "DER": {name: der(ca), hashed_name(other_ca): pem(other_ca)},
        "rejected": {name: trusted_pem(ca, for_servers=False), second: pem(twin)},
        "two": {name: pem(ca), f"../later/{name}": pem(twin)},
        "a broken block first": {name: BROKEN + pem(ca)},
        "a broken block after": {name: pem(ca) + BROKEN, second: pem(twin)},
        "a BOM": {name: b"\xef\xbb\xbf" + pem(ca)},
        "a null byte": {name: b"\0\n" + pem(ca)},
        "text around it": {name: b"subject=CA\n" + pem(ca) + b"Issued in 2020\n"},
        "trust settings under the plain label": {
            name: trusted_pem(ca, for_servers=False).replace(b"TRUSTED ", b"")
        },
    }
    if layout in list(entries)[8:]:
        entries[layout][hashed_name(other_ca)] = pem(other_ca)
    for entry, data in entries[layout].items():
        write(data, f"certs/{entry}")
    if layout == "namesake in the file":
        Path(store.file).write_bytes(pem(ca))
    if layout == "two":
        later = os.path.join(store.directory, "..", "later")
        monkeypatch.setenv("SSL_CERT_DIR", store.directory + os.pathsep + later)
    servers = [serve(each.issue_cert("localhost")) for each in (child, twin, trustme.CA())]

    def verdicts():
        return [WAYS[way](each.url, store) for each in (*servers, server, other_server)]

    plain = verdicts()
    assert set(plain) == {True, False}
    with cachedssl.install(other_clients=True):
        assert verdicts() == verdicts() == plain


@needs_posix
@pytest.mark.parametrize("way", [way for way in WAYS if way not in ("verify", "ca_cert_dir")])
def test_a_shared_context_holds_the_entries_from_the_start_and_reads_no_more(
    way, store, server, other_server, ca, other_ca, write
):
    write(pem(ca), f"certs/{hashed_name(ca)}")
    cachedssl.install(other_clients=True)
    assert not WAYS[way](other_server.url, store)
    assert WAYS[way](server.url, store)
    ((built, _),) = default_cache._tables.contexts.values()
    assert cachedssl.cache_info().misses == 1
    write(pem(other_ca), f"certs/{hashed_name(other_ca)}")
    with socket.create_connection(("127.0.0.1", other_server.port)) as sock:
        with pytest.raises(ssl.SSLError, match="VERIFY_FAILED"):
            built.context.wrap_socket(sock, server_hostname="localhost")


@pytest.mark.parametrize("way", OUR_WAYS)
def test_a_broken_block_hides_the_ca_after_it(
    way, store, server, other_server, ca, other_ca, write
):
    write(BROKEN + pem(ca), f"certs/{hashed_name(ca)}")
    write(pem(other_ca), f"certs/{hashed_name(other_ca)}")
    assert [WAYS[way](each.url, store) for each in (server, other_server)] == [False, True]


@needs_posix
@pytest.mark.parametrize("file", ["distrusts it", "has a namesake"])
@pytest.mark.parametrize("source", ["load_default_certs", "capath", "verify"])
def test_a_file_wins_over_a_directory_that_was_named_before_it(
    source, file, store, server, other_server, ca, other_ca, write
):
    def configure(context):
        if source == "load_default_certs":
            context.load_default_certs()
        elif source == "capath":
            context.load_verify_locations(capath=store.directory)
        context.load_verify_locations(path)

    for each in (ca, other_ca):
        write(pem(each), f"certs/{hashed_name(each)}")
    path = write(trusted_pem(ca, for_servers=False) if "dis" in file else pem(namesake_of(ca)))
    verify = store.directory if source == "verify" else store.file
    plain = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    plain.load_verify_locations(capath=store.directory if source == "verify" else "/no/such")
    configure(plain)
    for context in (plain, cachedssl.get_context(verify, configure=configure)):
        results = [with_urllib3(each.url, ssl_context=context) for each in (server, other_server)]
        assert results == [False, True]
    assert cachedssl.cache_info().currsize == 1


@pytest.mark.parametrize("way", ["extra_ca", "get_context"])
def test_a_crl_of_over_16_mib_is_obeyed(way, serve, server, ca, leaf, other_bundle, hashed):
    def check_crl(context):
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT

    def is_trusted(url):
        if way == "extra_ca":
            return with_session(url, other_bundle, extra_ca=directory, configure=check_crl)
        return with_urllib3(url, ssl_context=cachedssl.get_context(directory, configure=check_crl))

    directory, stem = hashed(ca), hashed_name(ca)[:-1]
    Path(directory, f"{stem}r0").write_bytes(crl_pem(ca, age=2))
    Path(directory, f"{stem}r1").write_bytes(crl_pem(ca, leaf) + (b"#" * 79 + b"\n") * 220_000)
    assert not is_trusted(server.url)
    assert is_trusted(serve(ca.issue_cert("localhost")).url)


@needs_posix
@pytest.mark.parametrize("way", [way for way in WAYS if way not in ("verify", "ca_cert_dir")])
def test_caching_resumes_once_an_entry_is_mended(way, store, server, other_server, ca, write):
    entry = write(BROKEN + pem(ca), f"certs/{hashed_name(ca)}")
    cachedssl.install(other_clients=True)
    assert [WAYS[way](server.url, store) for _ in range(3)] == [False] * 3
    assert (cachedssl.cache_info().misses, cachedssl.cache_info().currsize) == (1, 0)
    assert entry in str(cachedssl.report())
    Path(entry).write_bytes(pem(ca))
    assert [WAYS[way](each.url, store) for each in (server, other_server)] == [True, False]
    assert (cachedssl.cache_info().misses, cachedssl.cache_info().currsize) == (2, 1)


@pytest.mark.parametrize("change", ["removed", "rewritten", "renamed over"])
@pytest.mark.parametrize("way", WAYS)
def test_a_changed_entry_applies_to_the_next_connection(
    way, change, store, server, ca, other_ca, write
):
    cachedssl.install(other_clients=True)
    assert not WAYS[way](server.url, store)
    entry = write(pem(ca), f"certs/{hashed_name(ca)}")
    assert WAYS[way](server.url, store)
    if change == "removed":
        os.remove(entry)
    elif change == "rewritten":
        Path(entry).write_bytes(pem(namesake_of(ca)))
    else:
        os.replace(write(pem(namesake_of(ca))), entry)
    assert not WAYS[way](server.url, store)


@pytest.mark.parametrize("shares", [False, True])
@pytest.mark.parametrize("as_extra_ca", [False, True])
def test_an_entry_that_comes_or_goes_applies_to_an_open_connection(
    as_extra_ca, shares, server, ca, other_ca, other_bundle, hashed
):
    directory = hashed(other_ca)
    entry, verify = Path(directory, hashed_name(ca)), other_bundle if as_extra_ca else directory
    options = {"share_connections": shares, "extra_ca": directory if as_extra_ca else None}
    with cachedssl.Session(**options) as session:
        for _ in range(2):
            assert not trusts(session, server.url, verify=verify)
            entry.write_bytes(pem(ca))
            assert trusts(session, server.url, verify=verify)
            entry.unlink()


@pytest.mark.parametrize("as_extra_ca", [False, True])
def test_a_connection_is_shared_until_an_entry_is_rewritten(
    as_extra_ca, call, ca, other_bundle, hashed
):
    directory = hashed(ca)
    arguments = {"verify": directory}
    if as_extra_ca:
        arguments = {"verify": other_bundle, "options": {"extra_ca": directory}}
    time.sleep(0.05)
    assert [call(**arguments)["connection"] for _ in range(2)] == [1, 1]
    Path(directory, hashed_name(ca)).write_bytes(pem(namesake_of(ca)))
    assert outcome(call, **arguments) == "SSLError"


def test_a_directory_keeps_isolation_and_the_options(server, ca, other_ca, hashed, identity):
    right, wrong = Path(hashed(ca, "right")), Path(hashed(other_ca, "wrong"))  # One pool for both.
    contexts = []

    def configure(context):
        contexts.append(context)
        tls_1_2(context)

    with cachedssl.Session(configure=configure) as session:
        for cert in (identity("alice"), None, cachedssl.ClientCert(*identity("alice"))):
            seen = session.get(server.url, verify=right, cert=cert).json()
            assert (seen["version"], seen["client"]) == ("TLSv1.2", cert and "alice")
        assert not trusts(session, server.url, verify=wrong)
    assert len(set(contexts)) == 4


@needs_posix
def test_a_warm_session_does_not_look_at_the_entries(session, server, ca, hashed, monkeypatch):
    def record(function):
        return lambda path, **kwargs: paths.append(path) or function(path, **kwargs)

    directory, paths = hashed(ca), []
    time.sleep(0.05)
    monkeypatch.setattr(_files, "_RECHECK_SECONDS", 0)
    session.trust_env = False
    assert trusts(session, server.url, verify=directory)
    with monkeypatch.context() as patch:
        patch.setattr(os, "listdir", record(os.listdir))
        patch.setattr(_files, "status_of", record(_files.status_of))
        assert trusts(session, server.url, verify=directory)
    assert paths == ([DEFAULT_CA_CERTS, directory] if DEFAULT_CA_CERTS else [directory])


@needs_posix
def test_the_system_store_is_loaded_once_and_entries_that_its_file_holds_are_not_read(
    store, server, other_server, ca, other_ca, write, loads
):
    Path(store.file).write_bytes(pem(ca))
    write(b"OpenSSL never reads this.", f"certs/{hashed_name(ca)}")
    write(pem(other_ca), f"certs/{hashed_name(other_ca)}")
    cachedssl.install()
    assert all(with_urllib3(each.url) for each in (server, other_server) * 2)
    file, _other_entry = loads  # One load, in two parts.
    assert (file, cachedssl.report().loads) == (os.path.realpath(store.file), 1)


@needs_posix
def test_a_program_that_wraps_the_loaders_sees_the_system_store_loaded_once(
    store, server, other_server, ca, other_ca, write, wrapped_loads
):
    Path(store.file).write_bytes(pem(ca))
    write(pem(other_ca), f"certs/{hashed_name(other_ca)}")
    cachedssl.install()
    assert all(with_urllib3(each.url) for each in (server, other_server) * 2)
    assert (wrapped_loads, cachedssl.report().loads) == (["system"], 1)


@needs_posix
def test_a_patch_that_leaves_the_systems_directory_out_is_obeyed(
    store, server, other_server, ca, other_ca, write, monkeypatch
):
    Path(store.file).write_bytes(pem(ca))
    write(pem(other_ca), f"certs/{hashed_name(other_ca)}")
    cachedssl.install()
    for name in ("set_default_verify_paths", "load_default_certs"):
        monkeypatch.setattr(ssl.SSLContext, name, lambda c: c.load_verify_locations(store.file))
        assert (with_urllib3(server.url), with_urllib3(other_server.url)) == (True, False)


@pytest.mark.parametrize("as_extra_ca", [False, True])
def test_a_crl_in_a_directory_is_used_and_watched(
    as_extra_ca, server, ca, leaf, other_bundle, hashed
):
    def check_crl(context):
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT

    def is_trusted():
        if as_extra_ca:
            return with_session(server.url, other_bundle, extra_ca=directory, configure=check_crl)
        return with_session(server.url, directory, configure=check_crl)

    directory = hashed(ca)
    crl = Path(directory, hashed_name(ca).replace(".0", ".r0"))
    crl.write_bytes(crl_pem(ca))
    assert is_trusted()
    assert cachedssl.cache_info().currsize == bool(as_extra_ca or DEFAULT_CA_CERTS)
    crl.write_bytes(crl_pem(ca, leaf))
    assert not is_trusted()


def test_an_entry_is_read_where_timestamps_can_hide_a_write(
    server, ca, other_bundle, hashed, monkeypatch
):
    monkeypatch.setattr(_files, "_signature", lambda status: (0,))
    monkeypatch.setattr(_files, "_last_write", lambda status: 10**9)
    monkeypatch.setattr(_files, "_RECHECK_SECONDS", 0)
    directory = hashed(ca)
    assert with_session(server.url, other_bundle, extra_ca=directory)
    Path(directory, hashed_name(ca)).write_bytes(pem(namesake_of(ca)))
    assert not with_session(server.url, other_bundle, extra_ca=directory)


def test_a_directory_does_not_depend_on_its_copy(session, server, other_server, ca, hashed):
    first, second = hashed(ca, "first"), hashed(ca, "second")
    assert not trusts(session, other_server.url, verify=first)
    shutil.rmtree(first)
    assert trusts(session, server.url, verify=second)


@needs_symlinks
@pytest.mark.parametrize("way", WAYS)
def test_a_dangling_link_is_passed_over(way, store, server, other_server, ca, write):
    write(pem(ca), f"certs/{hashed_name(ca)}")
    os.symlink("gone.pem", Path(store.directory, "00000000.0"))
    cachedssl.install(other_clients=True)
    assert [WAYS[way](each.url, store) for each in (server, other_server)] == [True, False]
    has_no_file = way == "ca_cert_dir" or (way == "verify" and not DEFAULT_CA_CERTS)
    assert cachedssl.cache_info().currsize == (not has_no_file)


THREADED_START = """
import os, threading, urllib.request, warnings
import cachedssl, requests, urllib3

url, directory = os.environ["URL"], os.environ["SSL_CERT_DIR"]
visit = {
    "verify=False": lambda: requests.get(url, verify=False, cert=os.environ["CERT"]),
    "verify=dir": lambda: requests.get(url, verify=directory),
    "urllib3": lambda: urllib3.PoolManager(retries=False, ca_certs=None).request("GET", url),
    "urlopen": lambda: urllib.request.build_opener().open(url).read(),
}[os.environ["WAY"]]
warnings.simplefilter("ignore")
cachedssl.install(other_clients=True)
barrier, answers = threading.Barrier(12), []
def job():
    barrier.wait()
    answers.append(visit())
threads = [threading.Thread(target=job) for _ in range(12)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
assert len(answers) == 12
"""


@unverified
@pytest.mark.timeout(900)
@pytest.mark.parametrize("way", ["verify=False", "verify=dir", "urllib3", "urlopen"])
def test_threads_that_start_together(way, store, server, ca, other_ca, client_ca, write):
    """A shared look-up crashed OpenSSL 3.3.4 here. `nox -s threaded_start` runs it many times."""
    name = hashed_name(ca)
    write(pem(namesake_of(ca)), f"certs/{name}")
    write(pem(ca), f"certs/{name[:-1]}1")
    write(pem(client_ca), f"certs/{hashed_name(client_ca)}")
    Path(store.file).write_bytes(pem(other_ca))
    cert = write(client_ca.issue_cert("alice").private_key_and_cert_chain_pem.bytes())
    for _ in range(int(os.environ.get("THREADED_STARTS", "1"))):
        run_python(THREADED_START, URL=server.url, CERT=cert, WAY=way)
    assert {seen["client"] for seen in server.log} == {"alice" if "False" in way else None}


@pytest.mark.timeout(60)  # A pattern that takes quadratic time would need hours.
@pytest.mark.parametrize("filler", [b"\n", b" \n", b" ", b"-----BEGIN CERTIFICATE-----\n"])
def test_a_flood_in_an_entry_is_passed_over(filler, server, other_server, ca, other_ca, hashed):
    directory = hashed(ca)
    flood = b"-----BEGIN CERTIFICATE-----" + filler * (2_000_000 // len(filler))
    Path(directory, "00000000.0").write_bytes(flood)
    with cachedssl.Session(extra_ca=pem(trustme.CA())) as session:
        assert trusts(session, server.url, verify=directory)
        assert not trusts(session, other_server.url, verify=directory)
