"""Cheap paths stay cheap, and odd uses that work on plain requests keep working."""

import os
import ssl
import sys
import threading

import pytest
import requests
import trustme
import urllib3
from requests.adapters import HTTPAdapter

import cachedssl

from .support import URLLIB3, by_hand, mounted, pem, said, together, trusts


def test_a_patched_cert_verify_may_take_a_context(server, other_server, bundle, monkeypatch):
    def cert_verify(self, conn, url, verify, cert):
        conn.cert_reqs = "CERT_REQUIRED"
        conn.conn_kw["ssl_context"] = verify

    context = ssl.create_default_context(cafile=bundle)
    monkeypatch.setattr(HTTPAdapter, "cert_verify", cert_verify)

    def verdicts():
        return [trusts(requests, each.url, verify=context) for each in (server, other_server)]

    assert verdicts() == [True, False]
    with cachedssl.install():
        assert verdicts() == [True, False]


@pytest.mark.parametrize("change", ["a touch", "a rotation"])
def test_a_warm_request_does_not_scan_the_pool(change, server, bundle, ca, write):
    def calls(size):
        server.barrier = threading.Barrier(size)
        with cachedssl.Session(pool_maxsize=size) as session:
            session.trust_env = False
            assert trusts(session, server.url, verify=bundle)
            if change == "a touch":
                os.utime(bundle, (size, size))
            else:
                write(pem(ca) + b"#" * size, "bundle.pem")
            together(size, lambda _: session.get(f"{server.url}/together", verify=bundle))
            names = []
            sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name))
            try:
                assert trusts(session, server.url, verify=bundle)
            finally:
                sys.setprofile(None)
        return names.count("info_of")

    assert calls(2) == calls(12) > 0


@pytest.mark.skipif(URLLIB3 < (2, 0), reason="needs urllib3 2")
def test_settings_with_equal_hashes_each_keep_their_context(server, bundle):
    versions = ssl.TLSVersion.MINIMUM_SUPPORTED, ssl.TLSVersion.MAXIMUM_SUPPORTED
    if hash(versions[0]) != hash(versions[1]):  # Some Pythons hash an enum by its name.
        versions = tuple(map(int, versions))
    assert hash(versions[0]) == hash(versions[1])
    cachedssl.install()
    for version in versions * 3:
        with urllib3.PoolManager(ca_certs=bundle, ssl_minimum_version=version) as manager:
            assert by_hand(manager.connection_from_url(server.url)) is None
    assert cachedssl.cache_info()[1::2] == (2, 2)


def test_a_borrowed_connection_saves_a_load(call, sharer, server):
    before = cachedssl.report()
    assert [call()["connection"] for _ in range(10)] == [1] * 10
    assert cachedssl.report().loads_saved - before.loads_saved == 9
    for _ in range(3):  # Plain requests would load only once for the long-lived Session.
        sharer.get(server.url)
        call()
    after = cachedssl.report()
    assert (after.loads - before.loads, after.loads_saved - before.loads_saved) == (1, 13)


class WithAnotherCA(cachedssl.CachedSSLAdapter):
    def __init__(self, **kwargs):
        super().__init__(extra_ca=pem(trustme.CA()), **kwargs)


def test_a_key_beside_a_value_that_is_no_path_stays_out_of_the_error(server, bundle, leaf):
    class Own(HTTPAdapter):
        def cert_verify(self, *args):
            super().cert_verify(*args)

    text = leaf.private_key_pem.bytes().decode()
    with cachedssl.install(), mounted(Own()) as session:
        with pytest.raises(OSError, match="Could not find") as raised:
            session.get(server.url, verify=bundle, cert=(text, False))
    assert text.splitlines()[1] not in str(raised.value)


@pytest.mark.parametrize("adapter", [HTTPAdapter, cachedssl.CachedSSLAdapter, WithAnotherCA])
def test_the_log_says_that_a_mounted_adapter_lacks_extra_ca(
    adapter, serve, server, other_server, ca, other_ca, other_bundle, caplog
):
    with cachedssl.Session(extra_ca=pem(ca)) as session:
        assert trusts(session, server.url, verify=other_bundle)
        session.close()  # Mounting would drop the first adapter with its socket open.
        session.mount("https://", adapter(max_retries=0))
        assert trusts(session, other_server.url, verify=other_bundle)
        misnamed = serve(other_ca.issue_cert("elsewhere.test"))
        assert not trusts(session, misnamed.url, verify=other_bundle)
        assert said(caplog) == []
        assert not trusts(session, server.url, verify=other_bundle)
    (message,) = said(caplog)
    assert f"the {adapter.__name__} that was mounted on the Session lacks its extra_ca" in message
