"""While an identity does not load, a Session keeps its connection, and nobody else gets one."""

import os
import sys
from contextlib import closing
from pathlib import Path

import pytest

import cachedssl

from .support import (
    encrypted_key,
    eventually,
    needs_symlinks,
    outcome,
    pem,
    point,
    rename,
    trusts,
)


class Client:
    """A Session whose identity comes from `cert=`, or from a `configure` function."""

    def __init__(self, url, bundle, paths, configure, shares):
        self.url = url
        self.session = cachedssl.Session(
            configure=configure, share_connections=shares, idle_timeout=60
        )
        self.arguments = {"verify": bundle, "cert": None if configure else paths}

    def seen(self):
        """The identity and the number of the connection, or the name of the error."""
        answer = outcome(self.session.get, self.url, **self.arguments)
        if isinstance(answer, str):
            return answer
        return answer.json()["client"], answer.json()["connection"]

    def close(self):
        self.session.close()


@pytest.fixture
def paths(identity):
    return identity("alice")


@pytest.fixture(params=["cert", "cert, shared", "configure", "configure, shared"])
def new(request, server, bundle, paths):
    def configure(context):
        context.load_cert_chain(*paths)

    def new():
        function = configure if "configure" in request.param else None
        clients.append(Client(server.url, bundle, paths, function, "shared" in request.param))
        return clients[-1]

    clients = []
    new.shares = "shared" in request.param
    yield new
    for client in clients:
        client.close()


def copy(source, path):
    rename(path, Path(source).read_bytes())


@pytest.mark.parametrize("damage", ["emptied", "a new key", "a new certificate"])
def test_only_a_session_that_has_used_the_connection_goes_on(damage, new, paths, identity, server):
    warm, bob = new(), identity("bob")
    assert warm.seen() == ("alice", 1)
    if damage == "emptied":
        for path in paths:
            os.truncate(path, 0)
    else:
        index = damage == "a new key"
        copy(bob[index], paths[index])
    for _ in range(2):
        assert [new().seen(), warm.seen()] == ["SSLError", ("alice", 1)]
    for source, path in zip(bob, paths):
        copy(source, path)
    assert warm.seen() == ("bob", 2)
    assert eventually(lambda: len(server.open) == 1)


def test_each_session_that_has_used_it_goes_on_until_it_is_closed(new, paths):
    first, second = new(), new()
    before = [first.seen(), second.seen()]
    assert before == [("alice", 1), ("alice", 1 if new.shares else 2)]
    os.truncate(paths[1], 0)
    assert [first.seen(), second.seen()] == before
    first.close()
    assert [first.seen(), second.seen()] == ["SSLError", before[1]]


def test_a_connection_that_was_busy_during_a_renewal_does_not_come_back(
    new, paths, identity, server
):
    warm = new()
    download = warm.session.get(f"{server.url}/halves", stream=True, **warm.arguments)
    for source, path in zip(identity("bob"), paths):
        copy(source, path)
    assert warm.seen() == ("bob", 2)
    server.gate.set()
    assert download.content == b"firstlater"
    os.truncate(paths[1], 0)
    assert warm.seen() == ("bob", 2)
    assert eventually(lambda: len(server.open) == 1)


def test_a_file_that_configure_failed_to_load_counts_as_a_change(server, bundle, identity, write):
    def configure(context):
        if outcome(context.load_cert_chain, new) == "SSLError":
            context.load_cert_chain(*old)

    old, new = identity("alice"), write(b"")
    with closing(Client(server.url, bundle, old, configure, shares=False)) as warm:
        assert warm.seen() == ("alice", 1)
        rename(new, b"".join(Path(path).read_bytes() for path in identity("bob")))
        os.truncate(old[1], 0)
        assert warm.seen() == ("bob", 2)


def test_clearing_another_cache_changes_nothing(new, paths):
    warm = new()
    assert warm.seen() == ("alice", 1)
    os.truncate(paths[1], 0)
    cachedssl.ContextCache().cache_clear()
    assert warm.seen() == ("alice", 1)
    cachedssl.cache_clear()
    assert warm.seen() == "SSLError"


def test_clearing_the_default_cache_leaves_anothers_shared_connections(call):
    own = {"cache": cachedssl.ContextCache()}
    assert [call(options=own)["connection"], call()["connection"]] == [1, 2]
    cachedssl.cache_clear()
    assert [call(options=own)["connection"], call()["connection"]] == [1, 3]


def test_other_cas_end_it(new, paths, bundle, other_ca):
    warm = new()
    assert warm.seen() == ("alice", 1)
    os.truncate(paths[1], 0)
    rename(bundle, pem(other_ca))
    assert warm.seen() == "SSLError"


def test_a_ca_that_configure_loads_ends_it_too(server, bundle, other_bundle, other_ca, paths):
    def configure(context):
        context.load_cert_chain(*paths)
        context.load_verify_locations(bundle)

    with closing(Client(server.url, other_bundle, paths, configure, shares=False)) as warm:
        assert warm.seen() == ("alice", 1)
        os.truncate(paths[1], 0)
        assert warm.seen() == ("alice", 1)
        rename(bundle, pem(other_ca))
        assert warm.seen() == "SSLError"


def test_a_broken_identity_is_tried_only_once(new, paths, identity):
    def note(frame, event, function):
        if event == "c_call" and function.__name__ == "load_cert_chain":
            tries.append(None)

    warm, tries = new(), []
    assert warm.seen() == ("alice", 1)
    copy(identity("bob")[1], paths[1])
    sys.setprofile(note)
    try:
        assert [warm.seen() for _ in range(5)] == [("alice", 1)] * 5
    finally:
        sys.setprofile(None)
    assert len(tries) == (sys.implementation.name == "cpython")  # PyPy's is written in Python.


@pytest.mark.parametrize("is_callback", [False, True])
def test_configure_may_have_a_new_password_for_a_new_key(
    is_callback, server, bundle, client_ca, write
):
    def configure(context):
        password = passwords[-1]
        context.load_cert_chain(*paths, password=(lambda: password) if is_callback else password)

    alice, bob, carol = map(client_ca.issue_cert, ("alice", "bob", "carol"))
    paths = write(alice.cert_chain_pems[0].bytes()), write(encrypted_key(alice))
    passwords = ["sesame"]
    with closing(Client(server.url, bundle, paths, configure, shares=False)) as warm:
        assert warm.seen() == ("alice", 1)
        rename(paths[1], encrypted_key(bob))
        assert warm.seen() == ("alice", 1)
        passwords.append("barley")
        rename(paths[0], carol.cert_chain_pems[0].bytes())
        rename(paths[1], encrypted_key(carol, b"barley"))
        assert warm.seen() == ("carol", 2)


def test_a_copy_under_other_paths_does_not_go_on(session, server, bundle, paths, write):
    copies = tuple(write(Path(path).read_bytes()) for path in paths)
    assert trusts(session, server.url, verify=bundle, cert=paths)
    for path in (paths[1], copies[1]):
        os.truncate(path, 0)
    assert not trusts(session, server.url, verify=bundle, cert=copies)
    assert trusts(session, server.url, verify=bundle, cert=paths)


def test_two_identities_of_one_session_both_go_on(session, server, bundle, identity):
    def clients():
        return [session.get(server.url, verify=bundle, cert=c).json()["client"] for c in certs]

    certs = identity("alice"), identity("bob")
    assert clients() == ["alice", "bob"]
    for _, key in certs:
        os.truncate(key, 0)
    assert clients() == ["alice", "bob"]
    assert not trusts(cachedssl.Session(), server.url, verify=bundle, cert=certs[0])


@needs_symlinks
@pytest.mark.parametrize("shares", [False, True])
@pytest.mark.parametrize("kind", ["cert", "verify"])
def test_a_link_that_is_rolled_back_costs_at_most_one_connection(
    kind, shares, server, bundle, ca, client_ca, write, tmp_path
):
    def connection(session):
        return session.get(server.url, **{"verify": bundle, kind: link}).json()["connection"]

    link = str(tmp_path / "link.pem")
    targets = bundle, write(pem(ca) + pem(client_ca))
    if kind == "cert":
        issued = map(client_ca.issue_cert, ("alice", "bob"))
        targets = [write(each.private_key_and_cert_chain_pem.bytes()) for each in issued]
    point(link, targets[0])
    with cachedssl.Session(share_connections=shares, idle_timeout=60) as first:
        assert [connection(first) for _ in range(3)] == [1] * 3
        point(link, targets[1])
        with cachedssl.Session() as second:
            assert connection(second) == 2
        point(link, targets[0])
        assert [connection(first) for _ in range(4)] == [1] * 4
