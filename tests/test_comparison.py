"""Each cell of the README's table, but for the CPU times, which the benchmarks measure."""

import pytest
import requests
from requests.adapters import HTTPAdapter

import cachedssl
from benchmarks.hand_written import HandWrittenAdapter

from .support import REQUESTS, mounted, pem, rename, trusts

ADAPTERS = {"plain": HTTPAdapter, "hand-written": HandWrittenAdapter}
ADAPTERS["cachedssl"] = cachedssl.CachedSSLAdapter


@pytest.fixture
def whole(client_ca):
    return lambda name: client_ca.issue_cert(name).private_key_and_cert_chain_pem.bytes()


@pytest.mark.parametrize("file", ["CA", "client certificate"])
@pytest.mark.parametrize(
    ("column", "at_once", "on_a_new_connection"),
    [("plain", False, True), ("hand-written", False, False), ("cachedssl", True, True)],
)
def test_when_a_replaced_file_applies(
    column, at_once, on_a_new_connection, file, server, bundle, other_ca, whole, write
):
    def has_applied(session):
        is_trusted = trusts(session, server.url, verify=bundle, cert=cert)
        return not is_trusted or server.log[-1]["client"] == "bob"

    cert = write(whole("alice"))
    with mounted(ADAPTERS[column]()) as session, mounted(ADAPTERS[column]()) as later:
        assert not has_applied(session)
        rename(*((bundle, pem(other_ca)) if file == "CA" else (cert, whole("bob"))))
        assert (has_applied(session), has_applied(later)) == (at_once, on_a_new_connection)


@pytest.mark.skipif(REQUESTS >= (2, 32), reason="needs requests before 2.32")
@pytest.mark.parametrize("column", ADAPTERS)
def test_whether_old_requests_keeps_verify_and_cert_apart(
    column, server, bundle, other_bundle, whole, write
):
    with mounted(ADAPTERS[column]()) as session:
        assert trusts(session, server.url, verify=bundle, cert=write(whole("alice")))
        is_anonymous = session.get(server.url, verify=bundle).json()["client"] is None
        is_refused = not trusts(session, server.url, verify=other_bundle)
    assert is_anonymous == is_refused == (column == "cachedssl")


@pytest.mark.parametrize(("column", "count"), [("plain", 3), ("hand-written", 3), ("cachedssl", 1)])
def test_the_loads_of_code_that_makes_its_own_sessions(column, count, server, bundle, loads):
    with mounted(ADAPTERS[column]()):
        if column == "cachedssl":
            cachedssl.install()
        assert all(trusts(requests, server.url, verify=bundle) for _ in range(3))
    assert len(loads) == count
