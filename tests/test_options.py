"""extra_ca= and configure=."""

import dataclasses
import functools
import inspect
import ssl
from pathlib import Path

import pytest
import requests
import urllib3

import cachedssl

from .support import crl_pem, der, encrypted_key, pem, tls_1_2, trusted_pem, trusts, unverified

SSLError = requests.exceptions.SSLError


@pytest.mark.parametrize("form", ["str", "Path", "text", "PEM", "DER", "directory", "list"])
def test_extra_ca_adds_to_verify_for_this_session_only(
    form, session, server, other_server, ca, client_ca, bundle, other_bundle, hashed
):
    extra = {"str": bundle, "Path": Path(bundle), "text": pem(ca).decode(), "PEM": pem(ca)}
    extra.update(DER=der(ca), directory=hashed(ca), list=[pem(client_ca), bundle])
    with cachedssl.Session(extra_ca=extra[form]) as wider:
        assert trusts(wider, server.url, verify=other_bundle)
        assert trusts(wider, other_server.url, verify=other_bundle)
    assert not trusts(session, server.url, verify=other_bundle)


def test_an_extra_ca_file_rotates(server, bundle, other_bundle, other_ca):
    with cachedssl.Session(extra_ca=bundle) as session:
        assert trusts(session, server.url, verify=other_bundle)
        Path(bundle).write_bytes(pem(other_ca))
        assert not trusts(session, server.url, verify=other_bundle)


def test_restrictions_in_extra_ca_are_kept(server, ca, other_bundle, write):
    for is_allowed in (False, True):
        data = trusted_pem(ca, for_servers=is_allowed) + pem(ca)
        for extra_ca in (data, write(data)):
            with cachedssl.Session(extra_ca=extra_ca) as session:
                assert trusts(session, server.url, verify=other_bundle) == is_allowed


@unverified
def test_verify_false_loads_no_extra_ca(server, bundle, loads):
    with cachedssl.Session(extra_ca=bundle) as session:
        assert trusts(session, server.url, verify=False)
    assert loads == []


def test_bad_extra_ca(bundle, leaf):
    key = leaf.private_key_pem.bytes().decode()
    with pytest.raises(SSLError, match="private key") as raised:
        cachedssl.get_context(bundle, extra_ca=key)
    adapter = cachedssl.CachedSSLAdapter(extra_ca=key)
    assert key.splitlines()[1] not in repr(raised.value) + repr(vars(adapter))
    with pytest.raises(OSError, match="invalid path: /no/such"):
        cachedssl.get_context(bundle, extra_ca="/no/such.pem")
    with pytest.raises(SSLError, match="empty"):
        cachedssl.get_context(bundle, extra_ca=b"")


@pytest.mark.parametrize(
    "options",
    [{"extra_ca": 1}, {"extra_ca": [None]}, {"configure": "x"}, {"cache": {}}, {"idle_timeout": 0}],
)
def test_bad_options_fail_at_construction(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        cachedssl.Session(**options)


def test_configure_runs_once_and_reaches_no_other_adapter(session, server, bundle):
    calls = []

    def configure(context):
        calls.append(context)
        tls_1_2(context)
        context.set_ciphers("ECDHE-ECDSA-AES128-GCM-SHA256")
        context.set_alpn_protocols(["x-test"])

    for _ in range(2):
        with cachedssl.Session(configure=configure) as configured:
            seen = configured.get(server.url, verify=bundle).json()
        assert (seen["cipher"], seen["alpn"]) == ("ECDHE-ECDSA-AES128-GCM-SHA256", "x-test")
        assert session.get(server.url, verify=bundle).json()["version"] == "TLSv1.3"
    assert len(calls) == 1
    with pytest.raises(RuntimeError, match="shared"):
        calls[0].load_default_certs()


def test_configure_can_turn_on_the_crl_in_a_bundle(server, serve, ca, leaf, write):
    def check_crl(context):
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT

    bundle = write(pem(ca) + crl_pem(ca, leaf))
    with cachedssl.Session(configure=check_crl) as session:
        assert trusts(session, serve(ca.issue_cert("localhost")).url, verify=bundle)
        with pytest.raises(SSLError, match="revoked"):
            session.get(server.url, verify=bundle)


def test_a_password_protected_key(server, bundle, client_ca, write):
    issued = client_ca.issue_cert("alice")
    path = write(issued.cert_chain_pems[0].bytes() + encrypted_key(issued))
    with cachedssl.Session(configure=lambda c: c.load_cert_chain(path, password="sesame")) as right:
        assert right.get(server.url, verify=bundle).json()["client"] == "alice"
    with cachedssl.Session(configure=lambda c: c.load_cert_chain(path, password="barley")) as wrong:
        with pytest.raises(SSLError, match="configure= failed") as raised:
            wrong.get(server.url, verify=bundle)
    assert "barley" not in str(raised.value)


@pytest.mark.parametrize(
    ("verifies", "name", "value"),
    [
        (True, "check_hostname", False),
        (True, "verify_mode", ssl.CERT_OPTIONAL),
        (False, "verify_mode", ssl.CERT_REQUIRED),
    ],
)
def test_configure_may_not_change_verification(verifies, name, value, server, bundle):
    with cachedssl.Session(configure=lambda context: setattr(context, name, value)) as session:
        with pytest.raises(ValueError, match="may not change verify_mode or check_hostname"):
            session.get(server.url, verify=verifies and bundle)
    assert (server.log, cachedssl.cache_info().currsize) == ([], 0)


def test_identity_and_not_equality_is_the_key(bundle):
    @dataclasses.dataclass
    class Equal:
        def __call__(self, context):
            pass

    one, two = Equal(), Equal()
    get = functools.partial(cachedssl.get_context, bundle)
    assert get(configure=one) is get(configure=one) is not get(configure=two)
    assert (
        get(configure=one.__call__)
        is get(configure=one.__call__)
        is not get(configure=two.__call__)
    )


def test_get_context_raises_where_nothing_can_be_shared(bundle, monkeypatch):
    monkeypatch.setattr(urllib3.util.ssl_, "SSLContext", type("Other", (ssl.SSLContext,), {}))
    with pytest.raises(SSLError, match="no context to share"):
        cachedssl.get_context(bundle)


def test_a_session_takes_the_adapters_keywords():
    with cachedssl.Session(pool_connections=3, pool_maxsize=4, max_retries=5, pool_block=True) as s:
        for a in s.adapters.values():
            assert (a._pool_connections, a._pool_maxsize, a.max_retries.total) == (3, 4, 5)
            assert a._pool_block


POOLING = {"pool_connections": 10, "pool_maxsize": 10, "max_retries": 0, "pool_block": False}
OPTIONS = {"cache": None, "extra_ca": None, "configure": None, "share_connections": False}
OPTIONS.update(idle_timeout=4.0, share_tunnels=False, max_age=60.0)


def test_the_signatures_are_those_of_version_0_3_0():
    """Libraries pass on only the keywords that they find there."""

    def shown(cls):
        parameters = inspect.signature(cls).parameters.values()
        assert all(each.annotation is not each.empty for each in parameters)
        return [(each.name, each.kind.name, repr(each.default)) for each in parameters]

    def expected(defaults, kind):
        return [(name, kind, repr(value)) for name, value in defaults.items()]

    options, rest = expected(OPTIONS, "KEYWORD_ONLY"), {"kwargs": inspect.Parameter.empty}
    assert shown(cachedssl.Session) == expected(POOLING, "KEYWORD_ONLY") + options
    assert shown(cachedssl.CachedSSLAdapter) == [
        *expected(POOLING, "POSITIONAL_OR_KEYWORD"),
        *options,
        *expected(rest, "VAR_KEYWORD"),
    ]
